"""One optimiser step on a stack of flat weights: our compiled SGD and Adam, or Keras's own."""

from collections.abc import Sequence

import numpy as np

from fedinspect.arrays import Layout, flatten
from fedinspect.models.keras import runtime
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.runtime import Tensor, ops
from fedinspect.models.model import OWN, Recipe

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


def first_state(network: Network, recipe: Recipe, start: Tensor) -> tuple[Tensor, Tensor]:
    """Adam's two moments, or else a spare after the momentum or a Keras optimiser's variables."""
    spare = np.zeros((len(start), 1), np.float32)
    if recipe.optimizer == "adam":
        return (ops.zeros_like(start),) * 2
    if recipe.optimizer != OWN:
        return ops.zeros_like(start) if recipe.momentum else spare, spare
    assert network.optimizer is not None
    rate, changed = network.optimizer.learning_rate, recipe.learning_rate is not None
    values = [
        np.asarray(recipe.learning_rate if changed and variable is rate else variable.numpy())
        for variable in network.optimizer.variables
    ]
    return flatten(values)[None], spare


def step(
    network: Network,
    optimizer: str,
    weights: Tensor,
    slope: Tensor,
    state: Sequence[Tensor],
    count: Tensor,
    rates: Tensor,
    decay: Tensor | None,
    momentum: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The new weights and state. `count` numbers the steps from 1."""
    mean, square = state
    if optimizer == OWN:
        return *_keras_step(network, weights, slope, mean), square
    if optimizer == "adam":
        slope, mean, square = adam(slope, mean, square, count)
    elif momentum is not None:
        slope = mean = momentum * mean + slope
    moved = weights - rates * (slope if decay is None else slope + decay * weights)
    return network.constrained(moved), mean, square


def adam(slope: Tensor, mean: Tensor, square: Tensor, count: Tensor) -> tuple[Tensor, ...]:
    """Adam's move at a rate of 1, and its new moments."""
    # The moments are kept as sums, and only the scalars make means of them.
    mean, square = _BETA_1 * mean + slope, _BETA_2 * square + ops.square(slope)
    root = _root_of_weight(count)
    factor = root * (1 - _BETA_1) / (1 - _BETA_1**count)
    return factor * (mean / (ops.sqrt(square) + _EPSILON * root)), mean, square


def rmsprop(slope: Tensor, square: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """Adam without momentum: its move, and its new second moment."""
    square = _BETA_2 * square + ops.square(slope)
    # With Adam's epsilon, a first move's size would show how small the gradient was.
    return _root_of_weight(count) * (slope / (ops.sqrt(square) + _EPSILON**2)), square


def _root_of_weight(count: Tensor) -> Tensor:
    return ops.sqrt((1 - _BETA_2**count) / (1 - _BETA_2))


def _keras_step(
    network: Network, weights: Tensor, slope: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    optimizer, layout = network.optimizer, network.layout
    assert optimizer is not None
    starts = np.cumsum([0, *layout.sizes[:-1]])
    moving = [
        at
        for at, start in enumerate(starts)
        if network.trainable is None or network.trainable[start]
    ]
    arrays, slopes = runtime.unflatten(weights, layout), runtime.unflatten(slope, layout)
    slots = Layout.of(
        [np.empty(variable.shape, variable.dtype) for variable in optimizer.variables]
    )
    moved, variables = optimizer.stateless_apply(
        runtime.unflatten(state, slots),
        [slopes[at] for at in moving],
        [arrays[at] for at in moving],
    )
    for at, array in zip(moving, moved, strict=True):
        arrays[at] = array
    return runtime.flatten(arrays)[None], runtime.flatten(variables)[None]
