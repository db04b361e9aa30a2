"""The paper's method: a layer's outputs, reduced to one vector a bag, and a light classifier."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.config import AuditConfig, LayerOptions
from fedinspect.errors import InputError, suggest
from fedinspect.inspection.case import Case
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.subject import Shadow, Subject
from fedinspect.models.bert.config import PADDING

_CLASSIFIERS = {
    "logistic": LogisticRegression(max_iter=1000, class_weight="balanced"),
    "forest": RandomForestClassifier(class_weight="balanced", random_state=0),
    "neighbours": KNeighborsClassifier(),
    "svm": SVC(class_weight="balanced"),
}
_PERCENTILES = (20, 25, 40, 50, 60, 75, 80)
_BINS = 32
_WIDEST = 4096


def layer_outputs(subject: Subject, bags: Bags, layer: str) -> Iterator[Array]:
    """For each bag, one of the nine layers of the paper's Table I."""
    if layer in ("ep", "ed", "d", "c"):
        subject.pooled(bags.all_rows)  # all rows at once is faster than bag by bag
    for rows in bags.rows:
        ids = subject.corpus.rows.x[rows]
        if layer in ("me", "te", "pe"):  # the preprocessor's mask, token ids and type ids
            yield {"me": ids != PADDING, "te": np.maximum(ids, 0), "pe": ids * 0}[layer].astype(
                np.float32
            )
        elif layer in ("ee", "es"):
            states = subject.hidden_states(rows)
            yield states if layer == "ee" else states[:, -1]
        else:  # `default` is `pooled_output`, and so is dropout's output outside training
            yield subject.logits(rows) if layer == "c" else subject.pooled(rows)


def statistics(values: Array) -> Array:
    spread = [values.var(), values.std()]
    return np.r_[
        values.max(), values.min(), values.mean(), np.percentile(values, _PERCENTILES), spread
    ]


def histogram(values: Array, low: float, high: float) -> Array:
    """A density, as the paper defines it. Counts would give away the size of the bag."""
    return np.histogram(values.clip(low, high), _BINS, (low, high))[0] / values.size


def _classifier(choice: Any) -> Any:
    if isinstance(choice, str) and ":" not in choice:
        if choice not in _CLASSIFIERS:
            raise InputError(f"There is no classifier {choice!r}. {suggest(choice, _CLASSIFIERS)}")
        choice = _CLASSIFIERS[choice]
    return clone(plugins.instance(plugins.load("classifiers", choice)))


class LayerOutputs:
    def __init__(self, options: LayerOptions | None = None) -> None:
        """Without `options`, those of the inspection's settings."""
        self._given = options

    def check(self, config: AuditConfig) -> None:
        _classifier((self._given or config.layers).classifier)

    def prepare(self, case: Case) -> None:
        self._options = self._given or case.config.layers

    def fit(self, shadows: Sequence[Shadow]) -> None:
        first = shadows[0]
        sample = list(
            layer_outputs(
                first.subject, first.bags[np.arange(len(first.bags)) < 8], self._options.layer
            )
        )
        self._low = min(float(values.min()) for values in sample)
        self._high = max(self._low + 1e-6, *(float(values.max()) for values in sample))
        self._width = min(_WIDEST, max(values.size for values in sample))
        features = np.concatenate(
            [self._features(shadow.subject, shadow.bags) for shadow in shadows]
        )
        self._classifier: Any = make_pipeline(
            StandardScaler(), _classifier(self._options.classifier)
        )
        self._classifier.fit(features, np.concatenate([shadow.members for shadow in shadows]))

    def score(self, subject: Subject, bags: Bags) -> Array:
        """The classifier's probability less the threshold: above zero is the paper's "member"."""
        features = self._features(subject, bags)
        if hasattr(self._classifier, "predict_proba"):
            return self._classifier.predict_proba(features)[:, 1] - self._options.threshold
        return expit(self._classifier.decision_function(features)) - self._options.threshold

    def _features(self, subject: Subject, bags: Bags) -> Array:
        reduce = {
            "concatenation": self._concatenation,
            "statistics": statistics,
            "histogram": lambda values: histogram(values, self._low, self._high),
        }[self._options.featuriser]
        return np.array(
            list(map(reduce, layer_outputs(subject, bags, self._options.layer))), np.float32
        )

    def _concatenation(self, values: Array) -> Array:
        """Folded past `_WIDEST` values, with fixed random signs, which keeps inner products."""
        flat = np.pad(values.ravel(), (0, -values.size % self._width))
        if len(flat) > self._width:
            flat = flat * (
                1 - 2 * np.random.default_rng(0).integers(2, size=len(flat), dtype=np.int8)
            )
        return flat.reshape(-1, self._width).sum(axis=0)
