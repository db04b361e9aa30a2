"""Whether an inspection can see, and what limits it."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.stats import betabinom
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import normalize

from fedinspect.arrays import Array
from fedinspect.inspection.case import Case
from fedinspect.inspection.plan import calibration_needed
from fedinspect.inspection.words import in_use, sums_by_bag

_UNLIKE, _SOMEWHAT_UNLIKE = 0.85, 0.65
_MOST_COMPARED, _FEWEST_COMPARED = 500, 4
_WEAK_AUC, _STRONG_AUC = 0.62, 0.75
_MOST_CROWDING = 3
_LEAST_DRIFT_OVER_NOISE = 3
_BEYOND_CHANCE = 0.001


@dataclass
class Reliability:
    blind: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    shadows_match: bool = True
    """Whether the power that the shadows show can be believed of the target."""


def check_proxies(case: Case, found: Reliability) -> None:
    count, rate = len(case.plan.calibration), case.config.rate
    if count < (needed := calibration_needed(rate)):
        found.blind.append(
            f"There are too few proxies: a rate of {100 * rate:.3g}% needs {needed} origins to "
            f"calibrate on, and there are {count}. Give several hundred."
        )
        return
    if count < 5 * needed:
        found.cautions.append(
            f"With only {count} proxies to calibrate on, the false-positive rate holds on average "
            "but can be well off in one inspection."
        )
    auc, error = _unlikeness(case)
    told = f"their texts alone tell them apart (AUC {auc:.2f})"
    if auc >= _UNLIKE and auc - 2.5 * error > 0.5:
        found.blind.append(
            f"The proxies are unlike the candidates: {told}. Give proxies of the same kind."
        )
    elif auc >= _SOMEWHAT_UNLIKE and auc - 3.5 * error > 0.5:
        found.cautions.append(
            f"The proxies differ somewhat from the candidates: {told}. Non-members that are more "
            "like the training set than the proxies are can be called members too often."
        )


def check_power(
    case: Case,
    unseeing: list[str],
    members_p: Array,
    p: Array,
    shadow_rows: int,
    found: Reliability,
) -> None:
    """`unseeing` are the reasons that kinds of evidence gave for being blind."""
    auc, usage, drift = 1 - members_p.mean(), case.target.usage, case.target.drift
    limits = []
    if usage.rows > _MOST_CROWDING * shadow_rows:
        limits.append(
            f"The training set is crowded, at about {usage.rows:,} rows, and the shadows could be "
            f"given only {shadow_rows:,}, so the test's power is unknown."
        )
    if usage.rows and drift.typical < _LEAST_DRIFT_OVER_NOISE * drift.noise:
        limits.append("Noise hides much of the embeddings' drift, so the test's power is unknown.")
    found.shadows_match = not limits and not unseeing
    if auc < _WEAK_AUC:
        limits.append(f"Even on shadow models the evidence is near chance (AUC {auc:.2f}).")
    if unseeing and auc < _STRONG_AUC:
        found.blind += unseeing
    elif limits and not beyond_chance(p, len(case.plan.calibration), 0.05):
        found.blind += [*limits, "No more candidates stand out than chance would give."]
    else:
        found.cautions += [*unseeing, *limits]


def check_control(case: Case, p: Array, found: Reliability) -> None:
    """`p` are the candidates' p-values on a shadow, which saw none of them."""
    rate = case.config.rate
    if (p <= rate).mean() > 2 * rate and beyond_chance(p, len(case.plan.calibration), rate):
        found.blind.append(
            f"The proxies are unlike the candidates: {(p <= rate).mean():.0%} of the candidates "
            "look like members even of a model that saw none of them."
        )


def beyond_chance(p: Array, calibration: int, level: float) -> bool:
    """Whether more p-values are at or below `level` than non-members would give."""
    rank = int(level * (calibration + 1) + 1e-9)
    if rank < 1:
        return False
    return bool(
        betabinom.sf((p <= level).sum() - 1, len(p), rank, calibration + 1 - rank) < _BEYOND_CHANCE
    )


def _unlikeness(case: Case) -> tuple[float, float]:
    """How well words and length tell candidates from proxies: an AUC, and its error by chance."""
    size = case.common_size
    asked = [rows[:size] for rows in case.plan.candidates if len(rows) >= size]
    asked = asked[:: -(-len(asked) // _MOST_COMPARED)]
    known = case.calibration_bags(size)[:_MOST_COMPARED]
    if min(len(asked), len(known)) < _FEWEST_COMPARED:
        return 0.5, 1.0
    sums = sparse.vstack(
        [sums_by_bag(case.candidate_words, asked), sums_by_bag(case.calibration_words, known)],
        "csr",
    )
    lengths = np.log1p(np.diff(sums.indptr))[:, None]
    features = sparse.hstack(
        [normalize(in_use(sums).sign()), (lengths - lengths.mean()) / 4], "csr"
    )
    is_candidate = np.arange(sums.shape[0]) < len(asked)
    classifier = LogisticRegression(class_weight="balanced")
    guesses = cross_val_predict(
        classifier, features, is_candidate, cv=_FEWEST_COMPARED, method="decision_function"
    )
    return roc_auc_score(is_candidate, guesses), np.sqrt((1 / len(asked) + 1 / len(known)) / 12)
