"""Objectives: how good a model is, higher being better."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedinspect.arrays import Array, Layout
from fedinspect.errors import InputError
from fedinspect.models.model import Part

_VALUES_IN_BATCH = 2_000_000


@dataclass(frozen=True)
class Evaluation:
    """One model's value, and what else the objective can say of it."""

    value: float
    metrics: Mapping[str, float] = field(default_factory=dict)
    """By name, such as "loss" (lower is better), "accuracy" and the headline metric."""


@dataclass(frozen=True)
class Outcomes:
    """Some models' headline metric. All arrays are by model."""

    values: Array
    resampled: Array
    """By (model, bootstrap draw of the rows); with no draws where the rows are out of reach."""
    losses: Array
    """NaN where the objective has no loss."""


class Objective(ABC):
    """The utility of a model. `fedinspect.objective` makes one; a subclass needs only `values`.

    A model is one flat vector: its arrays end to end, in the order of their record. A subclass
    that can differentiate sets `differentiable` and defines `gradient`.

    Example:
        >>> class Smallness(Objective):
        ...     def values(self, weights):
        ...         return -np.square(weights).sum(axis=1)
        >>> Smallness().values(np.ones((1, 3))).item()
        -3.0
    """

    name: str = "the objective"
    headline: str | None = None
    """The bounded metric that whole federations are judged by, if it has one."""
    rows: int | None = None
    layout: Layout | None = None
    differentiable: bool = False
    cost: float | None = None
    """Roughly the multiplications in one evaluation, where that is known."""
    part: Part = Part(None)
    """The weights that the rows can reach."""

    @abstractmethod
    def values(self, weights: Array) -> Array:
        """The value of each row of `weights`."""

    def gradient(self, weights: Array, power: float = 0.0) -> Array:
        """The gradient of the value at one model.

        With `power`, that of the rows' mean of `p**power / power`, where `-log p` is a row's loss.
        """
        raise NotImplementedError

    def gradients(self, points: Sequence[Array]) -> Iterable[Array]:
        return map(self.gradient, points)

    def bind(self, layout: Layout) -> None:
        """Take note of the federation's arrays, or refuse them if they are not this model's."""
        own = self.layout = self.layout or layout
        sizes = [(at, a, b) for at, (a, b) in enumerate(zip(own.sizes, layout.sizes, strict=False))]
        if len(own.sizes) != len(layout.sizes) or any(a != b for _, a, b in sizes):
            at = next((at for at, a, b in sizes if a != b), None)
            how = f"{len(own.sizes)} arrays, and the federation's {len(layout.sizes)}"
            if at is not None:
                how = (
                    f"the shape {own.shapes[at]} for {layout.names[at]!r}, not {layout.shapes[at]}"
                )
            raise InputError(f"The objective's model is not the federation's: it has {how}.")
        if own.names != layout.names and set(own.names) == set(layout.names):
            raise InputError("The objective's model has the federation's arrays in another order.")

    def evaluate(self, weights: Array) -> Evaluation:
        return Evaluation(float(self.values(weights[None])[0]))

    def trivial(self) -> Evaluation | None:
        """That of the best model that ignores its inputs, where that is known."""
        return None

    def outcomes(self, weights: Array | None) -> Outcomes:
        """The headline metric of each row of `weights`; for None, that of the trivial model."""
        assert weights is not None
        assert self.headline is not None
        found = [self.evaluate(one).metrics for one in weights]
        values = np.array([metrics[self.headline] for metrics in found]).clip(0)
        losses = np.array([metrics.get("loss", np.nan) for metrics in found])
        return Outcomes(values, np.empty((len(found), 0)), losses)

    def part_values(self, parts: Array) -> Array:
        """`values`, for weights as `part.take` gives them."""
        return self.values(parts)

    def values_of_sums(self, start: Array, changes: Array) -> Callable[[Array], Array]:
        """A function from rows of coefficients to the values of `start + coefficients @ changes`.

        Both are as `part.take` gives them.
        """
        return lambda coefficients: self.values_of_each(
            coefficients, lambda row: sums(start, changes, row[None])[0], len(start)
        )

    def values_of_each(self, items: Array, model_of: Callable[[Array], Array], size: int) -> Array:
        """The values of many models of that size, each made only when its turn comes."""
        stacks = (np.stack(list(map(model_of, batch))) for batch in self.batches(items, size))
        return np.concatenate(list(map(self.part_values, stacks)))

    def batches(self, items: Array, size: int) -> list[Array]:
        step = max(1, _VALUES_IN_BATCH // size)
        return [items[at : at + step] for at in range(0, len(items), step)]


class FunctionObjective(Objective):
    """An objective from a function of a model's arrays by name, which gives a number."""

    def __init__(self, function: Callable[[dict[str, Array]], float], name: str) -> None:
        self._function, self.name = function, name

    def values(self, weights: Array) -> Array:
        assert self.layout is not None
        return np.array([float(self._function(self.layout.named(one))) for one in weights])


def sums(start: Array, changes: Array, coefficients: Array) -> Array:
    # NumPy's own loop: BLAS would round differently with another number of threads.
    return start + np.einsum("cn,np->cp", coefficients.astype(changes.dtype), changes)
