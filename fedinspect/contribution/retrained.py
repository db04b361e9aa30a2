"""`retrained`: Shapley values over whole retrained federations, and the findings that they allow.

A coalition is worth the headline metric that a federation of just its members reaches, from the
same start and with the same strategy, rounds and batches. The empty one gets the trivial baseline.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import comb
from typing import Protocol

import numpy as np
from scipy.special import ndtri, stdtrit

from fedinspect.arrays import Array
from fedinspect.contribution.game import Game, all_coalitions
from fedinspect.contribution.objective import Outcomes
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.sampled import smallest_budget
from fedinspect.contribution.score import Z_95, Score, Setting
from fedinspect.contribution.shapley import MOST_PLAYERS, shapley_values
from fedinspect.contribution.totals import shares_of
from fedinspect.errors import InputError
from fedinspect.results.record import Estimate
from fedinspect.results.rounds import RoundRecord
from fedinspect.results.run import Finding, ScoreTotals

FEWEST_REPEATS = 2
NO_EFFECT = 0.015
"""A client has no effect if its whole interval lies within this of zero."""
ASSUMED_ROWS = 100
"""Behind a metric that doesn't say how many rows it is of."""
# An interval should cover what a check on as many other rows and seeds finds, with its own error.
_SECOND_SAMPLE = 2
_DRAWS_FOR_VALUES = 40
_DRAWS_FOR_SHARES = 2000


class Federations(Protocol):
    """What can train a run's federation again, with any of its clients."""

    def train(self, wanted: Mapping[int, Array]) -> None:
        """Train those coalitions of each repeat side by side, ahead of `outcomes`."""

    def outcomes(self, coalitions: Array, repeat: int) -> Outcomes:
        """For each coalition, the empty one too. Repeat 0 has the run's own seed."""


@dataclass(frozen=True)
class Standing:
    """What retraining shows of one client."""

    without: Estimate
    gain: Estimate | None
    finding: Finding
    loss_without: float
    """The highest over the repeats."""


@dataclass(frozen=True)
class Retraining:
    """The score, with each client's standing and the 95% interval of its share."""

    totals: ScoreTotals
    standings: list[Standing]
    share_intervals: list[tuple[float, float]] | None
    repeats: int


class Retrained(Score):
    """What a client is worth to the final model. It has no part in the rounds."""

    name, meaning, needs_updates = "retrained", "worth", False
    computed_by = "nobody: only a simulator can retrain"

    def check(self, setting: Setting) -> None:
        if not setting.can_retrain:
            raise InputError(
                "The retrained score needs a simulation, to train the federation again."
            )
        if setting.objective is None or setting.objective.headline is None:
            raise InputError(
                "The retrained score needs a bounded metric, such as accuracy. Name one of the "
                "evaluation's in contribution.headline."
            )

    def values(self, round: Round, products: Values | None) -> None:
        return None

    def total(self, rounds: Sequence[RoundRecord], rows: Array) -> ScoreTotals:
        return self.totals(np.full(len(rows), np.nan))

    def retrain(
        self, federations: Federations, count: int, budget: int, repeats: int, rows: int, seed: int
    ) -> Retraining:
        """With `budget` federations, of which those that leave one client out come first."""
        while repeats > FEWEST_REPEATS and budget < federations_needed(count, repeats, True):
            repeats -= 1
        members = np.eye(count, dtype=bool)
        first = np.vstack([np.ones((1, count), bool), ~members])
        # The empty coalition costs nothing, and those of the first repeat are known.
        coalitions = budget - len(first) * (repeats - 1) + 1
        wanted = dict.fromkeys(reversed(range(repeats)), first)
        if coalitions >= 2**count:
            wanted[0] = all_coalitions(count)
        federations.train(wanted)
        runs = [federations.outcomes(first, repeat) for repeat in range(repeats)]
        withouts = _differences(runs, rows)
        gains: Sequence[Estimate | None] = [None] * count
        totals, intervals = self.totals(np.full(count, np.nan)), None
        totals.notes = [
            "without values, since the budget covers only the federations that findings need"
        ]
        if coalitions >= min(2**count, smallest_budget(count)) and count <= MOST_PLAYERS:
            noise = float(np.var([run.values for run in runs], axis=0, ddof=1).mean())
            totals, intervals = self._shapley(federations, count, coalitions, noise, rows, seed)
            alone = federations.outcomes(np.vstack([first[:1], members]), 0)
            pooled = 2 * noise, len(first) * (repeats - 1)
            gains = [_negated(change) for change in _differences([alone], rows, pooled)]
        totals.evaluations += len(first) * (repeats - (intervals is not None))
        worst = np.max([run.losses[1:] for run in runs], axis=0).tolist()
        standings = [
            Standing(without, gain, _finding(without), loss)
            for without, gain, loss in zip(withouts, gains, worst, strict=True)
        ]
        return Retraining(totals, standings, intervals, repeats)

    def _shapley(
        self, federations: Federations, count: int, budget: int, noise: float, rows: int, seed: int
    ) -> tuple[ScoreTotals, list[tuple[float, float]]]:
        """`noise` is the variance that the seed gives one federation's value."""

        def of(draw: int | None) -> Values:
            def evaluate(coalitions: Array) -> Array:
                found = federations.outcomes(coalitions, 0)
                return found.values if draw is None else found.resampled[:, draw]

            return shapley_values(Game(count, evaluate), budget=budget, random_state=seed)

        found = of(None)
        # Each coalition's own noise enters a value with the square of its weight.
        spread = 2 * sum(1 / comb(count - 1, size) for size in range(count)) / count**2
        variances = np.full(count, noise * spread)
        if federations.outcomes(np.ones((1, count), bool), 0).resampled.size:
            variances += np.var([of(draw).values for draw in range(_DRAWS_FOR_VALUES)], 0, ddof=1)
        else:
            variances += spread / (4 * rows)
        variances += 0 if found.variances is None else found.variances
        draws = np.random.default_rng(seed).normal(
            found.values, variances**0.5, (_DRAWS_FOR_SHARES, count)
        )
        ends = np.vstack(
            [np.quantile(shares_of(draws), [0.025, 0.975], axis=0), shares_of(found.values)]
        )
        totals = self.totals(
            found.values,
            Z_95 * variances**0.5,
            estimated=found.variances is not None,
            evaluations=found.evaluations - 1,
        )
        return totals, list(zip(ends.min(axis=0).tolist(), ends.max(axis=0).tolist(), strict=True))


def federations_needed(count: int, repeats: int, for_values: bool) -> int:
    """For each client's `without`, or for Shapley values too."""
    shapley = min(2**count, smallest_budget(count)) - 1 if for_values else count + 1
    return (count + 1) * (repeats - 1) + max(shapley, count + 1)


def _differences(
    runs: Sequence[Outcomes], rows: int, pooled: tuple[float, int] | None = None
) -> list[Estimate]:
    """Each later federation's metric less the first's, as a check with another seed would find it.

    For one run, `pooled` has the variance between seeds and its degrees of freedom.
    """
    changes = np.array([run.values[1:] - run.values[0] for run in runs])
    count, mean = len(runs), changes.mean(axis=0)
    by_seed, degrees = pooled or (changes.var(axis=0, ddof=1), count - 1)
    if runs[0].resampled.size:
        draws = np.mean([run.resampled[1:] - run.resampled[0] for run in runs], axis=0)
        # Models that agree on every row here may yet differ on one that wasn't drawn.
        by_rows = draws.var(axis=1, ddof=1) + 1 / rows**2
    else:  # as if the two models were measured on different rows
        values = np.mean([run.values for run in runs], axis=0).clip(1 / rows, 1 - 1 / rows)
        by_rows = (values[1:] * (1 - values[1:]) + values[0] * (1 - values[0])) / rows
    by_rows, by_seed = _SECOND_SAMPLE * by_rows, _SECOND_SAMPLE * by_seed / count
    # Welch and Satterthwaite: few repeats leave their variance uncertain.
    freedom = degrees * ((by_rows + by_seed) / np.maximum(by_seed, 1e-12)) ** 2
    margins = np.maximum(stdtrit(freedom, 0.975), ndtri(0.975)) * np.sqrt(by_rows + by_seed)
    return [
        Estimate(value=value, interval=(max(value - margin, -1), min(value + margin, 1)))
        for value, margin in zip(mean.tolist(), margins.tolist(), strict=True)
    ]


def _negated(change: Estimate) -> Estimate:
    assert change.value is not None
    assert change.interval is not None
    return Estimate(value=-change.value, interval=(-change.interval[1], -change.interval[0]))


def _finding(without: Estimate) -> Finding:
    assert without.interval is not None
    low, high = without.interval
    if low > 0 or high < 0:
        return "harmed" if low > 0 else "helped"
    return "no effect" if max(-low, high) <= NO_EFFECT else "unclear"
