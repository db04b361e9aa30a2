"""Numbers and names as the report writes them."""

from collections.abc import Sequence

from fedinspect.results.record import Estimate
from fedinspect.results.run import RunRecord

_NAMES_LISTED = 8
_METRICS = {"auc": "AUC", "f1": "F1", "r2": "R\u00b2", "balanced_accuracy": "balanced accuracy"}


def listed(names: Sequence[str], most: int = _NAMES_LISTED) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more:,} more" if more > 0 else "")


def estimate(value: Estimate, form: str = ".3f") -> str:
    if value.value is None:
        return "unknown"
    if value.interval is None:
        return f"{value.value:{form}}"
    low, high = value.interval
    return f"{value.value:{form}} (95% interval {low:{form}} to {high:{form}})"


def points(change: Estimate | None) -> str:
    """A change in a metric that runs from 0 to 1, in hundredths, with its interval."""
    if change is None or change.value is None or change.interval is None:
        return "\u2013"
    value, low, high = (f"{100 * one:+.1f}" for one in (change.value, *change.interval))
    return f"{value} ({low} to {high})"


def metric_name(result: RunRecord) -> str:
    """Of the headline metric."""
    name = result.headline or "accuracy"
    return _METRICS.get(name, name)
