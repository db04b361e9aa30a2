"""How a score compares with Shapley, and which clients look harmful."""

import numpy as np
import pandas as pd

from fedinspect.arrays import Array

_IDLE_SHARE = 0.02


def rank_correlation(values: Array, truth: Array) -> float | None:
    """Spearman's, over the clients known to both; None where it is undefined."""
    known = np.isfinite(values + truth)
    ranks = pd.DataFrame({"values": values[known], "truth": truth[known]}).rank()
    if len(ranks) < 2 or (ranks.nunique() < 2).any():
        return None
    return float(np.corrcoef(ranks.to_numpy().T)[0, 1])


def relative_error(values: Array, truth: Array) -> float | None:
    known = np.isfinite(values + truth)
    size = np.linalg.norm(truth[known])
    return float(np.linalg.norm((values - truth)[known]) / size) if size else None


def judge(values: Array, margins: Array, exposure: Array) -> list[str]:
    """Each client as "helped", "harmed", "no effect" or "unclear".

    `exposure` is its share of the examples summed over its rounds, so that a small client, or
    one that was seldom drawn, is not taken for a free rider.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = np.abs(values) / exposure
    known = np.isfinite(rates)
    trifle = _IDLE_SHARE * (np.median(rates[known]) if known.any() else 0) * exposure
    return np.select(
        [
            ~known,
            np.abs(values) + margins <= trifle,
            values - margins > trifle,
            values + margins < -trifle,
        ],
        ["unclear", "no effect", "helped", "harmed"],
        "unclear",
    ).tolist()
