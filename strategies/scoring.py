"""The server's half of the scores that need the clients: their reports and folds' gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedinspect.arrays import Array
from fedinspect.contribution.peer import SMALLEST_FOLD
from fedinspect.federation.protocol import CONFIG, GRADIENT, METRICS, REPORT, ROUND
from fedinspect.secagg.unmasking import RoundFailedError

from .secure_sum import SecureSum


class ScoreQueries:
    """Questions to the clients about the round that led from `before` to `after`."""

    def __init__(self, grid: Grid, number: int, before: ArrayRecord, after: ArrayRecord) -> None:
        self._grid, self._number = grid, number
        self._models = {"before": before, "after": after}

    def reports(self, shares: Mapping[int, float], wanted: Sequence[str]) -> dict[int, Any]:
        """What each node says about the `wanted` evaluations, if it answers."""
        messages = [
            self._message(node, REPORT, {"share": share, "wanted": list(wanted)})
            for node, share in shares.items()
        ]
        replies = self._grid.send_and_receive(messages)
        return {r.metadata.src_node_id: r.content[METRICS] for r in replies if r.has_content()}

    def fold_gradient(self, nodes: Sequence[int], size: int) -> Array | None:
        """The nodes' mean gradient on their own data, or None if too few are left to hide it."""
        total = SecureSum(self._grid, self._number)
        messages = total.opening(self._message(node, GRADIENT, {}) for node in nodes)
        quorum = max(SMALLEST_FOLD, len(nodes) // 2 + 1)
        try:
            return total.mean(self._grid.send_and_receive(messages), size, quorum)
        except RoundFailedError:
            return None

    def _message(self, node: int, kind: str, config: dict[str, Any]) -> Message:
        content = RecordDict(
            {**self._models, CONFIG: ConfigRecord({ROUND: self._number, **config})}
        )
        return Message(content, node, kind, group_id=str(self._number))
