"""Tasks: what the labels mean, and so the loss, the metrics and the trivial baseline."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import expit, log_softmax

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.errors import InputError, suggest
from fedinspect.models import metrics
from fedinspect.models.metrics import Metric

LOSS = "loss"
_SAFE_EXPONENT = 80  # whose exponential even float32 holds
_SURE = 5.0  # the logit of a model that is nearly certain


@dataclass(frozen=True)
class Task(ABC):
    """What a model's outputs stand for. They are logits, or values in the target's units."""

    names: tuple[str, ...]
    """Of the classes or the targets, one for each output."""
    name: ClassVar[str]
    headline: ClassVar[str]
    """The bounded metric that a model is judged by, unless the user names another."""
    metrics: ClassVar[tuple[Metric, ...]]
    label_dtype: ClassVar[str] = "float32"

    @property
    def units(self) -> int:
        return len(self.names)

    def normalised(self, outputs: Array) -> Array:
        """Outputs as the metrics take them."""
        return outputs

    @abstractmethod
    def predictions(self, outputs: Array) -> Array:
        """Normalised outputs as users take them: probabilities, or values."""

    @abstractmethod
    def trivial(self, labels: Array) -> Array:
        """The normalised outputs of the best model that ignores its inputs."""

    @abstractmethod
    def perfect(self, labels: Array) -> Array:
        """The normalised outputs of a model that is right on every row."""

    def unit_weights(self, labels: Array) -> Array:
        """A weight for each output's loss that frees it of the target's units."""
        return np.ones(self.units, np.float32)

    def metric(self, reference: Any, labels: Array, setting: str) -> Metric:
        """A metric by name, or a user's function of the labels and the predictions."""
        name, known = plugins.name_of(reference), {metric.name: metric for metric in self.metrics}
        if isinstance(reference, str) and ":" not in reference:
            name = name.replace("-", "_").replace(" ", "_").replace("\u00b2", "2")
            if name not in known:
                raise InputError(
                    f"{setting} can't be {name!r} for {self.name}. {suggest(name, known)}"
                )
            return known[name]
        function = plugins.load("metrics", reference)
        metric = Metric(name, partial(_users_metric, function, self), bounded=False)
        right = self.perfect(labels)
        wrong = right[np.random.default_rng(0).permutation(len(right))]
        if metric(labels, right) < metric(labels, wrong):
            raise InputError(
                f"{setting} must be higher for a better model, but {name} is lower for right "
                "predictions than for random ones. For a loss, return its negative."
            )
        return metric


class Classification(Task):
    """One class for each row, with cross-entropy as the loss."""

    name, headline, label_dtype = "classification", "accuracy", "int32"
    metrics = (
        Metric(LOSS, metrics.log_likelihood, bounded=False),
        Metric("accuracy", metrics.accuracy),
        Metric("balanced_accuracy", metrics.balanced_accuracy),
        Metric("f1", metrics.class_f1),
        Metric("auc", metrics.class_auc),
    )

    def normalised(self, outputs: Array) -> Array:
        if not max(outputs.max(initial=0), -outputs.min(initial=0)) < _SAFE_EXPONENT:
            return log_softmax(outputs, axis=-1)
        # Finding each row's largest, which only large logits need, would be most of the work.
        return outputs - np.log(np.einsum("...u->...", np.exp(outputs)))[..., None]

    def predictions(self, outputs: Array) -> Array:
        return np.exp(outputs)

    def trivial(self, labels: Array) -> Array:
        counts = np.bincount(labels, minlength=self.units) + 1e-9
        return np.tile(np.log(counts / counts.sum()), (len(labels), 1))

    def perfect(self, labels: Array) -> Array:
        return self.normalised(2 * _SURE * np.eye(self.units)[labels])


class Multilabel(Task):
    """Any number of labels for each row, with their mean binary cross-entropy as the loss."""

    name, headline = "multilabel", "auc"
    metrics = (
        Metric(LOSS, metrics.label_log_likelihood, bounded=False),
        Metric("accuracy", metrics.label_accuracy),
        Metric("f1", metrics.label_f1),
        Metric("auc", metrics.label_auc),
    )

    def predictions(self, outputs: Array) -> Array:
        return expit(outputs)

    def trivial(self, labels: Array) -> Array:
        rates = labels.mean(axis=0, dtype=float).clip(1e-9, 1 - 1e-9)
        return np.tile(np.log(rates / (1 - rates)), (len(labels), 1))

    def perfect(self, labels: Array) -> Array:
        return _SURE * (2.0 * labels - 1)


class Regression(Task):
    """One or more values for each row, with their mean squared error as the loss."""

    name, headline = "regression", "r2"
    metrics = (
        Metric(LOSS, metrics.negative_squared_error, bounded=False),
        Metric("mae", metrics.negative_absolute_error, bounded=False),
        Metric("r2", metrics.r2),
    )

    def predictions(self, outputs: Array) -> Array:
        return outputs

    def trivial(self, labels: Array) -> Array:
        return np.tile(labels.mean(axis=0, dtype=float), (len(labels), 1))

    def perfect(self, labels: Array) -> Array:
        return labels.astype(float)

    def unit_weights(self, labels: Array) -> Array:
        variances = labels.var(axis=0, dtype=float)
        return (1 / np.where(variances > 0, variances, 1)).astype(np.float32)


TASKS: dict[str, type[Task]] = {
    "classification": Classification,
    "multilabel": Multilabel,
    "regression": Regression,
}


def _users_metric(
    function: Callable[[Array, Array], float], task: Task, labels: Array, outputs: Array, _: Array
) -> Array:
    """It sees one model at a time, and a single target as a vector."""
    models = task.predictions(outputs).reshape(-1, *outputs.shape[-2:])
    if task.units == 1:
        labels, models = labels[:, 0], models[..., 0]
    values = np.array([float(function(labels, model)) for model in models])
    if not np.isfinite(values).all():
        raise InputError(
            "contribution.eval returned NaN or infinity. It must give a finite number."
        )
    return values.reshape(*outputs.shape[:-2], 1)
