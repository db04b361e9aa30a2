"""An inspection measured against the true members, where they are known."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.metrics import auc, roc_curve

from fedinspect.arrays import Array
from fedinspect.results.inspection import Curve


def curve(members: Array, scores: Array) -> Curve:
    """From scores, not verdicts, with members as the positive class. Ties make a slope."""
    false_rates, true_rates, _ = roc_curve(members, scores, pos_label=True)
    return Curve(
        auc=auc(false_rates, true_rates),
        false_positive_rates=false_rates.tolist(),
        true_positive_rates=true_rates.tolist(),
    )


def measured(
    members: Array,
    called: Array,
    scores: Array,
    evidence: Mapping[str, Array],
    controls: Mapping[str, Array],
) -> dict[str, Any]:
    def share(values: Array) -> float | None:
        return float(values.mean()) if len(values) else None

    measures: dict[str, Any] = {
        "accuracy": share(called == members),
        "precision": share(members[called]),
        "recall": share(called[members]),
        "false_positive_rate": share(called[~members]),
    }
    if members.any() and not members.all():
        roc = curve(members, scores)
        within = np.array(roc.false_positive_rates) <= 0.01
        measures |= {
            "auc": roc.auc,
            "found_at_1_percent": np.array(roc.true_positive_rates)[within].max(),
            "curve": roc,
            "evidence_auc": {name: curve(members, values).auc for name, values in evidence.items()},
            "controls": {name: curve(members, values) for name, values in controls.items()},
        }
    return measures
