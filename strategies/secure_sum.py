"""The server's half of one secure sum, over any Flower Grid."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedinspect.arrays import Array, Layout
from fedinspect.messages.checksum import CHECKSUM, checksum
from fedinspect.messages.names import (
    ARRAYS,
    EXAMPLES,
    SECURE,
    VERSION,
    WRAPPED,
    Stage,
    check_version,
)
from fedinspect.messages.records import to_record, views
from fedinspect.secagg import fixed_point, keys, shamir
from fedinspect.secagg.graph import COLLUDING, Graph
from fedinspect.secagg.roster import SIGNATURE_BYTES
from fedinspect.secagg.unmasking import Projection, RoundFailedError, Unmasker, culprits

from .replies import exchange, form_of, has_left, sorted_out, weight_of

_MOST_SCALED = 10_000  # and with it each client's rounding, to 5e-6
_NEARLY_ONE = 1 - 2**-53
_DAMAGED = "its reply was malformed"


class SecureSum:
    """One secure sum. Wrap the first messages with `opening`, and give their replies to `mean`.

    `header` holds records that go with every step. `directions` is as for `want`.
    """

    def __init__(
        self,
        grid: Grid,
        number: int,
        *,
        weighted_by: str = EXAMPLES,
        directions: int = 0,
        timeout: float | None = None,
        colluding: float = COLLUDING,
        header: Mapping[str, ConfigRecord] | None = None,
    ) -> None:
        self._grid, self._number, self._timeout = grid, number, timeout
        self._weighted_by, self._header, self._colluding = weighted_by, header or {}, colluding
        self._first_step = self._step(Stage.KEYS, {"weighted-by": weighted_by})
        self.want(directions)
        self._uploads: dict[int, ArrayRecord] = {}
        self._holding: set[int] = set()
        self._signatures: dict[int, bytes] = {}
        self.invited: list[int] = []
        self.replies: dict[int, Message] = {}
        """The first replies, which hold metrics and no arrays, of the nodes in the sum."""
        self.weights: dict[int, float] = {}
        self.layouts: dict[str, Layout] = {}
        """Of the records that the nodes sum, by key, in the order in which the mean has them."""
        self.granted: dict[int, int] = {}
        """How many directions each node allows."""
        self.rejected: dict[int, str] = {}
        self.disputes: list[tuple[int, int]] = []
        """Pairs of which one sent a damaged share or says so falsely. They do without a mask."""

    def want(self, directions: int, by_class: int = 0) -> None:
        """Announce the most directions for `project`, and how many of them need consent."""
        self._first_step.update({"directions": directions - by_class, "by-class": by_class})
        self._keeps_uploads = directions > 0

    def clip(self, norm: float, frozen: list[str], tell: bool) -> None:
        """Have the nodes clip their updates, and perhaps `tell` whether that changed them."""
        self._first_step.update({"clip": norm, "frozen": [*frozen], "tell-clipped": tell})

    def opening(self, messages: Iterable[Message], model: str | None = None) -> list[Message]:
        """The first step's messages. Replies are taken relative to their record named `model`."""
        wrapped = []
        step = self._first_step
        step.update({"model": model} if model else {})
        for message in messages:
            self._type = message.metadata.message_type
            content = {WRAPPED + key: record for key, record in message.content.items()}
            wrapped.append(self._message(message.metadata.dst_node_id, {**content, SECURE: step}))
        self.invited = [message.metadata.dst_node_id for message in wrapped]
        self._holding = set(self.invited)
        return wrapped

    def mean(
        self,
        replies: Iterable[Message],
        quorum: int,
        rows: Mapping[int, float] | None = None,
        factors: Mapping[int, float] | None = None,
    ) -> Array:
        """The weighted mean of the nodes' vectors, if at least `quorum` of them upload one.

        `rows` are the counts that nodes enrolled with, and `factors` multiply their weights.
        """
        public_keys = self._enrol(replies, rows)
        weights = self.weights = {n: w * (factors or {}).get(n, 1) for n, w in self.weights.items()}
        _require(len(public_keys), quorum)
        graph = Graph.draw(sorted(public_keys), quorum, self._number, self._colluding)
        quorum, near = max(quorum, graph.threshold), graph.neighbourhoods
        planned = sum(weights[node] for node in sorted(public_keys))
        shares = {node: min(weight / planned, _NEARLY_ONE) for node, weight in weights.items()}
        dealt = self._exchange_shares(graph, public_keys, shares, quorum)
        total, uploaded = self._add_uploads(dealt, lambda n: {"present": graph.links(n, dealt)})
        _require(len(uploaded), quorum)
        # Shares were dealt out before it was known who would upload.
        self._scale = planned / sum(weights[node] for node in sorted(uploaded))
        if self._scale > _MOST_SCALED:
            raise RoundFailedError(
                "the clients that left held nearly all the rows, and the others' shares are too "
                "small for an exact mean"
            )
        self._unmasker = Unmasker(graph, public_keys, dealt, uploaded)

        def who_uploaded(node: int) -> dict[str, Any]:
            flags = [other in uploaded for other in near[node]]
            return {"uploaded": flags, "last": not self._keeps_uploads}

        def revealed_shares(node: int, answer: Any) -> list[bytes]:
            shares = _byte_strings(answer[SECURE]["shares"])
            sizes = [shamir.SHARE_BYTES * linked for linked in graph.links(node, dealt)]
            _expect(list(map(len, shares)) == sizes)
            return shares

        revealed = dict(self._ask(Stage.UNMASK, uploaded, who_uploaded, revealed_shares))
        self._unmasker.recover(revealed)
        self._masks = {node: len(graph.neighbours(node, dealt)) for node in revealed}
        self._mean = self._unmasker.unmask(total)
        self._mean *= self._scale
        self.replies = {node: self.replies[node] for node in sorted(uploaded)}
        return self._mean

    def project(self, directions: Array) -> Projection:
        """Each node's share of the mean, projected on each row of `directions`. Once a round."""
        if not self._uploads:
            raise RuntimeError("Projection needs keep_uploads=True and a sum not yet projected.")
        encoded, steps = zip(*map(fixed_point.encode_direction, directions), strict=True)
        integers = np.stack(encoded)
        del encoded

        def mask_products(node: int, answer: Any) -> Array:
            (products,) = views(answer[ARRAYS])
            _expect(products.shape == (self._masks[node], len(integers)))
            _expect(products.dtype == np.uint64)
            return products

        asked = {WRAPPED + ARRAYS: to_record([integers], copy=False)}
        reports = dict(self._ask(Stage.PROJECT, self._masks, lambda _: {}, mask_products, asked))
        uploads = {node: views(self._uploads.pop(node))[0] for node in sorted(self._uploads)}
        projection = self._unmasker.project(uploads, integers, reports)
        units = np.array(steps) * self._scale
        for values in projection.values.values():
            values *= units
        if len(projection.values) == len(uploads):
            whole = np.einsum("dp,p->d", directions, self._mean[: integers.shape[1]], dtype=float)
            wrapped = np.abs(sum(projection.values.values()) - whole) > 2.0**62 * units
            for values in projection.values.values():
                values[wrapped] = np.nan
        return projection

    def close(self) -> None:
        """Tell the nodes that still hold a secret or an update that the round is over."""
        self._uploads.clear()
        nodes = sorted(n for n in self._holding if not has_left(self.rejected.get(n, "")))
        self._holding.clear()
        messages = [self._message(node, {SECURE: self._step(Stage.END, {})}) for node in nodes]
        list(exchange(self._grid, messages, self._timeout))

    def _exchange_shares(
        self, graph: Graph, public_keys: dict[int, bytes], shares: dict[int, float], quorum: int
    ) -> set[int]:
        """The nodes whose key shares their neighbours now hold."""
        near = graph.neighbourhoods

        def introduction(node: int) -> dict[str, Any]:
            signatures = [self._signatures[other] for other in near[node]]
            return {
                "neighbourhood": near[node],
                "keys": [public_keys[other] for other in near[node]],
                **({"signatures": signatures} if any(signatures) else {}),
                "directions": [self.granted[other] for other in near[node]],
                "threshold": graph.threshold,
                "share": shares[node],
                "weighted-by": self._weighted_by,
            }

        def sealed_shares(node: int, answer: Any) -> dict[int, bytes]:
            return dict(zip(near[node], _byte_strings(answer[SECURE]["shares"]), strict=True))

        dealt = dict(self._ask(Stage.SHARES, public_keys, introduction, sealed_shares))
        _require(len(dealt), quorum)

        def delivery(node: int) -> dict[str, Any]:
            return {"shares": [dealt[one][node] if one in dealt else b"" for one in near[node]]}

        def doubted(node: int, answer: Any) -> list[int]:
            sound = dict(zip(near[node], answer[SECURE]["sound"], strict=True))
            _expect(sound[node] is True)
            return [other for other in near[node] if not sound[other]]

        doubts = dict(self._ask(Stage.CHECK, dealt, delivery, doubted))
        pairs = {(min(a, b), max(a, b)) for a in doubts for b in doubts[a] if b in doubts}
        for node in culprits(sorted(pairs)):
            self.rejected[node] = (
                "its key shares and its neighbours' don't fit: they are damaged, or it is not on "
                "their roster"
            )
            del doubts[node]
        self.disputes = sorted(pair for pair in pairs if doubts.keys() >= set(pair))
        graph.cut.update(self.disputes, (pair[::-1] for pair in self.disputes))
        _require(len(doubts), quorum)
        return set(doubts)

    def _add_uploads(
        self, nodes: Iterable[int], step: Callable[[int], dict[str, Any]]
    ) -> tuple[Array, set[int]]:
        """The sum of the uploads, each added as it arrives, and who is in it."""
        total = np.zeros(sum(layout.size for layout in self.layouts.values()) + 1, np.uint64)

        def upload(node: int, answer: Any) -> ArrayRecord:
            (words,) = views(answer[ARRAYS])
            _expect(words.shape == total.shape and words.dtype == total.dtype)
            return answer[ARRAYS]

        uploaded = set()
        for node, record in self._ask(Stage.UPLOAD, nodes, step, upload):
            total += views(record)[0]
            uploaded.add(node)
            if self._keeps_uploads:
                self._uploads[node] = record
        return total, uploaded

    def _enrol(
        self, replies: Iterable[Message], rows: Mapping[int, float] | None
    ) -> dict[int, bytes]:
        """The public keys of the nodes whose first reply is sound and like most others'."""

        def introduction(node: int, answer: Any) -> Any:
            step = {"signature": b"", **answer.pop(SECURE)}
            _expect(isinstance(step["directions"], int) and step["directions"] >= 0)
            _expect(isinstance(step["signature"], bytes) and not answer.array_records)
            _expect(len(step["signature"]) in (0, SIGNATURE_BYTES) and "weight" in step)
            keys.checked_pair(step["keys"])
            _layouts(step["layout"])
            return step

        first = dict(sorted(sorted_out(self.invited, replies, self.rejected, "secure_mod")))
        found = dict(self._read(first.items(), introduction))
        forms = {node: (step["layout"], form_of(first[node])) for node, step in found.items()}
        usual = Counter(forms.values()).most_common(1)
        for node, step in found.items():
            weight = weight_of(first[node], self._weighted_by)
            if not weight > 0:
                self.rejected[node] = f"its {self._weighted_by!r} is not a positive number"
            elif rows is not None and weight != rows.get(node):
                self.rejected[node] = f"it claims {weight} rows, but enrolled with {rows.get(node)}"
            elif float(weight) != step["weight"]:
                self.rejected[node] = _DAMAGED
            elif forms[node] != usual[0][0]:
                self.rejected[node] = "its arrays or records are not those of the other nodes"
            else:
                self.weights[node], self.replies[node] = weight, first[node]
                self.granted[node], self._signatures[node] = step["directions"], step["signature"]
        self.layouts = _layouts(usual[0][0][0]) if usual else {}
        return {node: found[node]["keys"] for node in self.weights}

    def _ask(
        self,
        stage: Stage,
        nodes: Iterable[int],
        step: Callable[[int], dict[str, Any]],
        read: Callable[[int, Any], Any],
        records: Mapping[str, Any] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        nodes = sorted(nodes)
        messages = [
            self._message(node, {SECURE: self._step(stage, step(node)), **(records or {})})
            for node in nodes
        ]
        replies = exchange(self._grid, messages, self._timeout)
        return self._read(sorted_out(nodes, replies, self.rejected), read)

    def _read(
        self, replies: Iterable[tuple[int, Message]], read: Callable[[int, Any], Any]
    ) -> Iterator[tuple[int, Any]]:
        """What `read` makes of each reply. A node whose reply it can't read has dropped out."""
        for node, reply in replies:
            if SECURE not in reply.content:
                self.rejected[node] = "it answered in the clear: add secure_mod to its ClientApp"
            elif mismatch := check_version(reply.content[SECURE], "it"):
                self.rejected[node] = mismatch
            else:
                try:
                    step = reply.content[SECURE]
                    _expect(step[CHECKSUM] == checksum(reply.content))
                    found = read(node, reply.content)
                except Exception:  # whatever reading a stranger's bytes raises
                    self.rejected[node] = _DAMAGED
                else:
                    if not step.get("holds"):
                        self._holding.discard(node)
                    yield node, found

    def _step(self, stage: Stage, fields: Mapping[str, Any]) -> ConfigRecord:
        return ConfigRecord({"version": VERSION, "stage": stage.value, **fields})

    def _message(self, node: int, records: Mapping[str, Any]) -> Message:
        content = RecordDict({**records, **self._header})
        return Message(content, node, self._type, group_id=str(self._number))


def _layouts(described: str) -> dict[str, Layout]:
    layouts = {}
    for key, arrays in json.loads(described).items():
        shapes = tuple(tuple(map(int, shape)) for shape, _ in arrays.values())
        dtypes = tuple(np.dtype(dtype) for _, dtype in arrays.values())
        layouts[key] = Layout(shapes, tuple(arrays), dtypes)
    _expect(bool(layouts))
    return layouts


def _byte_strings(values: Any) -> list[bytes]:
    _expect(isinstance(values, list) and all(isinstance(value, bytes) for value in values))
    return list(values)


def _expect(condition: bool) -> None:
    if not condition:
        raise ValueError


def _require(count: int, quorum: int) -> None:
    if count < quorum:
        raise RoundFailedError(f"only {count} clients are left, and a secure sum needs {quorum}")
