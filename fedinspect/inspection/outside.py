"""The inspection of a model that someone else trained."""

from dataclasses import replace
from typing import Any

import pandas as pd

from fedinspect.config import Audit
from fedinspect.data.audit_tables import AuditTables
from fedinspect.inspection.plan import reach
from fedinspect.inspection.target import Target, open_target
from fedinspect.models.word_table import BlindError
from fedinspect.progress import Progress
from fedinspect.results.inspection import Inspection, Membership, Origin
from fedinspect.results.record import Estimate
from fedinspect.workers import Pool


def inspect_outside(
    audit: Audit, tables: AuditTables, pool: Pool, progress: Progress
) -> Inspection:
    inspectors = {}
    if not audit.exact:
        from fedinspect.inspection.inspector import load_inspectors

        assert tables.proxy is not None
        inspectors = load_inspectors(audit.inspection, tables.proxy)
    progress.say(can_show := reach(tables, audit.inspection, audit.exact))
    try:
        target = open_target(audit)
    except BlindError as error:
        found = _blind(audit, tables, str(error))
    else:
        if audit.exact:
            found = _exact(target, tables, audit)
        else:
            found = _by_origin(target, tables, audit, inspectors, pool, progress)
    found.membership.reach = can_show
    found.hashes |= tables.hashes
    return found


def _blind(audit: Audit, tables: AuditTables, why: str) -> Inspection:
    sizes = pd.Series(tables.candidates.origins).value_counts(sort=False)
    membership = Membership(
        rate=audit.inspection.rate,
        false_discoveries=audit.inspection.false_discoveries,
        blind=[why],
        cautions=[],
        counts={"member": 0, "non-member": 0, "undecided": len(sizes)},
        share=Estimate(value=None),
        calibration_origins=0,
    )
    nothing: dict[str, Any] = {"score": 0, "p_value": 1, "verdict": "undecided", "rows_used": 0}
    origins = [Origin(origin=name, rows=rows, **nothing) for name, rows in sizes.items()]
    base = audit.base or "no named model"
    return Inspection(model=str(audit.model), base=base, membership=membership, origins=origins)


def _exact(target: Target, tables: AuditTables, audit: Audit) -> Inspection:
    from fedinspect.inspection.exact import inspect_exact

    membership, origins, collection = inspect_exact(target, tables, audit.inspection)
    return Inspection(
        **target.described(),
        membership=membership,
        origins=origins,
        collection=collection,
        skipped=tables.skipped,
    )


def _by_origin(
    target: Target,
    tables: AuditTables,
    audit: Audit,
    inspectors: dict[str, Any],
    pool: Pool,
    progress: Progress,
) -> Inspection:
    from fedinspect.inspection.case import Case
    from fedinspect.inspection.inspector import run_inspectors
    from fedinspect.inspection.runnable import in_models_order, runnable

    if berts := runnable(target, tables, audit.inspection):
        classes = in_models_order(berts[0], tables.proxies, target.max_tokens)
        tables = replace(tables, **tables.with_classes(classes))
    case = Case(target, berts, tables, audit.inspection, audit.seed, pool, progress)
    return run_inspectors(inspectors, case)
