"""How like the proxies the candidates are, by their texts alone: together, and one by one."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize

from fedinspect.arrays import Array
from fedinspect.inspection.case import Case
from fedinspect.inspection.membership.combination import Ranking
from fedinspect.inspection.words import in_use, sums_by_bag

_FOLDS, _MOST_LEARNED_FROM = 4, 500
_DEVIATIONS = 3


@dataclass(frozen=True)
class Likeness:
    """What a classifier of candidates against proxies finds, and which candidates lie far out."""

    unlike: Array
    """By candidate: whether its rows' length, variety or words are beyond every proxy's."""
    auc: float = 0.5
    error: float = 1.0
    """The AUC's, by chance."""
    odds: Array | None = None
    """Of being a candidate: for each candidate, and then each calibration origin."""

    def p_values(self, ranking: Ranking, sizes: Array) -> Array:
        """Where the two differ, proxies count by how like the candidates they are.

        That is weighted conformal prediction (Tibshirani et al., 2019). It never lowers a p-value.
        """
        p = ranking.p_values.copy()
        if self.odds is None or self.auc - 2 * self.error < 0.5:
            return p
        own, theirs = self.odds[: len(p)], self.odds[len(p) :]
        for size, scores in ranking.calibration.items():
            order, asked = np.argsort(-scores), sizes == size
            above = np.searchsorted(-scores[order], -ranking.scores[asked], "right")
            weight = own[asked] + np.r_[0, np.cumsum(theirs[order])][above]
            p[asked] = np.maximum(p[asked], weight / (own[asked] + theirs.sum()))
        return np.minimum(p, 1)


def compare(case: Case) -> Likeness:
    size, unlike = case.common_size, _outliers(case)
    full, known = case.plan.sizes >= size, len(case.plan.calibration)
    if min(int(full.sum()), known) < _FOLDS:
        return Likeness(unlike)
    asked = [rows[:size] for rows in case.plan.candidates if len(rows) >= size]
    sums = _sums(case, asked, size)
    lengths = np.log1p(np.diff(sums.indptr))[:, None]
    features = sparse.hstack(
        [normalize(in_use(sums).sign()), (lengths - lengths.mean()) / 4], "csr"
    )
    is_candidate = np.arange(sums.shape[0]) < len(asked)
    places, guesses = np.r_[: len(asked), :known], np.zeros(sums.shape[0])
    for fold in range(_FOLDS):
        held = places % _FOLDS == fold
        shown = ~held & (places < _MOST_LEARNED_FROM)
        classifier = LogisticRegression(class_weight="balanced")
        classifier.fit(features[shown], is_candidate[shown])
        guesses[held] = classifier.decision_function(features[held])
    standard = (guesses - guesses.mean()) / (guesses.std() or 1)
    slope = LogisticRegression(alpha=0.1).fit(standard[:, None], is_candidate).coef_.item()
    found = np.exp(slope * standard)
    odds = np.full(len(full), np.median(found[is_candidate]))
    odds[full] = found[is_candidate]
    error = np.sqrt((1 / len(asked) + 1 / known) / 12)
    return Likeness(
        unlike, roc_auc_score(is_candidate, guesses), error, np.r_[odds, found[-known:]]
    )


def _outliers(case: Case) -> Array:
    unlike, known = np.zeros(len(case.names), bool), len(case.plan.calibration)
    for size in np.unique(case.plan.sizes) if known > 1 else ():
        asked = np.flatnonzero(case.plan.sizes == size)
        sums = _sums(case, [case.plan.candidates[at] for at in asked], size)
        squares = sums.power(2).sum(axis=1)
        # A proxy's likeness to the others leaves out its own rows.
        shared = sums @ sums[-known:].sum(axis=0)
        shared = np.r_[shared[:-known] / known, (shared - squares)[-known:] / (known - 1)]
        for values in (
            np.diff(sums.indptr),
            shared,
            *[np.maximum(squares - size, 0)] * int(size > 1),
        ):
            logs = np.log(values + 0.02 * np.median(values[-known:]) + 1e-6)
            low, middle, high = np.quantile(logs[-known:], [0.25, 0.5, 0.75])
            reach = max(_DEVIATIONS * (high - low) / 1.349, 0.1)
            least, most = (
                min(middle - reach, logs[-known:].min()),
                max(middle + reach, logs[-known:].max()),
            )
            unlike[asked] |= (logs[:-known] < least) | (logs[:-known] > most)
    return unlike


def _sums(case: Case, asked: list[Array], size: int) -> sparse.csr_array:
    """Of the word vectors of those candidates' bags, and then of the calibration's."""
    known = sums_by_bag(case.calibration_words, case.calibration_bags(size))
    return sparse.vstack([sums_by_bag(case.candidate_words, asked), known], "csr")
