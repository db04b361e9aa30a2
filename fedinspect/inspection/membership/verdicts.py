"""From scores to p-values, verdicts and the share of members. Pure functions of arrays."""

from typing import Any, get_args

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import betabinom, false_discovery_control

from fedinspect.arrays import Array
from fedinspect.results.inspection import Verdict

_FEWEST_NON_MEMBERS_CLEARED = 0.3
_CLEARING_BINS = np.array([0, 0.002, 0.02, 0.06, 0.15, 0.3, 0.6, 1])
_MEMBERS_SPREAD, _STRONGEST_SHIFT = 1.3, 4.0  # as on IMDb, in deviations of a non-member's score
_AS_GOOD_A_FIT, _SHOWN_BEYOND_CHANCE = 1.35, 10  # log likelihoods; the first is one-sided 95%
_BEYOND_CHANCE = 0.001
_DRAWS = 2000
_SHARE_BINS = np.array([0, 0.05, 0.15, 0.3, 1])


def p_values(scores: Array, calibration: Array) -> Array:
    """Conformal: a score's rank among known non-members'. A tie counts against membership."""
    at_least = len(calibration) - np.searchsorted(np.sort(calibration), scores, "left")
    return (1 + at_least) / (len(calibration) + 1)


def _standardised(scores: Array, calibration: Array) -> Array:
    """Centred and scaled by the calibration's median and quartiles."""
    low, middle, high = np.quantile(calibration, [0.25, 0.5, 0.75])
    scale = (high - low) / 1.349 or calibration.std() or 1.0
    return (scores - middle) / scale


def normal_scores(scores: Array, calibration: Array) -> Array:
    """In the same order, on a scale where non-members are standard normal for any bag size."""
    scores, calibration = (_standardised(values, calibration) for values in (scores, calibration))
    knots, counts = np.unique(calibration, return_counts=True)
    levels = ndtri((np.cumsum(counts) - (counts - 1) / 2) / (len(calibration) + 1))
    if (
        len(knots) > 4
    ):  # the calibration's own extremes lie in the tails too, as a candidate's would
        knots, levels = knots[1:-1], levels[1:-1]
    beyond = scores - np.clip(scores, knots[0], knots[-1])
    return np.interp(scores, knots, levels) + np.sign(beyond) * np.log1p(np.abs(beyond))


def called_members(p: Array, rate: float, false_discoveries: bool) -> Array:
    """At a rate for each origin, or over the list by Benjamini and Hochberg's rule."""
    if false_discoveries:
        p = false_discovery_control(p)
    return p <= rate * (1 + 1e-12)


def counted(verdicts: Array) -> dict[str, int]:
    return {kind: int((verdicts == kind).sum()) for kind in get_args(Verdict)}


def any_false_accusation(candidates: int, calibration: int, rate: float) -> float:
    """The chance that some of so many non-members are called members."""
    count = _false_calls(candidates, calibration, rate)
    return float(count.sf(0)) if count else 0.0


def beyond_chance(p: Array, calibration: int, level: float) -> bool:
    """Whether more p-values are at or below `level` than non-members would give."""
    count = _false_calls(len(p), calibration, level)
    return bool(count and count.sf((p <= level).sum() - 1) < _BEYOND_CHANCE)


def _false_calls(among: int, calibration: int, level: float) -> Any:
    """The distribution of how many non-members reach `level`; None if it is out of reach."""
    rank = int(level * (calibration + 1) + 1e-9)
    return betabinom(among, rank, calibration + 1 - rank) if rank else None


def clearing_level(p: Array, calibration: int, rate: float, least: float = 0) -> float:
    """The p-value that about `rate` of the members exceed, as far as the target itself shows.

    Members' scores are taken to be normal, and their mean as low as these p-values allow. If no
    candidates stand out it may be zero, and then nothing can be cleared: the level is inf.
    """
    ranks = np.unique(np.ceil(_CLEARING_BINS * (calibration + 1)))
    edges = ranks / (calibration + 1)
    counts = np.diff(np.searchsorted(np.sort(p), edges * (1 + 1e-9), "right"))
    shifts, shares = np.linspace(0, _STRONGEST_SHIFT, 41), np.linspace(0, 1, 51)[:, None, None]
    members = np.diff(ndtr((ndtri(edges) + shifts[:, None]) / _MEMBERS_SPREAD))
    fits = (np.log(shares * members + (1 - shares) * np.diff(edges) + 1e-12) @ counts).max(axis=0)
    if fits.max() - np.log(np.diff(edges)) @ counts < _SHOWN_BEYOND_CHANCE:
        return np.inf
    shift = shifts[fits >= fits.max() - _AS_GOOD_A_FIT][0]
    level = max(least, float(ndtr(-shift - _MEMBERS_SPREAD * ndtri(rate))))
    return max(level, rate) if level <= 1 - _FEWEST_NON_MEMBERS_CLEARED else np.inf


def member_share(
    p: Array, calibration: int, members_p: Array, random: np.random.Generator
) -> tuple[float, tuple[float, float]]:
    """Storey's estimate, allowing for members with large p-values, and its 95% interval.

    The shadows tell how many members have a p-value above the cut. The target may have fewer, so
    the interval's low end allows for none, and its high end for up to three times as many.
    """
    cut = _SHARE_BINS[-2]
    seen, hidden = (
        np.count_nonzero(p > cut),
        (np.count_nonzero(members_p > cut) + 0.5) / (len(members_p) + 1),
    )

    def share(candidates: Array, non_members: Array, members: Array) -> Array:
        return np.clip((non_members - candidates) / np.maximum(non_members - members, 1e-3), 0, 1)

    above = (
        random.beta(seen + 0.5, len(p) - seen + 0.5, _DRAWS),
        random.beta((1 - cut) * calibration + 0.5, cut * calibration + 0.5, _DRAWS),
    )
    value = float(share(np.array(seen / len(p)), np.array(1 - cut), _hidden_on_target(p, hidden)))
    low = np.quantile(share(*above, np.zeros(_DRAWS)), 0.025)
    high = np.quantile(share(*above, random.uniform(0, min(3 * hidden, 1 - cut), _DRAWS)), 0.975)
    return value, (min(float(low), value), max(float(high), value))


def _hidden_on_target(p: Array, on_shadows: float) -> Array:
    """The share of members in the last bin: the shadows', or less if the p-values show it.

    Members' scores are taken to be non-members' plus a shift, and the likeliest shift is found.
    """
    edges = ndtri(_SHARE_BINS)
    shifts = max(0, -ndtri(on_shadows) - edges[-2]) + np.linspace(0, 3, 61)
    members = np.diff(ndtr(edges + shifts[:, None]))
    shares = np.linspace(0, 0.99, 100)[:, None, None]
    counts = np.diff(np.searchsorted(np.sort(p), _SHARE_BINS, "right"))
    fits = np.log(shares * members + (1 - shares) * np.diff(_SHARE_BINS)) @ counts
    return members[fits.max(axis=0).argmax(), -1]
