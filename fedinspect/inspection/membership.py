"""Which candidate origins the model was trained on."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.config import AuditConfig
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.inspection import reliability, verdicts
from fedinspect.inspection.case import Case
from fedinspect.inspection.combination import Combination, Ranking
from fedinspect.inspection.shadows import FEWEST_SHADOW_ORIGINS, train_shadows
from fedinspect.inspection.subject import Subject, Trial
from fedinspect.inspection.truth import measured
from fedinspect.result import Estimate
from fedinspect.seeds import generator


class MembershipInspector:
    def check(self, config: AuditConfig, table: Table) -> None:
        for name, evidence in _load_evidence(config).items():
            if not hasattr(evidence, "score"):
                raise InputError(f"The evidence {name!r} needs a method `score(subject, bags)`.")
            if hasattr(evidence, "check"):
                evidence.check(config)

    def inspect(self, case: Case) -> dict[str, Any]:
        config, count = case.config, len(case.names)
        limits = reliability.Reliability()
        reliability.check_proxies(case, limits)
        ranking, details = Ranking(np.zeros(count), np.ones(count), {}), {}
        controls = {"bag size": np.bincount(pd.factorize(case.tables.candidates.origins)[0])}
        cleared, tokens = np.zeros(count, bool), {}
        if len(case.plan.shadow) < FEWEST_SHADOW_ORIGINS or len(case.plan.calibration) < 2:
            limits.blind.append(
                f"Shadow models need {FEWEST_SHADOW_ORIGINS} further proxy origins of two or more rows."
            )
        else:
            evidence = _load_evidence(config)
            trials = _train_and_prepare(case, evidence)
            combination = Combination(evidence, trials, case.plan.sizes)
            ranking = combination.rank(case.target, case.candidates, case.calibration)
            unrelated = combination.rank(
                trials[0].subject, case.candidates, case.calibration, every=False
            )
            unseeing = [
                why for kind in _having(evidence, "blind") if (why := kind.blind(case.target))
            ]
            members_p = combination.members_p(int(np.median(case.plan.sizes)))
            shadow_rows = len(trials[0].subject.trained_on)
            reliability.check_power(
                case, unseeing, members_p, ranking.p_values, shadow_rows, limits
            )
            reliability.check_control(case, unrelated.p_values, limits)
            details = {
                "evidence_weights": combination.weights,
                "estimated_training_rows": case.target.usage.rows or None,
            }
            if not limits.blind:
                details |= _power_and_share(case, ranking.p_values, members_p, limits.shadows_match)
                for size in np.unique(case.plan.sizes) if limits.shadows_match else ():
                    level = verdicts.clearing_level(combination.members_p(size), config.rate)
                    cleared |= (case.plan.sizes == size) & (ranking.p_values > level)
            if config.show_tokens and (explaining := _having(evidence, "explain")):
                texts = zip(
                    *(kind.explain(case.target, case.candidates) for kind in explaining),
                    strict=True,
                )
                tokens = {"tokens": ["; ".join(filter(None, parts)) for parts in texts]}
            if case.members is not None:
                untrained = _untrained(case)
                controls["unrelated model"] = unrelated.scores
                controls["untrained model"] = combination.rank(
                    untrained, case.candidates, case.calibration, every=False
                ).scores

        called = verdicts.called_members(ranking.p_values, config.rate, config.false_discoveries)
        called &= not limits.blind
        verdict = np.select([called, cleared], ["member", "non-member"], "undecided")
        truth = {}
        if case.members is not None:
            controls["random guess"] = generator(case.seed, "guess").random(count)
            details |= measured(case.members, called, ranking.scores, ranking.evidence, controls)
            truth = {"member": case.members}
        return {
            "rate": config.rate,
            "false_discoveries": config.false_discoveries,
            "blind": limits.blind,
            "cautions": limits.cautions,
            "counts": {
                kind: int((verdict == kind).sum()) for kind in ("member", "non-member", "undecided")
            },
            "calibration_origins": len(case.plan.calibration),
            "share": Estimate(value=None),
            **details,
            "origins": {
                "score": ranking.scores,
                "p_value": ranking.p_values,
                "verdict": verdict,
                "rows": controls["bag size"],
                "rows_used": case.plan.sizes,
                **{f"evidence_{name}": values for name, values in ranking.evidence.items()},
                **tokens,
                **truth,
            },
        }


def _load_evidence(config: AuditConfig) -> dict[str, Any]:
    return {
        plugins.name_of(ref): plugins.instance(plugins.load("evidence", ref))
        for ref in config.evidence
    }


def _train_and_prepare(case: Case, evidence: dict[str, Any]) -> list[Trial]:
    """Evidence prepares itself while the shadows train, which seldom fills every core."""

    def prepare() -> None:
        with threadpool_limits(1, "openmp"):
            for kind in _having(evidence, "prepare"):
                kind.prepare(case)

    with ThreadPoolExecutor(1) as aside:
        case.target.usage  # noqa: B018 - both need it
        prepared = aside.submit(prepare)
        trials = train_shadows(case)
        prepared.result()
    return trials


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
