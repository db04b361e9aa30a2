"""Scores from what clients report: I1I, L1O and EEE (Pejó and Jaramillo Velez), FP and EE."""

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.score import Score

# Below this share of the scores' total size, their sum is too near zero to rescale.
_SMALLEST_SUM = 0.01


class _OfItself(Score):
    computed_by, real = "each client, about itself", True


class _OfTheOthers(Score):
    computed_by, real, meaning, needs_objective = "the other clients", True, "comparison", False


class IncludeOneIn(_OfItself):
    """I1I: what a client's update alone adds to the round's first model."""

    name, reports = "i1i", ("shared.alone",)

    def values(self, round: Round, products: Values | None) -> Values:
        return Values(round.reported("shared.alone") - round.before, evaluations=len(round.shares))


class LeaveOneOut(_OfItself):
    """L1O: what the round's new model loses without a client's update."""

    name, reports = "l1o", ("shared.without",)

    def values(self, round: Round, products: Values | None) -> Values:
        return Values(round.after - round.reported("shared.without"), evaluations=len(round.shares))


class FairPrivate(_OfItself):
    """FP: the mean of I1I and L1O, rescaled to the round's gain."""

    name, reports = "fp", ("shared.alone", "shared.without")

    def values(self, round: Round, products: Values | None) -> Values:
        gain = round.after - round.before
        means = (round.reported("shared.alone") - round.reported("shared.without") + gain) / 2
        total, cost = means.sum(), 2 * len(means)
        if abs(total) > _SMALLEST_SUM * np.abs(means).sum() and total * gain >= 0:
            return Values(means * gain / total, evaluations=cost)
        note = (
            "undefined in a round whose reports are missing, sum to about zero or oppose the gain"
        )
        return Values(np.full(len(means), np.nan), evaluations=cost, note=note)


class EvaluateEveryoneElse(_OfTheOthers):
    """EEE: the sum of what each other client says that all but itself add, on its own rows."""

    name, reports = "eee", ("own.after", "own.alone")

    def values(self, round: Round, products: Values | None) -> Values:
        said = round.reported("own.after") - round.reported("own.alone")
        return Values(_sum_of_others(said), evaluations=2 * len(said))


class EverybodyElse(_OfTheOthers):
    """EE: EEE, with what the others add to the first model too, as a mean."""

    name, reports = "ee", ("own.before", "own.after", "own.alone", "own.without")

    def values(self, round: Round, products: Values | None) -> Values:
        said = round.reported("own.after") - round.reported("own.alone")
        said += round.reported("own.without") - round.reported("own.before")
        scale = 2 * max(len(said) - 1, 1) ** 2
        return Values(_sum_of_others(said) / scale, evaluations=4 * len(said))


def _sum_of_others(said: Array) -> Array:
    """Unknown for a silent client: its sum would have one term more than everyone else's."""
    return np.nansum(said) - said
