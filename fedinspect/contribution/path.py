"""`path`: each update's product with the mean gradient along the round's step (Aumann-Shapley)."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.polynomial import legendre

from fedinspect.arrays import Array
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.score import Score, Setting
from fedinspect.errors import InputError

GAUSS = legendre.leggauss(3)[0]
_KRONROD = np.array([0.9604912687080203, 0.4342437493468026])
_PATTERSON = np.array(
    [0.993831963212755, 0.888459232872257, 0.6211029467372264, 0.2233866864289669]
)
# Each rule reuses the gradients of the one before it.
_SEVEN = np.concatenate([GAUSS, -_KRONROD, _KRONROD])
_RULES = (GAUSS, _SEVEN, np.concatenate([_SEVEN, -_PATTERSON, _PATTERSON]))
# Tuned on Small BERT: where seven nodes leave a gap, Shapley is further off than that anyway.
_TOLERANCES = (0.01, 0.1, np.inf)
_NEGLIGIBLE_GAIN = 0.01


class Path(Score):
    """Credit for a round's step that a server can have by masked projection."""

    name, computed_by, real = "path", "the server, by masked projection", True
    most_directions, needs_updates = 1, False

    def check(self, setting: Setting) -> None:
        super().check(setting)
        if setting.objective is not None and not setting.objective.differentiable:
            raise InputError(
                'The path score needs a gradient: contribution.eval must be "loss", and a Flower '
                "app must name a contribution.objective."
            )

    def directions(self, round: Round) -> Sequence[Array]:
        """The mean gradient, with nodes added until the scores would sum to the gain."""
        (end, after), start = round.mean_step, round.start
        known: dict[float, Array] = {}
        for nodes, tolerance in zip(_RULES, _TOLERANCES, strict=True):
            new = [node for node in nodes if node not in known]
            known.update(zip(new, round.objective.gradients(points(new, start, end)), strict=True))
            mean, gain = quadrature(nodes, (known[node] for node in nodes)), after - round.before
            gap = np.einsum("i,i", mean, end - start, dtype=np.float64) - gain
            if abs(gap) <= tolerance * max(abs(gain), _NEGLIGIBLE_GAIN):
                break
        self._passes = len(known)
        return [mean]

    def values(self, round: Round, products: Values | None) -> Values:
        assert products is not None
        (values,) = products.values
        gap = values.sum() - (round.after - round.before)
        gap = None if np.isnan(gap) else gap
        return Values(values, None, self._passes, gap, products.unverified, products.note)


def points(nodes: Iterable[float], before: Array, after: Array) -> list[Array]:
    """The models at a rule's nodes, which run from -1 at `before` to 1 at `after`."""
    return [before + float(node + 1) / 2 * (after - before) for node in nodes]


def quadrature(nodes: Array, gradients: Iterable[Array]) -> Array:
    """The gradients' mean, by the weights that are exact for every polynomial through the nodes."""
    weights = np.linalg.solve(legendre.legvander(nodes, len(nodes) - 1).T, np.eye(len(nodes))[0])
    total: Array = sum(float(w) * gradient for w, gradient in zip(weights, gradients, strict=True))  # type: ignore[assignment]
    return total
