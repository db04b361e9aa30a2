"""A strategy that leaves everything to another, for ours to override."""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

Aggregate = tuple[ArrayRecord | None, MetricRecord | None]


class Wrapper(Strategy):
    """A strategy that passes every call on to `strategy`."""

    changes_mean = False
    """Whether the strategy inside gets other arrays than this one does."""

    def __init__(self, strategy: Strategy) -> None:
        self.strategy = strategy

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        return self.strategy.aggregate_train(server_round, replies)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        return self.strategy.configure_evaluate(server_round, arrays, config, grid)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, replies)

    def summary(self) -> None:
        self.strategy.summary()


def layers(strategy: Any) -> list[Any]:
    """A strategy and those that it wraps, from the outside in."""
    inner = getattr(strategy, "strategy", None)
    return [strategy, *(layers(inner) if isinstance(inner, Strategy | LegacyStrategy) else [])]


def name_of(strategy: Any) -> str:
    """The class of the outermost layer that does more than pass things on."""
    chain = layers(strategy)
    own = (one for one in chain[:-1] if not type(one).__module__.startswith("fedinspect."))
    return type(next(own, chain[-1])).__name__
