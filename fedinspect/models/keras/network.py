"""A network: a model as a pure function of one flat weight vector.

Nothing is stored in it, so one compiled graph serves every client, coalition and shadow, from any
thread.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence

import numpy as np

from fedinspect.arrays import Array, Inputs, Layout
from fedinspect.models.keras import runtime
from fedinspect.models.keras.runtime import Signature, Tensor, keras, ops
from fedinspect.models.model import Exported, Part
from fedinspect.models.tasks import Classification, Multilabel, Task

Pieces = list[Tensor]
"""Flat weights, or a stack of them, cut along the last axis as `Network.pieces` cuts them."""


class Network(ABC):
    """What Keras training and evaluation need of a model."""

    key: Hashable
    """Equal keys mean the same function, so that compiled graphs are shared."""
    layout: Layout
    task: Task
    inputs: Signature
    """The shape of one row of each input, and its dtype."""
    stackable: bool = False
    """Whether many weight vectors are best run in one call."""
    piece_sizes: Sequence[int | None] = (None,)
    """By default there is one piece, as long as the inputs' reach."""
    moving: Sequence[int] = (0,)
    """The pieces that the optimiser moves. No gradient is taken for the others."""
    supports_xla: bool = True
    is_recurrent: bool = False
    """Whether it is mostly a loop of small operations, which XLA trains faster even on a CPU."""
    pools: bool = False
    """Whether it has max pooling."""
    needs_exact_batches: bool = False
    """Whether filling up a short batch would change the result, as it does with BatchNorm."""
    optimizer: keras.Optimizer | None = None
    """The user's own, built for this network's trainable arrays."""
    loss_scale: float = 1.0
    unit_weights: Array | None = None
    """Of each output's loss in training."""

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.key == other.key

    def pieces(self, weights: Tensor) -> Pieces:
        """Training carries these from step to step, which spares it cutting and joining them."""
        return [weights]

    def as_array(self, at: int, piece: Tensor) -> Tensor:
        """A piece that is one of the layout's arrays, in that array's shape and dtype."""
        return ops.cast(ops.reshape(piece, self.layout.shapes[at]), self.layout.dtypes[at].name)

    @abstractmethod
    def apply(self, weights: Pieces, x: Sequence[Tensor], seed: Tensor | None = None) -> Tensor:
        """The task's outputs by (row, unit). A seed means training."""

    @abstractmethod
    def export(self, weights: Array) -> Exported: ...

    def training_loss(
        self, weights: Pieces, x: Sequence[Tensor], y: Tensor, present: Tensor, seed: Tensor
    ) -> tuple[Tensor, Pieces]:
        """A batch's mean loss, and the weights with their running statistics updated."""
        return self.mean_loss(self.apply(weights, x, seed), y, present), weights

    def mean_loss(self, outputs: Tensor, y: Tensor, present: Tensor) -> Tensor:
        """The task's loss, as a mean over the last axis. `present` is a row's weight, or 0."""
        units = (
            np.ones(self.task.units, np.float32) if self.unit_weights is None else self.unit_weights
        )
        total = -ops.sum(self.log_likelihood(outputs, y, units) * present, axis=-1)
        return total / ops.maximum(ops.sum(ops.sign(present), axis=-1), 1.0)

    def log_likelihood(self, outputs: Tensor, y: Tensor, unit_weights: Tensor) -> Tensor:
        """Minus each row's loss."""
        if isinstance(self.task, Classification):
            return ops.sum(ops.log_softmax(outputs) * ops.one_hot(y, self.task.units), axis=-1)
        if isinstance(self.task, Multilabel):
            return -ops.mean(ops.softplus(outputs * (1 - 2 * y)), axis=-1)
        return -ops.mean(ops.square(outputs - y) * unit_weights, axis=-1)

    def constrained(self, at: int, piece: Tensor) -> Tensor:
        """A piece after a step, within the constraint that the model puts on it."""
        return piece

    @property
    def static_shapes(self) -> bool:
        """Whether it is compiled once for each shape: a gain on a GPU, a loss on a CPU."""
        return runtime.ON_JAX or (runtime.STATIC_SHAPES and self.supports_xla)

    @property
    def stack_shape(self) -> tuple[int | None, int | None]:
        return None if self.stackable else 1, None if None in self.piece_sizes else self.layout.size

    @property
    def words_start(self) -> int:
        """Where the word table, which ends the weights, begins."""
        return self.layout.size

    def signature(self, *leading: int | None) -> Signature:
        """That of the labels and then of each input, with these axes before each row's."""
        labels = () if isinstance(self.task, Classification) else (self.task.units,)
        specs = [(labels, self.task.label_dtype), *self.inputs]
        return [((*leading, *shape), dtype) for shape, dtype in specs]

    def row_cost(self, x: Inputs) -> float:
        """Roughly the multiplications in one row's forward pass."""
        return self.layout.size

    def reach(self, x: Inputs) -> Part:
        return Part(x)

    def lengths(self, x: Inputs) -> Array | None:
        """Each row's length, where rows differ in it."""
        return None


def as_piece(array: Tensor) -> Tensor:
    return ops.reshape(ops.cast(array, "float32"), (1, -1))
