"""Which candidate origins the model was trained on."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

import numpy as np
import pandas as pd

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.config import AuditConfig
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.inspection.case import Case
from fedinspect.inspection.membership import reliability, verdicts
from fedinspect.inspection.membership.combination import Combination, Ranking
from fedinspect.inspection.membership.shadows import FEWEST_SHADOW_ORIGINS, train_shadows
from fedinspect.inspection.membership.truth import measured
from fedinspect.inspection.subject import Shadow, Subject
from fedinspect.results.inspection import Verdict
from fedinspect.results.record import Estimate
from fedinspect.seeds import generator
from fedinspect.workers.pool import side_thread


class MembershipInspector:
    def check(self, config: AuditConfig, table: Table) -> None:
        for name, evidence in _load_evidence(config).items():
            if not hasattr(evidence, "score"):
                raise InputError(f"The evidence {name!r} needs a method `score(subject, bags)`.")
            if hasattr(evidence, "check"):
                evidence.check(config)

    def inspect(self, case: Case) -> dict[str, Any]:
        config, limits = case.config, reliability.Reliability()
        seen = _examine(case, limits)
        ranking, rows = seen.ranking, np.bincount(pd.factorize(case.tables.candidates.origins)[0])
        called = verdicts.called_members(ranking.p_values, config.rate, config.false_discoveries)
        called &= not limits.blind
        verdict = np.select([called, seen.cleared], ["member", "non-member"], "undecided")
        if case.members is not None:
            guess = generator(case.seed, "guess").random(len(rows))
            controls = {"bag size": rows, **seen.controls, "random guess": guess}
            seen.details |= measured(
                case.members, called, ranking.scores, ranking.evidence, controls
            )
            seen.columns["member"] = case.members
        return {
            "rate": config.rate,
            "false_discoveries": config.false_discoveries,
            "blind": limits.blind,
            "cautions": limits.cautions,
            "counts": {kind: int((verdict == kind).sum()) for kind in get_args(Verdict)},
            "calibration_origins": len(case.plan.calibration),
            "share": Estimate(value=None),
            **seen.details,
            "origins": {
                "score": ranking.scores,
                "p_value": ranking.p_values,
                "verdict": verdict,
                "rows": rows,
                "rows_used": case.plan.sizes,
                **{f"evidence_{name}": values for name, values in ranking.evidence.items()},
                **seen.columns,
            },
        }


@dataclass
class _Examination:
    ranking: Ranking
    cleared: Array
    """Which candidates bear too few traces to be members like the shadows'."""
    details: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    controls: dict[str, Array] = field(default_factory=dict)


def _examine(case: Case, limits: reliability.Reliability) -> _Examination:
    count, sizes = len(case.names), case.plan.sizes
    seen = _Examination(Ranking(np.zeros(count), np.ones(count), {}), np.zeros(count, bool))
    if len(case.plan.shadow) < FEWEST_SHADOW_ORIGINS or len(case.plan.calibration) < 2:
        reliability.check_proxies(case, limits)
        limits.blind.append(
            f"Shadow models need {FEWEST_SHADOW_ORIGINS} further proxy origins of two or more rows."
        )
        return seen
    evidence = _load_evidence(case.config)
    shadows = _train_and_prepare(case, evidence, limits)
    combination = Combination(evidence, shadows, sizes)
    rank = partial(combination.rank, candidates=case.candidates, calibration=case.calibration)
    seen.ranking, unrelated = rank(case.target), rank(shadows[0].subject, every=False)
    p, members_p = seen.ranking.p_values, combination.members_p(int(np.median(sizes)))

    unseeing = [why for kind in _having(evidence, "blind") if (why := kind.blind(case.target))]
    reliability.check_power(
        case, unseeing, members_p, p, len(shadows[0].subject.trained_on), limits
    )
    reliability.check_control(case, unrelated.p_values, limits)
    seen.details["evidence_weights"] = combination.weights
    seen.details["estimated_training_rows"] = case.target.usage.rows or None
    if not limits.blind:
        seen.details |= _power_and_share(case, p, members_p, limits.shadows_match)
        for size in np.unique(sizes) if limits.shadows_match else ():
            level = verdicts.clearing_level(combination.members_p(size), case.config.rate)
            seen.cleared |= (sizes == size) & (p > level)
    if case.config.show_tokens and (explaining := _having(evidence, "explain")):
        texts = (kind.explain(case.target, case.candidates) for kind in explaining)
        seen.columns["tokens"] = ["; ".join(filter(None, own)) for own in zip(*texts, strict=True)]
    if case.members is not None:
        seen.controls["unrelated model"] = unrelated.scores
        seen.controls["untrained model"] = rank(_untrained(case), every=False).scores
    return seen


def _load_evidence(config: AuditConfig) -> dict[str, Any]:
    return plugins.load_each("evidence", config.evidence)


def _train_and_prepare(
    case: Case, evidence: dict[str, Any], limits: reliability.Reliability
) -> list[Shadow]:
    """The work on texts is done while the shadows train, which seldom fills every core."""
    with side_thread() as aside:
        aside.submit(lambda: case.target.usage).result()  # both threads need it
        begun = [aside.submit(reliability.check_proxies, case, limits)]
        begun += [aside.submit(kind.prepare, case) for kind in _having(evidence, "prepare")]
        shadows = train_shadows(case)
        for work in begun:
            work.result()
    return shadows


def _having(evidence: dict[str, Any], method: str) -> list[Any]:
    return [kind for kind in evidence.values() if hasattr(kind, method)]


def _power_and_share(case: Case, p: Array, members_p: Array, shadows_match: bool) -> dict[str, Any]:
    random = generator(case.seed, "share")
    value, (low, high) = verdicts.member_share(p, len(case.plan.calibration), members_p, random)
    truth = None if case.members is None else case.members.mean()
    return {
        "power": float((members_p <= case.config.rate).mean()) if shadows_match else None,
        "share": Estimate(value=value, interval=(low, high if shadows_match else 1.0), truth=truth),
    }


def _untrained(case: Case) -> Subject:
    base = case.base.with_new_head(case.model.config.classes, case.seed)
    subject = Subject(base, case.base, case.candidates.corpus, case.pool)
    subject.others = case.target.others
    return subject
