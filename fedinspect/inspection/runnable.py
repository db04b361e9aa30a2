"""Whether a model can be run, for shadows and for evidence beyond its word table."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from fedinspect.arrays import Rows
from fedinspect.config import AuditConfig
from fedinspect.data.audit_tables import AuditTables
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.inspection.plan import has_own_evidence, has_proxies_for_shadows, sampled
from fedinspect.inspection.target import Target
from fedinspect.models.bert.checkpoint import Bert

_WIDEST_ON_A_CPU = 256
_ROWS_TO_MATCH_LABELS = 300


def runnable(target: Target, tables: AuditTables, config: AuditConfig) -> tuple[Bert, Bert] | None:
    """The model and its base, if both are BERTs and running them is asked for or worth its time."""
    asked = has_own_evidence(config)
    if config.evidence == ["drift"] or not (asked or _is_worthwhile(target, tables)):
        return None
    try:
        if not tables.labelled or not np.ptp(tables.proxies.labels):
            raise InputError(
                "Shadow models need both tables to have labels of two or more classes."
            )
        assert target.model.as_bert is not None
        assert target.base.as_bert is not None
        model, base = target.model.as_bert(), target.base.as_bert()
        if model.config.shapes().keys() != base.config.shapes().keys() or len(model.words) != len(
            base.words
        ):
            raise InputError(f"{model.name} has other layers or tokens than its base.")
    except InputError as error:
        if asked and {"loss", "layers"} & {one for one in config.evidence if isinstance(one, str)}:
            raise InputError(f"The evidence that you named runs the model. {error}") from error
        return None
    return model, base


def _is_worthwhile(target: Target, tables: AuditTables) -> bool:
    if not (tables.labelled and has_proxies_for_shadows(tables)):
        return False
    if target.model.words.shape[1] <= _WIDEST_ON_A_CPU:
        return True
    from fedinspect.models.keras.runtime import HAS_GPU

    return HAS_GPU


def in_models_order(model: Bert, table: Table, max_tokens: int) -> list[str]:
    """A name for each output: by the model's own names, by number, or by what it predicts."""
    if not model.has_head:
        return list(table.classes)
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
    from fedinspect.models.bert.network import BertNetwork
    from fedinspect.models.keras.evaluation import KerasEvaluator

    sample = table[sampled(table.texts, _ROWS_TO_MATCH_LABELS)]
    rows = Rows(model.tokenizer.encode(list(np.asarray(sample.texts)), max_tokens), sample.labels)
    predicted = np.exp(KerasEvaluator(BertNetwork(model), rows).predict(model.weights))
    agreement = np.eye(len(table.classes))[rows.y].T @ (predicted - predicted.mean(axis=0))
    names = [f"output {at}" for at in range(count)]
    for label, output in zip(*linear_sum_assignment(agreement, maximize=True), strict=True):
        names[output] = table.classes[label]
    return names
