"""BERT as a `Network`, working on only the embedding rows that its inputs use."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fedinspect.arrays import Array, Layout
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.config import PADDING, WORDS, BertConfig
from fedinspect.models.bert.forward import BertPass
from fedinspect.models.bert_keras import BertClassifier
from fedinspect.models.keras import runtime
from fedinspect.models.keras.network import Network, Pieces
from fedinspect.models.keras.runtime import Tensor, ops
from fedinspect.models.model import Exported, Part
from fedinspect.models.tasks import Classification


def usual_rate(config: BertConfig) -> float:
    """Adam's rate for fine-tuning: 3e-4 for Small BERT, down to 3.5e-5 for BERT-base."""
    return float(f"{3e-4 * min(1, 128 / config.hidden_size) ** 1.2:.2g}")


class UsedWords(Part):
    """The encoder, and the rows of the word table that occur in `ids`."""

    def __init__(self, ids: Array, table: tuple[int, ...]) -> None:
        self._table = table
        self._encoder = slice(None, -table[0] * table[1])
        used = np.zeros(table[0] + 1, bool)
        used[ids] = True
        self._used = np.flatnonzero(used[:-1])
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        renumbered[PADDING] = PADDING
        super().__init__(renumbered[ids])

    def take(self, weights: Array) -> Array:
        words = weights[self._encoder.stop :].reshape(self._table)
        return np.concatenate([weights[self._encoder], words[self._used].ravel()])

    def put(self, part: Array, rest: Array, scale: float = 1.0) -> Array:
        rest = rest * np.float32(scale)
        start = len(rest) + self._encoder.stop
        rest[:start] = part[:start]
        rest[start:].reshape(self._table)[self._used] = part[start:].reshape(-1, self._table[1])
        return rest


class BertNetwork(Network):
    """BERT with a classifier's head. Its inputs are token ids, filled up with `PADDING`."""

    inputs = (((None,), "int32"),)

    def __init__(self, bert: Bert, precision: str = "float32") -> None:
        """`precision` is that of training's matrix products; evaluation is always float32."""
        self.bert = bert
        self._precision = precision
        self._shapes = bert.config.shapes()
        self.key = (bert.config, precision)
        self.layout = Layout.of(list(bert.arrays.values()))
        self.task = Classification(bert.labels or tuple(map(str, range(bert.config.classes))))

    def start(self, weights: Tensor, x: Tensor, seed: Tensor | None = None) -> BertPass:
        shapes = self._shapes | {WORDS: (-1, self.bert.config.hidden_size)}
        pieces = zip(shapes.items(), runtime.split(weights, self.layout.sizes), strict=True)
        named = {key: ops.reshape(piece, shape) for (key, shape), piece in pieces}
        precision = "float32" if seed is None else self._precision
        return BertPass(self.bert.config, named, x, seed, precision)

    def apply(self, weights: Pieces, x: Sequence[Tensor], seed: Tensor | None = None) -> Tensor:
        return self.start(ops.reshape(weights[0], (-1,)), x[0], seed).logits()

    def export(self, weights: Array) -> Exported:
        return Exported(BertClassifier.from_bert(replace(self.bert, weights=weights)), [])

    @property
    def words_start(self) -> int:
        return self.layout.size - self.layout.sizes[-1]

    def row_cost(self, x: Array) -> float:
        size = self.bert.config
        per_token = size.hidden_size * (4 * size.hidden_size + 2 * size.inner_size)
        return float(max(size.layers - 1, 0.1) * per_token * self.lengths(x[:1000]).mean())

    def reach(self, x: Array) -> Part:
        return Part(x) if self.static_shapes else UsedWords(x, self._shapes[WORDS])

    @staticmethod
    def lengths(x: Array) -> Array:
        lengths: Array = np.count_nonzero(x != PADDING, axis=1)
        return lengths
