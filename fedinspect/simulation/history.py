"""What each round leaves behind, and the scores of a whole run from that."""

from collections.abc import Sequence

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.comparison import judge, rank_correlation, relative_error
from fedinspect.contribution.round import Values, about
from fedinspect.errors import InputError
from fedinspect.result import Record, RoundSummary, Score
from fedinspect.simulation.score_plan import ScorePlan

_Z_95 = 1.96
_BEST_FIRST = ("shapley", "path", "peer", "l1o", "i1i")


class RoundScore(Record):
    values: list[float | None]
    variances: list[float] | None
    unverified: list[int]
    evaluations: int
    gap: float | None
    note: str | None
    seconds: float

    @classmethod
    def of(cls, name: str, found: Values | Array, count: int, seconds: float) -> "RoundScore":
        found = found if isinstance(found, Values) else Values(np.asarray(found, float))
        if np.shape(found.values) != (count,) or np.isinf(found.values).any():
            raise InputError(
                f"The score {name!r} must give one finite number for each of {count} clients."
            )
        return cls(
            values=_with_none(found.values),
            variances=None if found.variances is None else found.variances.tolist(),
            unverified=[]
            if found.unverified is None
            else np.flatnonzero(found.unverified).tolist(),
            evaluations=found.evaluations,
            gap=found.gap,
            note=found.note,
            seconds=seconds,
        )


class RoundRecord(Record):
    summary: RoundSummary
    clients: list[int] = []
    """Those whose updates reached the model. Shares and scores are in their order."""
    shares: list[float] = []
    scores: dict[str, RoundScore] = {}
    replayed: bool = False
    seconds: float = 0.0


def total_scores(plan: ScorePlan, rounds: Sequence[RoundRecord], clients: int) -> dict[str, Score]:
    """A client scores zero in a round that it missed, since it changed nothing."""
    scores = {name: _total(name, plan, rounds, clients) for name in plan.scores}
    if "shapley" in scores:
        truth = np.array(scores["shapley"].values, float)
        for name in scores.keys() - {"shapley"}:
            values = np.array(scores[name].values, float)
            scores[name].rank_correlation = rank_correlation(values, truth)
            scores[name].relative_error = relative_error(values, truth)
    return scores


def client_findings(
    scores: dict[str, Score], rounds: Sequence[RoundRecord], clients: int
) -> tuple[str | None, Sequence[str | None]]:
    """The score that is most to be trusted, and what it says of each client."""
    name = next((name for name in _BEST_FIRST if name in scores), None)
    if name is None:
        return None, [None] * clients
    exposure = np.zeros(clients)
    for record in rounds:
        exposure[record.clients] += record.shares
    values = np.array(scores[name].values, float)
    intervals = scores[name].intervals
    margins = np.zeros(clients) if intervals is None else np.ptp(intervals, axis=1) / 2
    return name, judge(values, margins, exposure)


def _total(name: str, plan: ScorePlan, rounds: Sequence[RoundRecord], clients: int) -> Score:
    table, variances = np.zeros((len(rounds), clients)), np.zeros(clients)
    present, unverified = np.zeros(clients, int), np.zeros(clients, int)
    found = [record.scores.get(name) for record in rounds]
    for row, record, score in zip(table, rounds, found, strict=True):
        if score is not None:
            row[record.clients] = np.array(score.values, float)
            variances[record.clients] += score.variances or 0
            present[record.clients] += 1
            unverified[np.array(record.clients)[score.unverified]] += 1
    scored = [score for score in found if score is not None]
    missing = np.isnan(table).sum(axis=0)
    totals = np.where((missing == present) & (present > 0), np.nan, np.nansum(table, axis=0))
    margins = _Z_95 * np.sqrt(variances)
    estimated = any(score.variances is not None for score in scored)
    who = about(plan.scores[name])
    gaps = [None if score is None else score.gap for score in found]
    return Score(
        values=_with_none(totals),
        by_round=[_with_none(row) for row in table],
        intervals=np.nan_to_num([totals - margins, totals + margins]).T.tolist()
        if estimated
        else None,
        estimated=estimated,
        computed_by=who.computed_by,
        real=who.real,
        missing_rounds=missing.tolist(),
        unverified_rounds=unverified.tolist(),
        gaps=gaps if any(gap is not None for gap in gaps) else [],
        evaluations=sum(score.evaluations for score in scored),
        notes=sorted({score.note for score in scored if score.note}),
    )


def _with_none(values: Array) -> list[float | None]:
    # `or 0.0` shares one object among the many zeros of a large federation.
    return [None if value != value else value or 0.0 for value in values.tolist()]
