"""The inspection of a model that someone else trained."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from fedinspect.arrays import Rows
from fedinspect.config import Audit
from fedinspect.data.audit_tables import AuditTables
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.inspection.case import Case
from fedinspect.inspection.inspector import Inspector, run_inspectors
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.loading import SMALL_BERT, load_bert
from fedinspect.models.bert.network import BertNetwork
from fedinspect.models.bert_keras import BertClassifier
from fedinspect.models.keras.evaluation import KerasEvaluator
from fedinspect.progress import Progress
from fedinspect.results.inspection import Inspection
from fedinspect.workers import Pool

_USUAL_TOKENS = 128
_SMALL_BERT_SIZE = (30522, 128, 2)
_LEAST_LIKENESS = 0.8
_ROWS_TO_MATCH_LABELS = 300


def inspect_outside(
    inspectors: dict[str, Inspector],
    audit: Audit,
    tables: AuditTables,
    pool: Pool,
    progress: Progress,
) -> Inspection:
    model = _as_bert(audit.model, audit.revision)
    recorded = model.base_revision if audit.base in (None, model.base) else None
    base = load_bert(audit.base or _usual_base(model), audit.base_revision or recorded)
    check_base(model, base)
    max_tokens = audit.max_tokens or model.max_tokens or min(_USUAL_TOKENS, model.config.positions)
    model.check_length(max_tokens)
    if model.has_head:
        classes = _classes_in_order(model, tables.proxy, max_tokens)
        truth = tables.truth and tables.truth.with_classes(classes)
        tables = AuditTables(
            tables.candidates.with_classes(classes), tables.proxy.with_classes(classes), truth
        )
    return run_inspectors(
        inspectors,
        Case(model, base, tables, audit.inspection, max_tokens, audit.seed, pool, progress),
    )


def check_base(model: Bert, base: Bert) -> None:
    """Drift from the wrong base is all noise, so refuse one that the model didn't start from."""
    wrong = f"{base.name} is not the base model of {model.name}"
    for size in ("hidden_size", "layers", "heads", "inner_size", "vocabulary_size"):
        ours, theirs = getattr(model.config, size), getattr(base.config, size)
        if ours != theirs:
            raise InputError(f"{wrong}: its {size.replace('_', ' ')} is {theirs}, not {ours}.")
    if model.tokenizer.vocabulary != base.tokenizer.vocabulary:
        raise InputError(f"{wrong}: their vocabularies differ.")
    cosines = np.einsum("ij,ij->i", model.words, base.words)
    cosines /= np.maximum(
        np.linalg.norm(model.words, axis=1) * np.linalg.norm(base.words, axis=1), 1e-20
    )
    if (likeness := float(np.median(cosines))) < _LEAST_LIKENESS:
        raise InputError(
            f"{wrong}: their word embeddings are unalike (median cosine {likeness:.2f}), as from "
            "another start or from heavy noise. Name the right one with --base."
        )


def _as_bert(model: Any, revision: str | None) -> Bert:
    if isinstance(model, BertClassifier):
        return model.to_bert("the model")
    if not isinstance(model, str | Path):
        raise InputError(
            f"A {type(model).__name__} can't be inspected. Save it, and give its folder."
        )
    return load_bert(model, revision)


def _usual_base(model: Bert) -> str:
    size = model.config
    if (
        model.base is None
        and (size.vocabulary_size, size.hidden_size, size.layers) != _SMALL_BERT_SIZE
    ):
        raise InputError(f"Name the pretrained model that {model.name} started from with --base.")
    return model.base or SMALL_BERT


def _classes_in_order(model: Bert, table: Table, max_tokens: int) -> list[str]:
    """A name for each output: by the model's own names, by number, or by what it predicts."""
    count = model.config.classes
    if len(table.classes) > count:
        raise InputError(
            f"{model.name} has {count} classes, but the tables have {len(table.classes)} labels: "
            f"{', '.join(table.classes[:10])}."
        )
    spelled = {name.lower(): name for name in table.classes}
    own = [spelled.get(name.strip().lower(), name) for name in model.labels]
    for names in (own, list(map(str, range(count)))):
        if len(names) == count and set(table.classes) <= set(names):
            return names
    order = np.argsort(pd.util.hash_array(table.texts, categorize=False))
    sample = table[order[:_ROWS_TO_MATCH_LABELS]]
    rows = Rows(model.tokenizer.encode(list(np.asarray(sample.texts)), max_tokens), sample.labels)
    predicted = np.exp(KerasEvaluator(BertNetwork(model), rows).predict(model.weights))
    agreement = np.eye(len(table.classes))[rows.y].T @ (predicted - predicted.mean(axis=0))
    names = [f"output {at}" for at in range(count)]
    for label, output in zip(*linear_sum_assignment(agreement, maximize=True), strict=True):
        names[output] = table.classes[label]
    return names
