"""The server's half of one secure sum, over any Flower Grid."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid

from fedinspect.arrays import Array
from fedinspect.federation.protocol import ARRAYS, EXAMPLES, SECURE, Stage
from fedinspect.federation.records import only, to_record, views
from fedinspect.secagg import fixed_point, width
from fedinspect.secagg.graph import Graph
from fedinspect.secagg.unmasking import Projection, RoundFailedError, Unmasker

_MOST_SCALED = 10_000  # and with it each client's rounding, to 5e-6


class SecureSum:
    """Wrap the first messages with `opening`, send them, and give the replies to `mean`."""

    def __init__(
        self,
        grid: Grid,
        number: int,
        *,
        weighted_by: str = EXAMPLES,
        keep_uploads: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._grid, self._number, self._timeout = grid, number, timeout
        self._weighted_by, self._keep_uploads = weighted_by, keep_uploads
        self._uploads: dict[int, ArrayRecord] = {}
        self.invited = 0
        self.replies: dict[int, Message] = {}
        """The first replies, which hold metrics and no arrays, of the nodes in the sum."""
        self.rejected: dict[int, str] = {}

    def opening(self, messages: Iterable[Message]) -> list[Message]:
        wrapped = []
        step = ConfigRecord({"stage": Stage.KEYS.value})
        for message in messages:
            self._type = message.metadata.message_type
            content = RecordDict({**message.content, SECURE: step})
            wrapped.append(self._message(message.metadata.dst_node_id, content))
        self.invited = len(wrapped)
        return wrapped

    def mean(
        self,
        replies: Iterable[Message],
        size: int,
        quorum: int,
        rows: Mapping[int, int] | None = None,
    ) -> Array:
        """The weighted mean of the clients' vectors, if at least `quorum` of them upload one."""
        weights = self._enrol(replies, rows)
        keys = {node: self.replies[node].content.pop(SECURE)["keys"] for node in weights}
        _require(len(keys), quorum)
        graph = Graph.draw(sorted(keys), quorum, self._number)
        voting = size >= width.FEWEST_WORDS and not self._keep_uploads  # projection needs 64 bits

        def introduction(node: int) -> dict[str, Any]:
            circle = graph.circles[node]
            return {
                "circle": circle,
                "keys": [keys[n] for n in circle],
                "threshold": graph.threshold,
                "vote": voting,
            }

        answers = dict(self._ask(Stage.SHARES, {node: introduction(node) for node in keys}))
        dealt = {
            node: dict(zip(graph.circles[node], answer[SECURE]["shares"], strict=True))
            for node, answer in sorted(answers.items())
        }
        narrow = voting and width.all_fit(answer[SECURE]["vote"] for answer in answers.values())
        total = np.zeros(size, np.uint32 if narrow else np.uint64)
        _require(len(dealt), quorum)
        planned = sum(weights[node] for node in dealt)

        def call_to_upload(node: int) -> dict[str, Any]:
            sealed = [dealt[n][node] if n in dealt else b"" for n in graph.circles[node]]
            return {"shares": sealed, "share": weights[node] / planned, "words": total.dtype.name}

        uploaded, kept = self._add_uploads({node: call_to_upload(node) for node in dealt}, total)
        _require(len(uploaded), quorum)
        # Shares were dealt out before it was known who would upload.
        self._scale = planned / sum(weights[node] for node in sorted(uploaded))
        if self._scale > _MOST_SCALED:
            raise RoundFailedError(
                "the clients that left held nearly all the rows, and the others' shares are too "
                "small for an exact mean"
            )
        self._unmasker = Unmasker(graph, keys, dealt, uploaded)  # type: ignore[arg-type]

        def roll(node: int) -> dict[str, Any]:
            return {
                "uploaded": [n in uploaded for n in graph.circles[node]],
                "last": not self._keep_uploads,
            }

        answers = dict(self._ask(Stage.UNMASK, {node: roll(node) for node in sorted(uploaded)}))
        self._unmasker.recover({node: answer[SECURE]["shares"] for node, answer in answers.items()})
        self.replies = {node: self.replies[node] for node in sorted(uploaded)}
        self._present, self._uploads = sorted(answers), kept
        mean = self._unmasker.unmask(total)
        mean *= self._scale
        return mean

    def project(self, directions: Array) -> Projection:
        """Each client's share of the mean, projected on each row of `directions`. Once a round."""
        if not self._uploads:
            raise RuntimeError("Projection needs keep_uploads=True and a sum not yet projected.")
        encoded, steps = zip(*map(fixed_point.encode_direction, directions), strict=True)
        integers = np.stack(encoded)
        answers = self._ask(Stage.PROJECT, {n: {} for n in self._present}, to_record([integers]))
        reports = {node: views(answer[ARRAYS])[0] for node, answer in answers}
        uploads = {node: views(self._uploads.pop(node))[0] for node in sorted(self._uploads)}
        projection = self._unmasker.project(uploads, integers, reports)
        for values in projection.values.values():
            values *= np.array(steps) * self._scale
        return projection

    def _add_uploads(
        self, calls: Mapping[int, dict[str, Any]], total: Array
    ) -> tuple[set[int], dict[int, ArrayRecord]]:
        """Add each to `total` as it arrives. Gives who is in the sum, and the uploads to keep."""
        uploaded, kept = set(), {}
        for node, answer in self._ask(Stage.UPLOAD, calls):
            if node in uploaded:
                continue
            words = views(answer[ARRAYS])[0]
            if words.shape != total.shape or words.dtype != total.dtype:
                self.rejected[node] = "its upload is not of the model's size"
                continue
            total += words
            del words  # or its bytes could not serve the next upload
            uploaded.add(node)
            if self._keep_uploads:
                kept[node] = answer[ARRAYS]
        return uploaded, kept

    def _enrol(
        self, replies: Iterable[Message], rows: Mapping[int, int] | None
    ) -> dict[int, float]:
        weights = {}
        for reply in sorted(replies, key=lambda reply: reply.metadata.src_node_id):
            node = reply.metadata.src_node_id
            if reply.has_error():
                self.rejected[node] = reply.error.reason or "failed"
                continue
            if SECURE not in reply.content:
                raise RuntimeError(
                    f"Node {node} answered in the clear. Add secure_mod to its ClientApp."
                )
            weight = only(reply.content, MetricRecord)[1].get(self._weighted_by)
            if not isinstance(weight, int | float) or not 0 < weight < np.inf:
                self.rejected[node] = (
                    f"its {self._weighted_by!r} is {weight}, not a positive number"
                )
            elif rows is not None and weight != rows.get(node):
                self.rejected[node] = f"it claims {weight} rows, but enrolled with {rows.get(node)}"
            else:
                weights[node], self.replies[node] = weight, reply
        return weights

    def _ask(
        self, stage: Stage, steps: Mapping[int, dict[str, Any]], arrays: ArrayRecord | None = None
    ) -> Iterator[tuple[int, Any]]:
        messages = []
        for node, step in steps.items():
            content = RecordDict({SECURE: ConfigRecord({"stage": stage.value, **step})})
            if arrays is not None:
                content[ARRAYS] = arrays
            messages.append(self._message(node, content))
        all_at_once = partial(self._grid.send_and_receive, timeout=self._timeout)
        for reply in getattr(self._grid, "stream", all_at_once)(messages):
            if reply.has_error():
                self.rejected.setdefault(reply.metadata.src_node_id, reply.error.reason or "failed")
            else:
                yield reply.metadata.src_node_id, reply.content

    def _message(self, node: int, content: RecordDict) -> Message:
        return Message(content, node, self._type, group_id=str(self._number))


def _require(count: int, quorum: int) -> None:
    if count < quorum:
        raise RoundFailedError(f"only {count} clients are left, and a secure sum needs {quorum}")
