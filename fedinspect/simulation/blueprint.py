"""A federation's blueprint, from which it is trained once for the run and again for coalitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.messages.names import EXAMPLES
from fedinspect.simulation.nodes import NodeSetup
from fedinspect.simulation.steering import Steered
from fedinspect.strategies.sum_only import averages, weighted_by


@dataclass(frozen=True)
class Blueprint:
    """All that decides a federation's model. Clients are numbered by their place in `names`."""

    strategy: Strategy
    """As it is before the first round. It is only ever copied."""
    nodes: NodeSetup
    names: Sequence[str]
    members: Sequence[int]
    """The clients that are not excluded."""
    start: ArrayRecord
    rounds: int
    run_config: Mapping[str, Any]
    train_config: Mapping[str, Any]
    evaluate_config: Mapping[str, Any]
    frozen: ArrayRecord = field(default_factory=ArrayRecord)
    start_for: Callable[[int], Array] | None = None
    """From another seed to the weights that it would start from, where the seed decides them."""
    evens_out: bool = False
    """Whether clients are to undo their weight in the mean of some arrays."""

    @property
    def only_averages(self) -> bool:
        """Whether a round is just the built-in client's training and the mean by rows."""
        built_in = self.nodes.data is not None and self.nodes.app is None
        plain = averages(self.strategy) and weighted_by(self.strategy) == EXAMPLES
        return built_in and plain and self.nodes.privacy is None

    def steered(self, strategy: Strategy, members: Sequence[int], seed: int) -> Steered:
        absent = {FIRST_NODE + client for client in set(range(len(self.names))) - set(members)}
        rows = self.nodes.data.rows_by_node if self.evens_out and self.nodes.data else None
        return Steered(strategy, seed, absent, self.frozen.copy, rows)


def train_round(
    strategy: Strategy, grid: Grid, number: int, arrays: ArrayRecord, config: ConfigRecord
) -> ArrayRecord:
    """The model after one round. `Strategy.start` can't begin in the middle of a run."""
    # Some strategies empty the record that they are given.
    messages = strategy.configure_train(number, arrays.copy(), config, grid)
    new, _ = strategy.aggregate_train(number, grid.send_and_receive(messages))
    return arrays if new is None else new


def evaluate_round(
    strategy: Strategy, grid: Grid, number: int, arrays: ArrayRecord, config: ConfigRecord
) -> None:
    messages = strategy.configure_evaluate(number, arrays.copy(), config, grid)
    strategy.aggregate_evaluate(number, grid.send_and_receive(messages))
