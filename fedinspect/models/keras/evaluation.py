"""Outputs and gradients of many weight vectors on one fixed set of rows."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from fedinspect.arrays import Array, Inputs, Rows, each_input, values_in_row
from fedinspect.models.keras import runtime
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.runtime import Tensor, ops
from fedinspect.models.model import Evaluator

_TOKENS_PER_PASS = 4096
_ROWS_PER_PASS = 4096
_VALUES_PER_PASS = 2**20
_MULTIPLICATIONS_PER_PASS = 2e10
_MULTIPLICATIONS_IN_STACK = 2e9  # every model's activations are in memory at once
_GPU_FACTOR = 8


def passes(network: Network, x: Inputs) -> Iterator[tuple[Array, list[Array]]]:
    """Row numbers and their inputs, in batches that fit the processor's cache.

    Rows of like length go together. With static shapes, inputs end in repeats of their first rows.
    """
    lengths, count = network.lengths(x), x.shape[0]
    factor = _GPU_FACTOR if runtime.HAS_GPU else 1
    order = np.arange(count) if lengths is None else np.argsort(-lengths, kind="stable")
    start = 0
    while start < count:
        if lengths is None:
            fitting = min(
                _VALUES_PER_PASS / values_in_row(x), _MULTIPLICATIONS_PER_PASS / network.row_cost(x)
            )
            size, width = min(count, _ROWS_PER_PASS, math.ceil(factor * fitting)), None
        else:
            width = x.shape[1] if network.static_shapes else int(lengths[order[start]])
            size = max(1, factor * _TOKENS_PER_PASS // width)
        index = order[start : start + size]
        filled = np.resize(index, size) if network.static_shapes else index
        yield index, each_input(x if width is None else x[:, :width], filled)
        start += size


class KerasEvaluator(Evaluator):
    """A network's compiled passes over some rows."""

    def __init__(self, network: Network, rows: Rows) -> None:
        self._network, self.task = network, network.task
        self.labels = rows.y.astype(self.task.label_dtype)
        self.part = network.reach(rows.x)
        self.cost = network.row_cost(rows.x) * len(rows)

    def outputs(self, stack: Array) -> Array:
        network, run = self._network, _compiled_outputs(self._network)
        outputs = np.empty((len(stack), len(self.labels), self.task.units))
        step = max(1, int(_MULTIPLICATIONS_IN_STACK / self.cost)) if network.stackable else 1
        for start in range(0, len(stack), step):
            weights = ops.convert_to_tensor(stack[start : start + step], "float32")
            found = [(index, run(weights, *x)) for index, x in passes(network, self.part.x)]
            for index, output in found:
                outputs[start : start + step, index] = np.asarray(output)[:, : len(index)]
        return self.task.normalised(outputs)

    def gradient(
        self, weights: Array, power: float, unit_weights: Array, share: slice = slice(None)
    ) -> Array:
        run = _compiled_gradient(self._network)
        at = ops.convert_to_tensor(weights, "float32")
        total = ops.zeros_like(at)
        for index, x in list(passes(self._network, self.part.x))[share]:
            shares = np.float32(np.arange(len(x[0])) < len(index)) / len(self.labels)
            y = self.labels[np.resize(index, len(x[0]))]
            total = run(total, at, shares, unit_weights, power, y, *x)
        return np.asarray(total)


@lru_cache(maxsize=16)
def _compiled_outputs(network: Network) -> Callable[..., Any]:
    def outputs(stack: Tensor, *x: Tensor) -> Tensor:
        if network.stackable:
            return ops.vectorized_map(lambda own: network.apply(own, x), network.pieces(stack))
        return network.apply(network.pieces(stack), x)[None]

    signature = [(network.stack_shape, "float32"), *network.signature(None)[1:]]
    return runtime.compiled(outputs, signature, network.static_shapes)


@lru_cache(maxsize=16)
def _compiled_gradient(network: Network) -> Callable[..., Any]:
    def add(*arguments: Tensor) -> Tensor:
        total, at, shares, unit_weights, power, y, *x = arguments

        def objective(weights: Tensor) -> tuple[Tensor, None]:
            outputs = network.apply(network.pieces(weights), x)
            fit = network.log_likelihood(outputs, y, unit_weights)
            return ops.sum(shares * ops.stop_gradient(ops.exp(power * fit)) * fit), None

        return total + runtime.gradient(objective, at)[0]

    signature = [*[((None,), "float32")] * 4, ((), "float32"), *network.signature(None)]
    return runtime.compiled(add, signature, network.static_shapes)
