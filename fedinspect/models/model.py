"""The seam between a federation and a framework: a model, its local training, its evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

from fedinspect.arrays import Array, Inputs, Layout, Rows
from fedinspect.models.tasks import Task

OWN = "the model's own"


@dataclass(frozen=True)
class Recipe:
    """A round's local training. The optimiser starts afresh each time, as a client's does."""

    epochs: int = 1
    batch_size: int = 16
    optimizer: str = "adam"
    """"sgd", "adam", or `OWN` for the one that came with the model."""
    learning_rate: float | None = 1e-3
    """None leaves it to the model's own optimiser."""
    embedding_learning_rate: float | None = None
    """For BERT's word table; None means `learning_rate`."""
    row_wise: bool = False
    """Whether Adam gives way, for that table, to steps that move only a batch's rows."""
    weight_decay: float = 0.0
    proximal_mu: float = 0.0
    momentum: float = 0.0
    clip_norm: float | None = None
    """The greatest length of a batch's gradient."""
    class_weights: tuple[float, ...] | None = None
    schedule: tuple[float, ...] = field(default=(), hash=False, repr=False)
    """What multiplies the rates in each round."""
    build_optimizer: Any = None
    loss: Any = None
    """Those two are the user's own, for a PyTorch module."""
    correction: Array | None = field(default=None, compare=False)
    """A flat vector that is added to every step's gradient."""

    def in_round(self, number: int) -> Recipe:
        """With the schedule's rates."""
        if not self.schedule:
            return self
        assert self.learning_rate is not None
        factor, words = self.schedule[number - 1], self.embedding_learning_rate
        return replace(
            self,
            learning_rate=factor * self.learning_rate,
            embedding_learning_rate=words and factor * words,
            schedule=(),
        )

    def steps(self, rows: int) -> float:
        """How many times a constant gradient is applied in all, momentum included."""
        count, momentum = self.epochs * -(-rows // self.batch_size), self.momentum
        return (count - momentum * (1 - momentum**count) / (1 - momentum)) / (1 - momentum)


class Trained(NamedTuple):
    """Weights after local training, with the mean loss on the way."""

    weights: Array
    loss: float


class Exported(NamedTuple):
    """A trained model in its framework's own form."""

    model: Any
    notes: list[str]


class Part:
    """The weights that some inputs can reach, and those inputs: here, all weights."""

    def __init__(self, x: Inputs) -> None:
        self.x = x

    def take(self, weights: Array) -> Array:
        return weights

    def put(self, part: Array, rest: Array, scale: float = 1.0) -> Array:
        """Full weights: `part` where the inputs reach, and `rest` times `scale` elsewhere."""
        return part


class Evaluator(ABC):
    """A model on one fixed set of rows. It takes weights as `part.take` gives them."""

    task: Task
    labels: Array
    part: Part
    cost: float
    """Roughly the multiplications in one model's pass over the rows."""

    @abstractmethod
    def outputs(self, stack: Array) -> Array:
        """The task's normalised outputs by (weight vector, row, unit), in float64."""

    @abstractmethod
    def gradient(
        self, weights: Array, power: float, unit_weights: Array, share: slice = slice(None)
    ) -> Array:
        """The gradient of the rows' mean of `p**power / power`, where `-log p` is a row's loss.

        Power 0 gives minus the loss's gradient. Disjoint `share`s of the batches add up.
        """

    def predict(self, weights: Array) -> Array:
        """Outputs by (row, unit), for one full weight vector."""
        return self.outputs(self.part.take(weights)[None])[0]


class Model(ABC):
    """Named arrays, held as one flat vector, and their local training."""

    task: Task
    layout: Layout
    initial: Array
    stackable: bool = False
    """Whether many copies are best trained in one call."""
    frozen: Sequence[str] = ()
    """The arrays that training never changes."""
    statistics: Mapping[str, bool] = MappingProxyType({})
    """The arrays that it changes without a gradient, and whether each is a variance."""
    evenly_averaged: Sequence[str] = ()
    """The last arrays, in whose mean all clients count alike, so that a size gives none away."""
    batch_norm: Sequence[str] = ()
    head: Sequence[str] = ()
    """The arrays of its batch normalisation, and those of its last layer that has any."""
    architecture: str = ""
    """All that defines the model beside its weights, for telling whether it has changed."""
    saver: Callable[[Any, Path], bool] | None = None
    """Writes what `export` gave as a `.keras` file, and says whether it could."""

    @abstractmethod
    def train(
        self, starts: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
    ) -> list[Trained]:
        """Each client's training from one start, or one client's from each row of `starts`."""

    @abstractmethod
    def evaluator(self, rows: Rows) -> Evaluator: ...

    @abstractmethod
    def export(self, weights: Array) -> Exported: ...
