"""What a server can learn of a round's participants: by asking, or from updates that it sees."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedinspect.arrays import Array
from fedinspect.contribution.peer import SMALLEST_FOLD
from fedinspect.contribution.round import Values
from fedinspect.errors import InputError
from fedinspect.messages.names import AFTER, ANSWER, BEFORE, QUERY, VERSION, Question, check_version
from fedinspect.messages.records import metrics_of
from fedinspect.report.wording import listed
from fedinspect.secagg.graph import COLLUDING
from fedinspect.secagg.unmasking import RoundFailedError

from .replay import Replay
from .replies import LARGEST_NUMBER, exchange, sorted_out
from .secure import SecureAggregation
from .secure_sum import SecureSum


@dataclass(frozen=True)
class Oracle:
    """What only a simulator knows and can do."""

    names: Mapping[int, str]
    update_of: Callable[[int], Array] | None = None
    found_by: Callable[[int], Mapping[str, float]] | None = None
    own_rows: bool = False
    """Whether its clients have objectives, and so are asked for their reports."""
    can_retrain: bool = False
    local_noise: bool = False


@dataclass
class RoundParticipants:
    """The nodes whose updates led from `before` to `after`, in the order of their shares."""

    grid: Grid
    number: int
    message_type: str
    timeout: float | None
    nodes: list[int]
    shares: Array
    rows: Mapping[int, float]
    """The examples that each node trained on, which also weigh its gradient."""
    before: ArrayRecord
    after: ArrayRecord
    renormalise: bool
    secure: SecureAggregation | None
    update_of: Callable[[int], Array] | None
    """From a node to its update, where the server or a simulator sees it."""
    found_by: Callable[[int], Mapping[str, float]]
    """From a node to what it truly found for its reports."""
    asks: bool
    """Whether reports on the server's rows come from the nodes even though updates are seen."""
    replay: Replay | None
    faults: dict[int, str] = field(default_factory=dict)
    """Why a node didn't answer a question."""
    disputes: list[tuple[int, int]] = field(default_factory=list)

    def change(self, participant: int) -> Array:
        if self.update_of is None:
            raise InputError("A score asked for an update, which secure aggregation hides.")
        return self.update_of(self.nodes[participant])

    def mean_change(self) -> Array:
        if self.secure is not None:
            return self.secure.mean_update
        pairs = enumerate(self.shares.tolist())
        return np.asarray(sum(share * self.change(at) for at, share in pairs))

    def allowance(self, names: Mapping[int, str]) -> tuple[float, str]:
        """How many directions all nodes allow, and the note for a score that needs more."""
        if self.secure is None:
            return math.inf, ""
        granted = self.secure.sum.granted
        allowed = min(granted.values())
        refusing = listed(sorted(names[node] for node in granted if granted[node] == allowed))
        return allowed, f"missing in rounds in which the ScoreMod of {refusing} didn't allow it"

    def reports(self, wanted: Sequence[str]) -> list[Mapping[str, float]] | None:
        on_own_rows = any(name.startswith("own") for name in wanted)
        if self.update_of is not None and not (self.asks or on_own_rows):
            return None
        asked = {"wanted": list(wanted), "renormalise": self.renormalise}
        messages = [
            self._message(node, {QUERY: _question(Question.REPORT, share=share, **asked)})
            for node, share in zip(self.nodes, self.shares.tolist(), strict=True)
        ]
        said: dict[int, Mapping[str, float]] = {}
        replies = exchange(self.grid, messages, self.timeout)
        for node, reply in sorted_out(self.nodes, replies, self.faults, "ScoreMod"):
            answer: Any = reply.content.get(ANSWER, {})
            if mismatch := check_version(answer, "it"):
                self.faults[node] = mismatch
                continue
            numbers = metrics_of(reply).items()
            said[node] = {
                k: v for k, v in numbers if not isinstance(v, list) and abs(v) <= LARGEST_NUMBER
            }
            if "failure" in answer:
                self.faults[node] = str(answer["failure"])
            elif missing := set(wanted) - said[node].keys():
                self.faults[node] = f"its report has no number for {min(missing)}"
        return [said.get(node, {}) for node in self.nodes]

    def known_reports(self) -> list[Mapping[str, float]]:
        return [self.found_by(node) for node in self.nodes]

    def mean_gradient(self, members: Array) -> Array | None:
        header = {QUERY: _question(Question.GRADIENT)}
        colluding = self.secure.colluding if self.secure else COLLUDING
        total = SecureSum(
            self.grid, self.number, timeout=self.timeout, colluding=colluding, header=header
        )
        nodes = [node for node, member in zip(self.nodes, members, strict=True) if member]
        messages = total.opening(self._message(node, {}) for node in nodes)
        quorum = max(SMALLEST_FOLD, len(nodes) // 2 + 1)
        try:
            mean = total.mean(exchange(self.grid, messages, self.timeout), quorum, self.rows)
        except RoundFailedError:
            return None
        finally:
            self.faults |= total.rejected
            total.close()
        return mean if len(mean) == sum(math.prod(a.shape) for a in self.before.values()) else None

    def can_replay(self) -> bool:
        return self.replay is not None and self.replay.gives(
            self.after, self._changes(self.shares > 0)
        )

    def replayed(self, coalition: Array) -> Array:
        assert self.replay is not None
        return self.replay.model(self._changes(coalition))

    def project(self, directions: Array) -> Values:
        """`<direction, U_i>` by (direction, participant)."""
        if self.secure is None:
            changes = map(self.change, range(len(self.nodes)))
            products = [np.einsum("dp,p->d", directions, one, dtype=float) for one in changes]
            return Values(np.transpose(products) * self.shares)
        projection = self.secure.project(directions)
        self.disputes, unknown = projection.disputes, np.full(len(directions), np.nan)
        return Values(
            np.transpose([projection.values.get(node, unknown) for node in self.nodes]),
            unverified=np.isin(np.array(self.nodes, object), list(projection.unverified)),
        )

    def _changes(self, coalition: Array) -> dict[int, Array | None]:
        """Each node's update, or None if it sends the model back unchanged."""
        return {
            node: self.change(at) if coalition[at] else None
            for at, node in enumerate(self.nodes)
            if coalition[at] or not self.renormalise
        }

    def _message(self, node: int, records: Mapping[str, ConfigRecord]) -> Message:
        content = RecordDict({BEFORE: self.before, AFTER: self.after, **records})
        return Message(content, node, self.message_type, group_id=str(self.number))


def _question(question: Question, **fields: Any) -> ConfigRecord:
    return ConfigRecord({"version": VERSION, "question": question.value, **fields})
