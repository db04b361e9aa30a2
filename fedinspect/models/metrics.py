"""Metrics of many models at once, under many weightings of the rows. Higher is always better.

Each takes the labels, outputs by (..., row, unit) and weights by (row, weighting) that sum to 1
over the rows. It gives values by (..., weighting), so that a bootstrap is one more product.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedinspect.arrays import Array


@dataclass(frozen=True)
class Metric:
    """A measure of a model's outputs on labelled rows."""

    name: str
    weighted: Callable[[Array, Array, Array], Array]
    bounded: bool = True
    """Whether it lies from 0 to 1, once cut at zero."""

    def __call__(self, labels: Array, outputs: Array) -> Array:
        """The value of each model, with all rows counting alike."""
        return self.weighted(labels, outputs, np.full((len(labels), 1), 1 / len(labels)))[..., 0]


def log_likelihood(labels: Array, log_probabilities: Array, weights: Array) -> Array:
    return log_probabilities[..., np.arange(len(labels)), labels] @ weights


def accuracy(labels: Array, log_probabilities: Array, weights: Array) -> Array:
    return (log_probabilities.argmax(axis=-1) == labels) @ weights


def balanced_accuracy(labels: Array, log_probabilities: Array, weights: Array) -> Array:
    totals = np.eye(labels.max() + 1)[labels].T @ weights
    return accuracy(labels, log_probabilities, weights / totals[labels] / len(np.unique(labels)))


def class_f1(labels: Array, log_probabilities: Array, weights: Array) -> Array:
    """The F1 score of the second of two classes, or the mean over more."""
    classes = _scored_classes(labels, log_probabilities)
    said = log_probabilities.argmax(axis=-1)[..., None] == classes
    return _f1(labels[:, None] == classes, said, weights)


def class_auc(labels: Array, log_probabilities: Array, weights: Array) -> Array:
    """The area under the ROC curve; for many classes, the mean of each against the rest."""
    classes = _scored_classes(labels, log_probabilities)
    return label_auc(labels[:, None] == classes, log_probabilities[..., classes], weights)


def label_log_likelihood(labels: Array, logits: Array, weights: Array) -> Array:
    return -np.logaddexp(0, logits * (1 - 2 * labels)).mean(axis=-1) @ weights


def label_accuracy(labels: Array, logits: Array, weights: Array) -> Array:
    return ((logits > 0) == labels).mean(axis=-1) @ weights


def label_f1(labels: Array, logits: Array, weights: Array) -> Array:
    return _f1(labels > 0, logits > 0, weights)


def label_auc(labels: Array, scores: Array, weights: Array) -> Array:
    """The mean area under the ROC curve, over the labels that some rows have and some lack."""
    varying = np.flatnonzero(labels.any(axis=0) & ~labels.all(axis=0))
    areas = np.full((*scores.shape[:-2], max(1, len(varying)), weights.shape[1]), 0.5)
    for model in np.ndindex(scores.shape[:-2]):
        for at, label in enumerate(varying):
            order = np.argsort(own := scores[model][:, label])
            ties = np.flatnonzero(np.diff(own[order], prepend=-np.inf) != 0)
            positive = np.add.reduceat(weights[order] * (labels[order, label, None] > 0), ties)
            negative = np.add.reduceat(weights[order], ties) - positive
            below = np.cumsum(negative, axis=0) - negative / 2
            areas[model][at] = (positive * below).sum(0) / (positive.sum(0) * negative.sum(0))
    return areas.mean(axis=-2)


def negative_squared_error(targets: Array, values: Array, weights: Array) -> Array:
    return -np.square(values - targets).mean(axis=-1) @ weights


def negative_absolute_error(targets: Array, values: Array, weights: Array) -> Array:
    return -np.abs(values - targets).mean(axis=-1) @ weights


def r2(targets: Array, values: Array, weights: Array) -> Array:
    """The share of the variance that is explained, as a mean over the targets."""
    centred = targets - targets.mean(axis=0, dtype=float)
    variances = np.square(centred).T @ weights - np.square(centred.T @ weights)
    errors = np.square(values - targets).swapaxes(-1, -2) @ weights
    return 1 - (errors / np.maximum(variances, np.finfo(np.float32).tiny)).mean(axis=-2)


def _scored_classes(labels: Array, outputs: Array) -> Array:
    return np.array([1]) if outputs.shape[-1] == 2 else np.unique(labels)


def _f1(truth: Array, said: Array, weights: Array) -> Array:
    right = (truth & said).swapaxes(-1, -2) @ weights
    total = truth.T @ weights + said.swapaxes(-1, -2) @ weights
    return (2 * right / np.maximum(total, np.finfo(float).tiny)).mean(axis=-2)
