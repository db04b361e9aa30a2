"""Intervals for a measure of the members, when some verdicts are wrong."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri
from scipy.stats import ks_2samp

from fedinspect.arrays import Array
from fedinspect.results.inspection import Distribution, KsTest
from fedinspect.results.record import Estimate

Measure = Callable[[Array], Array]
"""From weights by (draw, origin) to a value for each draw, NaN where it is undefined."""

FALSE_FINDINGS = 0.01
# A few sequels carry much of a sum over pairs, and the bootstrap misses those that a sample lacks.
# Set on development draws of IMDb, where the plain margin gave twice the stated rate.
_HEAVY_TAILS = 1.2
_TINY = 1e-12
_DRAWS = 300
_FEWEST_ORIGINS = 3
# The training rows are a second sample of the same origins, with its own sampling error.
_SECOND_SAMPLE = np.sqrt(2)


@dataclass(frozen=True)
class Bootstrap:
    """A measure's value, with the draws of a bootstrap over origins."""

    value: float
    plain: Array
    corrected: Array
    with_missed: float = np.nan
    """The value over every origin that may be a member."""

    @classmethod
    def of(
        cls, measure: Measure, found: Array, false_rate: Array | float, random: np.random.Generator
    ) -> Bootstrap:
        """`false_rate` is the chance that a non-member was found, or draws of that chance."""
        weights = random.exponential(size=(_DRAWS, len(found)))
        value = float(measure(found[None].astype(float))[0]) if found.any() else np.nan
        if found.sum() < _FEWEST_ORIGINS:
            return cls(value, np.full(1, np.nan), np.full(1, np.nan))
        # Under these weights a non-member counts for nothing on average, so false calls don't
        # pull the measure towards the non-members'.
        rates = np.resize(false_rate, _DRAWS)[:, None]
        plain = measure(weights * found)
        return cls(value, plain, measure(weights * (found - rates)) if rates.any() else plain)

    def estimate(
        self, truth: float | None = None, bounds: tuple[float, float] = (-1, 1)
    ) -> Estimate:
        interval = None
        if np.isfinite(self.plain).any() and np.isfinite(self.corrected).any():
            ends = [self.value]
            for draws, centre in (
                (self.plain, self.value),
                (self.plain, self.with_missed),
                (self.corrected, np.nanmedian(self.corrected)),
            ):
                low, middle, high = np.nanquantile(draws, [0.025, 0.5, 0.975])
                ends += [centre + _SECOND_SAMPLE * (end - middle) for end in (low, high)]
            interval = (max(bounds[0], np.nanmin(ends)), min(bounds[1], np.nanmax(ends)))
        return Estimate(value=known(self.value), interval=interval, truth=known(truth))

    def logarithm(self) -> Bootstrap:
        """Of a positive measure whose spread grows with its size."""
        value, plain = (np.log(np.maximum(one, _TINY)) for one in (self.value, self.plain))
        return Bootstrap(float(value), plain, plain)

    def side_of(self, reference: Bootstrap, rate: float = FALSE_FINDINGS) -> int | None:
        """+1 or -1 if it is above or below the reference, at that rate of error, and else 0."""
        if not (np.isfinite(self.plain).any() and np.isfinite(reference.plain).any()):
            return None
        spread = np.hypot(np.nanstd(self.plain), np.nanstd(reference.plain))
        margin = ndtri(1 - rate / 2) * _HEAVY_TAILS * spread
        difference = self.value - reference.value
        return int(np.sign(difference)) if abs(difference) > margin else 0


def known(value: float | None) -> float | None:
    return float(value) if value is not None and np.isfinite(value) else None


def distribution(
    by_origin: Callable[[Array], Array],
    found: Array,
    members: Array | None,
    truth: Array | None,
    random: np.random.Generator,
) -> Distribution:
    """`by_origin` gives the measure of each origin in a chosen set."""

    def defined(values: Array) -> Array:
        return values[np.isfinite(values)]

    def test(chosen: Array | None) -> KsTest | None:
        if chosen is None or truth is None:
            return None
        samples = defined(by_origin(chosen)), defined(truth)
        if not all(map(len, samples)):
            return None
        outcome = ks_2samp(*samples, method="asymp" if max(map(len, samples)) > 1000 else "auto")
        return KsTest(statistic=outcome.statistic, p_value=outcome.pvalue)

    return Distribution(
        found=defined(by_origin(found)).tolist(),
        truth=None if truth is None else defined(truth).tolist(),
        ks=test(found),
        ks_perfect_verdicts=test(members),
        ks_random_guess=test(random.random(len(found)) < 0.5),
    )
