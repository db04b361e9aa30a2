"""`peer`: `path` with the gradient from other clients' rows, so that nobody scores itself.

It measures agreement with the other half of the clients, so it counts against any whose data is
unlike the rest, however useful. It is therefore a score for comparison, not to act on.
"""

from collections.abc import Sequence

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.path import GAUSS, points, quadrature
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.score import Score, Setting
from fedinspect.errors import InputError

FOLDS = 2
SMALLEST_FOLD = 3
"""With two, each would learn the other's gradient from their sum."""
_FEWEST_CLIENTS = FOLDS * SMALLEST_FOLD
# Tuned on noisy digits: log loss (0) is swayed by wrong labels, and 1 sees less of noisy features.
_POWER = 0.5


class Peer(Score):
    """Each update's product with the mean gradient of the half of the clients that it is not in."""

    name, computed_by, real = "peer", "the server, by masked projection", True
    meaning, most_directions, needs_objective = "comparison", FOLDS, False
    needs_updates, reads_own_rows = False, True

    def check(self, setting: Setting) -> None:
        super().check(setting)
        if setting.objective is not None and not setting.objective.differentiable:
            raise InputError(
                'The peer score needs a gradient, so contribution.eval must be "loss".'
            )
        if setting.clients < _FEWEST_CLIENTS:
            raise InputError(
                f"The peer score needs {_FEWEST_CLIENTS} clients a round, so that each half's "
                f"gradient hides its members, and there are {setting.clients}."
            )

    def directions(self, round: Round) -> Sequence[Array]:
        if np.bincount(_folds(round), minlength=FOLDS).min() < SMALLEST_FOLD:
            return []
        found = [round.participants.mean_gradient(_folds(round) == fold) for fold in range(FOLDS)]
        known = [gradient for gradient in found if gradient is not None]
        return known if len(known) == FOLDS else []

    def values(self, round: Round, products: Values | None) -> Values:
        count = len(round.shares)
        if products is None:
            note = "missing in a round that had too few clients left to hide their gradients"
            return Values(np.full(count, np.nan), note=note)
        values = products.values[1 - _folds(round), np.arange(count)]
        return Values(values, None, len(GAUSS) * count, None, products.unverified, products.note)


def own_gradient(objective: Objective, before: Array, after: Array) -> Array:
    """A client's part: its mean gradient along the step, of the root of its labels' probability."""
    return quadrature(
        GAUSS, (objective.gradient(at, _POWER) for at in points(GAUSS, before, after))
    )


def _folds(round: Round) -> Array:
    """The same all run long: comparing the sums of changing halves would single clients out."""
    return round.clients % FOLDS
