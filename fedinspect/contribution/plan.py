"""Which scores a run computes, settled before any training, and their values in a round."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.path import Path
from fedinspect.contribution.reports import IncludeOneIn, LeaveOneOut
from fedinspect.contribution.retrained import Retrained
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.score import FunctionScore, Score, Setting
from fedinspect.contribution.shapley import Shapley
from fedinspect.contribution.worth import Worth
from fedinspect.errors import InputError
from fedinspect.results.rounds import RoundScore, with_none

DEFAULTS = (Retrained, Worth, Shapley, Path, IncludeOneIn, LeaveOneOut)
# About a minute and a half of a round on two cores, counted in multiplications so that the
# result doesn't depend on the machine.
_MULTIPLICATIONS_A_ROUND = 7e12
_MOST_COALITIONS = 2**14
_COST_OF_A_REPLAYED_REPLY = 1e8
_COALITIONS_AT_UNKNOWN_COST = 64


@dataclass(frozen=True)
class Plan:
    """A run's scores by name, with a note on each default that it can't have."""

    scores: dict[str, Score]
    budget: int
    notes: list[str]

    @property
    def reports(self) -> list[str]:
        return sorted({name for score in self.scores.values() for name in score.reports})

    def directions(self, number: int, seed: int) -> tuple[int, int]:
        """How many a round will have, and how many of those are by class."""
        counts = [(s.direction_count(number, seed), s.by_class) for s in self.scores.values()]
        return sum(count for count, _ in counts), sum(count for count, own in counts if own)


def load_scores(references: Sequence[Any]) -> dict[str, Score]:
    """Scores by name, each with state of its own."""
    scores: dict[str, Score] = {}
    for name, found in plugins.load_each("scores", references).items():
        if not isinstance(found, Score) and not callable(found):
            raise InputError(f"The score {name!r} must be a Score, or a function of a round.")
        score = copy.copy(found) if isinstance(found, Score) else FunctionScore(found)
        score.name = vars(type(score)).get("name") or name
        if score.name in scores and type(scores[score.name]) is not type(score):
            raise InputError(f"Two of the scores are named {score.name!r}. Rename one.")
        scores[score.name] = score
    return scores


def make_plan(references: Sequence[Any] | None, needed: Sequence[Any], setting: Setting) -> Plan:
    """A default that can't be had is left out with a note. Any other is refused."""
    wanted = load_scores(DEFAULTS if references is None else references)
    required = load_scores(needed)
    scores, notes = wanted | required, []
    # Directions that need no consent come first, since the others take what room is left.
    for name, score in sorted(scores.items(), key=lambda item: item[1].by_class):
        try:
            score.check(setting)
        except InputError as error:
            if references is not None or name in required:
                raise
            why = str(error).replace(f"The {name} score", "It")
            notes.append(f"The {name} score was left out. {why}")
            del scores[name]
        else:
            setting = replace(setting, directions=setting.directions - score.most_directions)
    return Plan(scores, setting.budget, notes)


def default_budget(objective: Objective | None, clients: int, size: int, averages: bool) -> int:
    """The coalitions that a round can afford."""
    if objective is None or objective.cost is None:
        return max(_COALITIONS_AT_UNKNOWN_COST, 4 * clients + 2)
    reached = len(objective.part.take(np.empty(size, np.float32)))
    each = reached if averages else _COST_OF_A_REPLAYED_REPLY + 100 * size
    return min(_MOST_COALITIONS, int(_MULTIPLICATIONS_A_ROUND / (objective.cost + clients * each)))


def score_round(
    plan: Plan,
    round: Round,
    run_seed: int,
    project: Callable[[Array], Values],
    allowed: float,
    refusal: str,
) -> dict[str, RoundScore]:
    """Each score's values. Clients answer one request for projections, so all scores share it.

    They have `allowed` so many directions, and `refusal` says why they allow no more.
    """
    seconds = dict.fromkeys(plan.scores, 0.0)
    directions: dict[str, Sequence[Array]] = {}
    found: dict[str, Any] = {}
    for name, score in sorted(plan.scores.items(), key=lambda item: item[1].by_class):
        began, count = time.perf_counter(), score.direction_count(round.number, run_seed)
        if count > allowed:
            found[name] = Values(np.full(len(round.shares), np.nan), note=refusal)
        elif count and (own := score.directions(round)):
            directions[name], allowed = own, allowed - count
        seconds[name] += time.perf_counter() - began
    products = {}
    if directions:
        began = time.perf_counter()
        whole, at = project(np.stack([one for own in directions.values() for one in own])), 0
        for name, own in directions.items():
            products[name] = replace(whole, values=whole.values[at : (at := at + len(own))])
            seconds[name] += (time.perf_counter() - began) * len(own) / len(whole.values)
    directions.clear()
    # Those that evaluate coalitions come last, and reuse what the reports found.
    for name, score in sorted(plan.scores.items(), key=lambda item: not item[1].real):
        began = time.perf_counter()
        found[name] = found.get(name) or score.values(round, products.get(name))
        seconds[name] += time.perf_counter() - began
    count = len(round.shares)
    return {n: _stored(n, v, count, seconds[n]) for n, v in found.items() if v is not None}


def _stored(name: str, found: Values | Array, count: int, seconds: float) -> RoundScore:
    found = found if isinstance(found, Values) else Values(np.asarray(found, float))
    if np.shape(found.values) != (count,) or np.isinf(found.values).any():
        raise InputError(
            f"The score {name!r} must give one finite number for each of {count} clients."
        )
    return RoundScore(
        values=with_none(found.values),
        variances=None if found.variances is None else np.nan_to_num(found.variances).tolist(),
        unverified=[] if found.unverified is None else np.flatnonzero(found.unverified).tolist(),
        evaluations=found.evaluations,
        gap=found.gap,
        note=found.note,
        seconds=seconds,
        details={key: with_none(values.ravel()) for key, values in found.details.items()},
    )
