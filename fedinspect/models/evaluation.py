"""Predictions and gradients of many weight vectors on one fixed set of rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import log_softmax

from fedinspect.arrays import Array, Rows
from fedinspect.models import runtime
from fedinspect.models.batches import passes
from fedinspect.models.network import Network
from fedinspect.models.runtime import Tensor, ops
from fedinspect.models.stacking import apply_stacked, label_log_probability, stack_shape


class Evaluator:
    """Takes weights as `part.take` gives them: only those that the rows can reach."""

    def __init__(self, network: Network, rows: Rows) -> None:
        self.network = network
        self.labels = rows.y.astype(np.int32)
        self.part = network.reach(rows.x)
        self.cost = network.row_cost(rows.x) * len(rows)
        self._passes = list(passes(network, self.part.x))

    def log_probabilities(self, stack: Array) -> Array:
        """By (weight vector, row, class), in float64."""
        run = _compiled_logits(self.network)
        logits = np.empty((len(stack), len(self.labels), self.network.classes))
        step = len(stack) if self.network.stackable else 1
        for start in range(0, len(stack), step):
            weights = ops.convert_to_tensor(stack[start : start + step], "float32")
            outputs = [run(weights, x) for _, x in self._passes]
            for (index, _), output in zip(self._passes, outputs, strict=True):
                logits[start : start + step, index] = np.asarray(output)[:, : len(index)]
        normalised: Array = log_softmax(logits, axis=-1)
        return normalised

    def predict(self, weights: Array) -> Array:
        """Log probabilities by (row, class), for one full weight vector."""
        predicted: Array = self.log_probabilities(self.part.take(weights)[None])[0]
        return predicted

    def gradient(self, weights: Array, power: float = 0.0, passes: slice = slice(None)) -> Array:
        """The gradient of the mean of `p**power / power`, with p the label's probability.

        Power 0 is the mean log probability, and power 1 the mean probability. The gradients
        from disjoint slices of the passes add up to the whole.
        """
        run = _compiled_gradient(self.network)
        at = ops.convert_to_tensor(weights, "float32")
        total = ops.zeros_like(at)
        for index, x in self._passes[passes]:
            shares = np.float32(np.arange(len(x)) < len(index)) / len(self.labels)
            total = run(total, at, x, np.resize(self.labels[index], len(x)), shares, power)
        return np.asarray(total)


@lru_cache(maxsize=16)
def _compiled_logits(network: Network) -> Callable[..., Any]:
    return runtime.compiled(
        lambda stack, x: apply_stacked(network, stack, x, None)[0],
        [(stack_shape(network), "float32"), ((None, *network.input_shape), network.input_dtype)],
    )


@lru_cache(maxsize=16)
def _compiled_gradient(network: Network) -> Callable[..., Any]:
    def add(*arguments: Tensor) -> Tensor:
        total, at, x, labels, shares, power = arguments

        def objective(weights: Tensor) -> tuple[Tensor, None]:
            fit = label_log_probability(network.apply(weights, x, None)[0], labels, network.classes)
            return ops.sum(shares * ops.stop_gradient(ops.exp(power * fit)) * fit), None

        return total + runtime.gradient(objective, at)[0]

    vector = ((None,), "float32")
    inputs = ((None, *network.input_shape), network.input_dtype)
    return runtime.compiled(
        add, [vector, vector, inputs, ((None,), "int32"), vector, ((), "float32")]
    )
