"""One round of a Flower strategy. `Strategy.start` can't begin in the middle of a run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.seeds import seeded_globals


@dataclass(frozen=True)
class Played:
    arrays: ArrayRecord | None
    """None if the strategy made no new model."""
    replies: dict[int, Any]
    """The metrics of each node that answered the call to train."""
    metrics: dict[str, Any]


def play_round(
    strategy: Strategy,
    grid: Grid,
    number: int,
    arrays: ArrayRecord,
    seed: int,
    before_aggregating: Callable[[list[Message]], None],
) -> Played:
    with seeded_globals(seed, "configure", number):
        # Some strategies empty the record that they are given.
        messages = list(strategy.configure_train(number, arrays.copy(), ConfigRecord(), grid))
    replies = list(grid.send_and_receive(messages))
    answered: dict[int, Any] = {
        reply.metadata.src_node_id: next(iter(reply.content.metric_records.values()), {})
        for reply in replies
        if reply.has_content()
    }
    before_aggregating(replies)
    new, trained = aggregate(strategy, number, replies, seed)
    with seeded_globals(seed, "evaluate", number):
        current = (arrays if new is None else new).copy()
        messages = list(strategy.configure_evaluate(number, current, ConfigRecord(), grid))
        evaluated = strategy.aggregate_evaluate(number, list(grid.send_and_receive(messages)))
    return Played(new, answered, {**(trained or {}), **(evaluated or {})})


def aggregate(
    strategy: Strategy, number: int, replies: list[Message], seed: int
) -> tuple[ArrayRecord | None, Any]:
    with seeded_globals(seed, "aggregate", number):
        return strategy.aggregate_train(number, replies)
