"""What `eval` can be. Each takes log probabilities by (..., row, class); higher is better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedinspect.arrays import Array
from fedinspect.errors import InputError

Metric = Callable[[Array, Array], Array]


def negative_log_loss(labels: Array, log_probabilities: Array) -> Array:
    mean: Array = log_probabilities[..., np.arange(len(labels)), labels].mean(axis=-1)
    return mean


def accuracy(labels: Array, log_probabilities: Array) -> Array:
    mean: Array = (log_probabilities.argmax(axis=-1) == labels).mean(axis=-1)
    return mean


@dataclass(frozen=True)
class UserMetric:
    """A user's `function(labels, probabilities)`, which sees one model at a time."""

    function: Callable[[Array, Array], float]

    def __call__(self, labels: Array, log_probabilities: Array) -> Array:
        models = np.exp(log_probabilities).reshape(-1, *log_probabilities.shape[-2:])
        values = np.array([float(self.function(labels, model)) for model in models])
        if not np.isfinite(values).all():
            raise InputError(
                "contribution.eval returned NaN or infinity. It must give a finite number."
            )
        return values.reshape(log_probabilities.shape[:-2])


BUILT_IN: dict[str, Metric] = {"loss": negative_log_loss, "accuracy": accuracy}
