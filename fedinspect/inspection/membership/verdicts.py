"""From scores to p-values, verdicts and the share of members. Pure functions of arrays."""

import numpy as np
from scipy.special import ndtr, ndtri

from fedinspect.arrays import Array

# `non-member` must be ten times as common among non-members as among members, at a 5% rate.
_FEWEST_NON_MEMBERS_CLEARED = 0.5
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
        from scipy.stats import false_discovery_control

        p = false_discovery_control(p)
    return p <= rate * (1 + 1e-12)


def clearing_level(members_p: Array, rate: float) -> float:
    """The p-value that at most `rate` of the shadows' members exceed; inf if that says little."""
    allowed = int(rate * (len(members_p) + 1))
    if allowed < 1:
        return np.inf
    level = float(np.sort(members_p)[-allowed])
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
