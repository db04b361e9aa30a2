"""Which candidate origins the model was trained on."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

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
from fedinspect.inspection.membership.truth import measured
from fedinspect.inspection.plan import has_own_evidence
from fedinspect.inspection.subject import Shadow, Subject
from fedinspect.results.record import Estimate
from fedinspect.seeds import generator
from fedinspect.workers.pool import side_thread

_FEWEST_TO_LEARN_FROM = 9
_FEWEST_FOR_A_SHARE = 20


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
        withheld, called = called & seen.unlike, called & ~seen.unlike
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
            "cautions": [*limits.cautions, *case.model.notes],
            "counts": verdicts.counted(verdict),
            "calibration_origins": len(case.plan.calibration),
            "share": Estimate(value=None),
            **seen.details,
            "origins": {
                "score": ranking.scores,
                "p_value": ranking.p_values,
                "verdict": verdict,
                "rows": rows,
                "unlike": withheld,
                "rows_used": case.plan.sizes,
                **{f"evidence_{name}": values for name, values in ranking.evidence.items()},
                **seen.columns,
            },
        }


@dataclass
class _Examination:
    ranking: Ranking
    cleared: Array
    """Which candidates bear too few traces to be members like those that were found."""
    unlike: Array
    details: dict[str, Any] = field(default_factory=dict)
    columns: dict[str, Any] = field(default_factory=dict)
    controls: dict[str, Array] = field(default_factory=dict)


def _examine(case: Case, limits: reliability.Reliability) -> _Examination:
    count, sizes = len(case.names), case.plan.sizes
    nobody = np.zeros(count, bool)
    seen = _Examination(Ranking(np.zeros(count), np.ones(count), {}), nobody, nobody.copy())
    learners = case.plan.practice if case.berts is None else case.plan.shadow
    if len(learners) < _FEWEST_TO_LEARN_FROM or len(case.plan.calibration) < 2:
        reliability.check_proxies(case, limits)
        limits.blind.append(
            f"The evidence is learned from {_FEWEST_TO_LEARN_FROM} or more further proxy origins "
            "of two or more rows."
        )
        return seen
    evidence = _usable(_load_evidence(case.config), case)
    shadows = _train_and_prepare(case, evidence, limits)
    combination = Combination(evidence, shadows, sizes)
    rank = partial(combination.rank, candidates=case.candidates, calibration=case.calibration)
    ranking = rank(case.target)
    p, seen.unlike = limits.likeness.p_values(ranking, sizes), limits.likeness.unlike
    seen.ranking = replace(ranking, p_values=p)
    members_p = combination.members_p(int(np.median(sizes))) if shadows else None

    unseeing = [why for kind in _having(evidence, "blind") if (why := kind.blind(case.target))]
    shadow_rows = len(shadows[0].subject.trained_on) if shadows else 0
    reliability.check_power(case, unseeing, members_p, p, shadow_rows, limits)
    if shadows:
        unrelated = rank(shadows[0].subject, every=False)
        reliability.check_control(case, unrelated.p_values, limits)
        if case.members is not None:
            seen.controls["unrelated model"] = unrelated.scores
            seen.controls["untrained model"] = rank(_untrained(case), every=False).scores
    seen.details["evidence_weights"] = combination.weights
    seen.details["estimated_training_rows"] = case.target.usage.rows or None
    if not limits.blind:
        seen.details |= _rates(case, p, members_p if limits.shadows_match else None)
        # The members that stand out may be a strong few, so rehearsed ones must agree.
        rehearsed = [kind.members_p(case) for kind in _having(evidence, "members_p")]
        rehearsed = rehearsed or [np.zeros(1) if members_p is None else members_p]
        least = float(np.quantile(rehearsed[0], 1 - case.config.rate))
        for size in np.unique(sizes):
            # Smaller bags show less, so they can vouch for larger ones but not the other way.
            shown = p[(sizes <= size) & ~seen.unlike]
            level = verdicts.clearing_level(
                shown, len(case.plan.calibration), case.config.rate, least
            )
            seen.cleared |= (sizes == size) & (ranking.p_values > level) & ~seen.unlike
    if case.config.show_tokens and (explaining := _having(evidence, "explain")):
        texts = (kind.explain(case.target, case.candidates) for kind in explaining)
        seen.columns["tokens"] = ["; ".join(filter(None, own)) for own in zip(*texts, strict=True)]
    return seen


def _usable(evidence: dict[str, Any], case: Case) -> dict[str, Any]:
    if case.berts is not None:
        return evidence
    needy = [
        n
        for n, one in evidence.items()
        if hasattr(one, "fit") or getattr(one, "needs_shadows", False)
    ]
    if needy and has_own_evidence(case.config):
        raise InputError(
            f"The evidence {needy[0]!r} needs shadow models, and so a BERT classifier and labels."
        )
    return {name: kind for name, kind in evidence.items() if name not in needy}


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
        shadows = []
        if case.berts is not None:
            from fedinspect.inspection.membership.shadows import train_shadows

            shadows = train_shadows(case)
        for work in begun:
            work.result()
    return shadows


def _having(evidence: dict[str, Any], method: str) -> list[Any]:
    return [kind for kind in evidence.values() if hasattr(kind, method)]


def _rates(case: Case, p: Array, members_p: Array | None) -> dict[str, Any]:
    """`members_p` are the shadows', if those are like the target."""
    config, calibration = case.config, len(case.plan.calibration)
    chance = verdicts.any_false_accusation(len(p), calibration, config.rate)
    found: dict[str, Any] = {
        "any_false_accusation": min(chance, config.rate) if config.false_discoveries else chance,
        "power": None if members_p is None else float((members_p <= config.rate).mean()),
    }
    if len(p) >= _FEWEST_FOR_A_SHARE:
        known = np.zeros(100) if members_p is None else members_p
        value, (low, high) = verdicts.member_share(
            p, calibration, known, generator(case.seed, "share")
        )
        truth = None if case.members is None else case.members.mean()
        interval = low, 1.0 if members_p is None else high
        found["share"] = Estimate(value=value, interval=interval, truth=truth)
    return found


def _untrained(case: Case) -> Subject:
    assert case.berts is not None
    model, base = case.berts
    untrained = base.with_new_head(model.config.classes, case.seed)
    subject = Subject.of(untrained, base, case.candidates.corpus, case.pool)
    subject.others = case.target.others
    return subject
