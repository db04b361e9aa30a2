"""The inspection of a simulated federation's model, where the truth is known."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedinspect.arrays import Array
from fedinspect.config import Config
from fedinspect.data.audit_tables import AuditTables
from fedinspect.data.split import Split
from fedinspect.inspection.case import Case
from fedinspect.inspection.inspector import run_inspectors
from fedinspect.inspection.target import Target
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.word_table import WordTable
from fedinspect.progress import Progress
from fedinspect.results.inspection import Inspection
from fedinspect.workers import Pool


def inspect_simulation(
    inspectors: dict[str, Any],
    config: Config,
    split: Split,
    base: Bert,
    weights: Array,
    pool: Pool,
    progress: Progress,
) -> Inspection:
    assert split.origins
    assert config.inspection
    rows = split.origins
    table = replace(split.table.with_classes(base.labels), skipped={})
    assert table.origins is not None
    tables = AuditTables(
        candidates=table[rows.shown],
        proxy=table[np.concatenate([rows.calibration, rows.proxy])],
        truth=table[rows.train],
        preferred=np.unique(table.origins[rows.calibration]),
    )
    model = replace(base, name="the federation's model", weights=weights, revision=None)
    target = Target(WordTable.of(model), WordTable.of(base), config.model.max_tokens)
    berts = None if config.inspection.evidence == ["drift"] else (model, base)
    case = Case(target, berts, tables, config.inspection, config.seed, pool, progress)
    return run_inspectors(inspectors, case)
