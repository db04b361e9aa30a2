"""Scores from what clients report: I1I, L1O and EEE, and the follow-up paper's FP and EE."""

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.round import About, Round, Values

_SELF = "each client, about itself"
_OTHERS = "the other clients"
# Below this share of the scores' total size, their sum is too near zero to rescale.
_SMALLEST_SUM = 0.01


def report_models(
    before: Array, after: Array, change: Array, share: float, renormalise: bool
) -> dict[str, Array]:
    """The models that a client can build from `M0`, `M` and its own `change` to the weights."""
    alone, without = before + share * change, after - share * change
    if renormalise:
        alone = before + change
        without = before + (without - before) / (1 - share) if share < 1 else before
    return {"before": before, "after": after, "alone": alone, "without": without}


@About(_SELF, real=True, reports=("shared.alone",))
def i1i(round: Round) -> Values:
    return Values(round.reported("shared.alone") - round.before, evaluations=len(round.shares))


@About(_SELF, real=True, reports=("shared.without",))
def l1o(round: Round) -> Values:
    return Values(round.after - round.reported("shared.without"), evaluations=len(round.shares))


@About(_OTHERS, real=True, reports=("own.after", "own.alone"))
def eee(round: Round) -> Values:
    said = round.reported("own.after") - round.reported("own.alone")
    return Values(_sum_of_others(said), evaluations=2 * len(said))


@About(_SELF, real=True, reports=("shared.alone", "shared.without"))
def fp(round: Round) -> Values:
    means, gain = (i1i(round).values + l1o(round).values) / 2, round.after - round.before
    total, cost = means.sum(), 2 * len(means)
    if not (abs(total) > _SMALLEST_SUM * np.abs(means).sum() and total * gain >= 0):
        note = (
            "undefined in a round whose reports are missing, sum to about zero or oppose the gain"
        )
        return Values(np.full(len(means), np.nan), evaluations=cost, note=note)
    return Values(means * gain / total, evaluations=cost)


@About(_OTHERS, real=True, reports=("own.before", "own.after", "own.alone", "own.without"))
def ee(round: Round) -> Values:
    said = round.reported("own.after") - round.reported("own.alone")
    said += round.reported("own.without") - round.reported("own.before")
    return Values(
        _sum_of_others(said) / (2 * max(len(said) - 1, 1) ** 2), evaluations=4 * len(said)
    )


def _sum_of_others(said: Array) -> Array:
    """Unknown for a silent client: its sum would have one term more than everyone else's."""
    others: Array = np.nansum(said) - said
    return others
