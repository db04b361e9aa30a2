"""A run's scores side by side: how they agree, and each client's share of a budget."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.results.run import ScoreTotals


def shares_of(values: Array) -> Array:
    """Shares of a budget along the last axis: negative values cut to zero, and scaled to sum to 1.

    Where nobody has earned anything the shares are equal.
    """
    earned = np.maximum(values, 0)
    total = earned.sum(axis=-1, keepdims=True)
    return np.divide(
        earned, total, out=np.full(earned.shape, 1 / earned.shape[-1]), where=total > 0
    )


def misallocation(values: Array, truth: Array) -> float | None:
    """The part of a budget that goes to the wrong client, if it is shared by `values`."""
    if np.isnan(values + truth).any():
        return None
    return float(np.abs(shares_of(values) - shares_of(truth)).sum() / 2)


def rank_correlation(values: Array, truth: Array) -> float | None:
    """Spearman's correlation, over the clients known to both; None where it is undefined."""
    known = np.isfinite(values + truth)
    ranks = pd.DataFrame({"values": values[known], "truth": truth[known]}).rank()
    if len(ranks) < 2 or (ranks.nunique() < 2).any():
        return None
    return float(np.corrcoef(ranks.to_numpy().T)[0, 1])


def relative_error(values: Array, truth: Array) -> float | None:
    known = np.isfinite(values + truth)
    size = np.linalg.norm(truth[known])
    return float(np.linalg.norm((values - truth)[known]) / size) if size else None


def compare(scores: Mapping[str, ScoreTotals], reference: str | None, truth: str | None) -> None:
    """Fill in how each score of a step agrees with `reference`, and how any does with `truth`."""
    values = {name: np.array(score.values, float) for name, score in scores.items()}
    for name, score in scores.items():
        if reference not in (None, name) and score.meaning != "worth":
            score.rank_correlation = rank_correlation(values[name], values[str(reference)])
            score.relative_error = relative_error(values[name], values[str(reference)])
        if truth not in (None, name):
            score.misallocation = misallocation(values[name], values[str(truth)])
