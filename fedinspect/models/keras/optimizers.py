"""One optimiser step on a stack's pieces: our compiled SGD and Adam, or Keras's own."""

from collections.abc import Sequence

import numpy as np

from fedinspect.models.keras.network import Network, Pieces, as_piece
from fedinspect.models.keras.runtime import Signature, Tensor, ops
from fedinspect.models.model import OWN, Recipe

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


def state_signature(network: Network, optimizer: str, momentum: bool) -> Signature:
    """Of a Keras optimiser's variables, or of Adam's two moments or SGD's one for each piece."""
    if optimizer == OWN:
        assert network.optimizer is not None
        return [(tuple(one.shape), one.dtype) for one in network.optimizer.variables]
    shapes = [(network.stack_shape[0], network.piece_sizes[at]) for at in network.moving]
    return [(shape, "float32") for shape in shapes] * (2 if optimizer == "adam" else momentum)


def first_state(network: Network, recipe: Recipe, count: int, size: int) -> list[Tensor]:
    """For a stack of `count` vectors of `size` weights."""
    if recipe.optimizer != OWN:
        signature = state_signature(network, recipe.optimizer, bool(recipe.momentum))
        return [ops.zeros((count, shape[1] or size)) for shape, _ in signature]
    assert network.optimizer is not None
    rate, changed = network.optimizer.learning_rate, recipe.learning_rate is not None
    return [
        np.asarray(recipe.learning_rate if changed and one is rate else one.numpy(), one.dtype)
        for one in network.optimizer.variables
    ]


def step(
    network: Network,
    optimizer: str,
    weights: Pieces,
    slopes: Pieces,
    state: Sequence[Tensor],
    count: Tensor,
    rates: Tensor,
    decay: Tensor | None,
    momentum: Tensor | None,
) -> tuple[Pieces, Sequence[Tensor]]:
    """The moving pieces after a step, and the new state. `count` numbers the steps from 1."""
    if optimizer == OWN:
        return _keras_step(network, weights, slopes, state)
    if optimizer == "adam":
        moments = zip(slopes, state[: len(slopes)], state[len(slopes) :], strict=True)
        moves, means, squares = zip(*(adam(*one, count) for one in moments), strict=True)
        slopes, state = list(moves), means + squares
    elif momentum is not None:
        slopes = state = [momentum * old + slope for old, slope in zip(state, slopes, strict=True)]
    return [
        network.constrained(at, piece - rates * (slope if decay is None else slope + decay * piece))
        for at, piece, slope in zip(network.moving, weights, slopes, strict=True)
    ], state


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
    network: Network, weights: Pieces, slopes: Pieces, state: Sequence[Tensor]
) -> tuple[Pieces, Sequence[Tensor]]:
    assert network.optimizer is not None
    arrays = (
        [*map(network.as_array, network.moving, one, strict=True)] for one in (slopes, weights)
    )
    moved, state = network.optimizer.stateless_apply(state, *arrays)
    return list(map(as_piece, moved)), state
