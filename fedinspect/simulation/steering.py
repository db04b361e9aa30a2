"""The wrapper by which a simulation steers a strategy: seeds, exclusions and frozen weights."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from statistics import fmean

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.errors import InputError
from fedinspect.messages.names import MEAN_EXAMPLES
from fedinspect.seeds import seeded_globals
from fedinspect.strategies import CentralPrivacy
from fedinspect.strategies.wrapper import Aggregate, Wrapper, layers


class Steered(Wrapper):
    """A strategy whose random choices follow a seed, and whose calls never reach the `absent`.

    Those nodes can still be drawn, so that leaving one out changes nothing for the others.
    `frozen` gives the arrays that no round may change. With each node's `rows`, clients are told
    the round's mean.
    """

    sum_only = True

    def __init__(
        self,
        strategy: Strategy,
        seed: int,
        absent: Collection[int] = (),
        frozen: Callable[[], ArrayRecord] = ArrayRecord,
        rows: Mapping[int, int] | None = None,
    ) -> None:
        super().__init__(strategy)
        self._seed, self._absent, self._frozen = seed, frozenset(absent), frozen
        self._rows = rows
        for layer in layers(strategy):
            if isinstance(layer, CentralPrivacy):
                layer.seed = seed
        self.config_keys: set[str] = set()
        """All that clients have been sent for training."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        seeded = seeded_globals(self._seed, "configure", server_round)
        with seeded, _needing(config, "train_config"):
            messages = self._present(super().configure_train(server_round, arrays, config, grid))
        contents = {id(message.content): message.content for message in messages}.values()
        configs = [one for content in contents for one in content.config_records.values()]
        self.config_keys |= {key for one in configs for key in one} - {MEAN_EXAMPLES}
        if self._rows and messages:
            mean = fmean(self._rows[message.metadata.dst_node_id] for message in messages)
            for one in configs:
                one[MEAN_EXAMPLES] = mean
        return messages

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        with seeded_globals(self._seed, "aggregate", server_round):
            arrays, metrics = super().aggregate_train(server_round, replies)
        if arrays is not None and (frozen := self._frozen()):
            arrays = ArrayRecord({key: frozen.get(key, array) for key, array in arrays.items()})
        return arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        with (
            seeded_globals(self._seed, "evaluate", server_round),
            _needing(config, "evaluate_config"),
        ):
            return self._present(super().configure_evaluate(server_round, arrays, config, grid))

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        with seeded_globals(self._seed, "evaluated", server_round):
            return super().aggregate_evaluate(server_round, replies)

    def _present(self, messages: Iterable[Message]) -> list[Message]:
        return [one for one in messages if one.metadata.dst_node_id not in self._absent]


@contextmanager
def _needing(config: ConfigRecord, setting: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        if not error.args or not isinstance(error.args[0], str) or error.args[0] in config:
            raise
        raise InputError(
            f"The strategy looks for {error} and doesn't find it. If it is to be in its config, "
            f"set it in federation.{setting}."
        ) from error
