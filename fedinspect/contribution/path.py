"""`path`: each update's product with the mean gradient along the round's step (Aumann-Shapley)."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre

from fedinspect.arrays import Array
from fedinspect.contribution.round import About, Round, Values

_GAUSS = legendre.leggauss(3)[0]
_KRONROD = np.array([0.9604912687080203, 0.4342437493468026])
_PATTERSON = np.array(
    [0.993831963212755, 0.888459232872257, 0.6211029467372264, 0.2233866864289669]
)
# Each rule reuses the gradients of the one before it.
_SEVEN = np.concatenate([_GAUSS, -_KRONROD, _KRONROD])
_RULES = (_GAUSS, _SEVEN, np.concatenate([_SEVEN, -_PATTERSON, _PATTERSON]))
# Where seven nodes leave a gap, the scores differ from Shapley's by more than that anyway.
_TOLERANCES = (0.01, 0.1, np.inf)
_NEGLIGIBLE_GAIN = 0.01


class Direction(NamedTuple):
    gradient: Array
    passes: int


def mean_gradient(gradient: Callable[[Array], Array], before: Array, after: Array) -> Array:
    """By three-point Gauss-Legendre quadrature."""
    return _combine(_GAUSS, map(gradient, _points(_GAUSS, before, after)))


def path_direction(
    gradients: Callable[[list[Array]], Iterable[Array]], before: Array, after: Array, gain: float
) -> Direction:
    """The mean gradient, with nodes added until the scores would sum to `gain`."""
    known: dict[float, Array] = {}
    for nodes, tolerance in zip(_RULES, _TOLERANCES, strict=True):
        new = [node for node in nodes if node not in known]
        known.update(zip(new, gradients(_points(new, before, after)), strict=True))
        mean = _combine(nodes, (known[node] for node in nodes))
        gap = np.einsum("i,i", mean, after - before, dtype=np.float64) - gain
        if abs(gap) <= tolerance * max(abs(gain), _NEGLIGIBLE_GAIN):
            break
    return Direction(mean, len(known))


@About("the server, by masked projection", real=True, projection="path", needs_updates=False)
def path(round: Round) -> Values:
    return round.projected("path")


def _points(nodes: Iterable[float], before: Array, after: Array) -> list[Array]:
    return [before + float(node + 1) / 2 * (after - before) for node in nodes]


def _combine(nodes: Array, gradients: Iterable[Array]) -> Array:
    # The weights that integrate every polynomial through the nodes exactly.
    weights = np.linalg.solve(legendre.legvander(nodes, len(nodes) - 1).T, np.eye(len(nodes))[0])
    total: Array = sum(float(w) * gradient for w, gradient in zip(weights, gradients, strict=True))  # type: ignore[assignment]
    return total
