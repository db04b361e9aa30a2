"""Nodes' replies as a server must take them: some never come, and any may be malformed."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from flwr.app import ArrayRecord, Message, MetricRecord
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fedinspect.messages.flower_internals import send_and_receive
from fedinspect.messages.names import DROPPED_OUT, SILENT
from fedinspect.messages.records import metrics_of

LARGEST_NUMBER = 1e18
"""That a node may give as its weight or in a report. Sums of larger ones could overflow."""
_OURS = (ErrorCode.MOD_FAILED_PRECONDITION, ErrorCode.NODE_UNAVAILABLE)


class SimulatedGrid(Grid):
    """A Grid whose nodes are all there from the start, and which can give replies one by one."""

    @abstractmethod
    def stream(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """The replies, in the order of their nodes."""


def exchange(grid: Grid, messages: Sequence[Message], timeout: float | None) -> Iterable[Message]:
    """The replies, one by one where the Grid can give them so, which saves memory."""
    if not messages:
        return []
    if isinstance(grid, SimulatedGrid):
        return grid.stream(messages, timeout=timeout)
    # Unlike the Grid's own method, this stops waiting for a node that has died.
    return send_and_receive(grid, messages, timeout or math.inf)


def sorted_out(
    asked: Iterable[int], replies: Iterable[Message], faults: dict[int, str], mod: str | None = None
) -> Iterator[tuple[int, Message]]:
    """Each node's one reply with content. The others go into `faults`, with the reason.

    `mod` is the mod that should have answered, and so would have caught any error of the app's.
    """
    waiting = set(asked)
    for reply in replies:
        if (node := reply.metadata.src_node_id) not in waiting:
            continue
        waiting.remove(node)
        if reply.has_content():
            yield node, reply
            continue
        reason = ((reply.error.reason or "").strip() or "failed").splitlines()[-1]
        if mod and reply.error.code not in _OURS:
            reason = f"it failed outside {mod}, which may be missing or outdated ({reason})"
        faults.setdefault(node, reason)
    for node in waiting:
        faults.setdefault(node, SILENT)


def has_left(reason: str) -> bool:
    """Whether a node with that fault has dropped out, rather than gone wrong."""
    return reason == DROPPED_OUT or reason.startswith(SILENT)


def weight_of(reply: Message, key: str) -> float:
    """Its number of examples, or NaN if it gives none that could be one."""
    weight = metrics_of(reply).get(key)
    return weight if isinstance(weight, int | float) and 0 <= weight <= LARGEST_NUMBER else math.nan


def form_of(reply: Message) -> tuple[object, ...]:
    """What Flower's strategies need to be the same in all replies."""
    records = reply.content.items()
    arrays = frozenset(
        (key, frozenset(one)) for key, one in records if isinstance(one, ArrayRecord)
    )
    return arrays, frozenset(key for key, one in records if isinstance(one, MetricRecord))


def without_partial_metrics(replies: Sequence[Message], key: str) -> dict[str, float]:
    """Take out the metrics that only some replies have, and give their weighted means.

    Flower's strategies end the run on such a reply.
    """
    records = [metrics_of(reply) for reply in replies]
    forms = Counter((name, _length(value)) for record in records for name, value in record.items())
    means = {}
    for name in {name for (name, _), count in forms.items() if count < len(records)}:
        pairs = [(record[key], record.pop(name)) for record in records if name in record]
        pairs = [(weight, value) for weight, value in pairs if not isinstance(value, list)]
        if total := sum(weight for weight, _ in pairs):
            means[name] = sum(weight * value for weight, value in pairs) / total
    return means


def _length(value: object) -> int:
    return len(value) if isinstance(value, list) else -1
