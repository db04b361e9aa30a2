"""Budgets for Gaussian noise, by `dp-accounting`.

A release with sensitivity `s` and noise of deviation `d` costs `(s / d)**2`. Costs add up exactly,
even if each is chosen in view of earlier releases (Gaussian differential privacy), so each client
has one number for all that it has spent. Who takes part is no secret from a server or in a report,
so sampling saves a client the rounds that it sits out and nothing more.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

DELTA = 1e-5
_MARGIN = 1 - 1e-6  # for the tolerance of the searches in both directions


def epsilon_of(cost: float, delta: float) -> float:
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(cost**-0.5, delta)) if cost else 0.0


@lru_cache(maxsize=64)
def cost_of(epsilon: float, delta: float) -> float:
    from dp_accounting import get_sigma_gaussian

    if not (0 < epsilon < math.inf and 0 < delta < 1):
        raise ValueError(f"epsilon must be above 0 and delta within 0 to 1, not {epsilon}, {delta}")
    return _MARGIN / float(get_sigma_gaussian(epsilon, delta)) ** 2


@dataclass(frozen=True)
class Budget:
    """What each client may spend in a run of so many rounds."""

    total: float
    rounds: int

    def allowance(self, spent: float, number: int, fraction: float, rarely: float) -> float:
        """A client's in that round: what is left, shared with the rounds that it may yet be in.

        `fraction` is its chance of being drawn. It is drawn more often than planned only `rarely`,
        and then gets less each time, so it never overspends.
        """
        if number > self.rounds:
            return 0.0
        return max(self.total - spent, 0) / (1 + _draws(self.rounds - number, fraction, rarely))


@lru_cache(maxsize=64)
def _draws(rounds: int, fraction: float, rarely: float) -> int:
    if fraction >= 1 or not rounds:
        return rounds
    from scipy.stats import binom

    return max(1, int(binom.isf(rarely, rounds, fraction)))
