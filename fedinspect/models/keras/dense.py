"""Training steps that move all of a stack's weights, many to a compiled call."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from fedinspect.arrays import Array
from fedinspect.models.keras import optimizers, runtime
from fedinspect.models.keras.network import Network, Pieces
from fedinspect.models.keras.runtime import Tensor, keras, ops
from fedinspect.models.keras.steps import State, Stepper, Steps
from fedinspect.models.model import Recipe


class _Terms(NamedTuple):
    """Which optional parts a compiled step has. Each would cost a pass over the weights."""

    pull: bool
    correction: bool
    momentum: bool
    clipping: bool


class DenseStepper(Stepper):
    """For a stack of weight vectors, with a client for each or with `shared_rows`."""

    def __init__(self, network: Network, stack: Array, recipe: Recipe, shared_rows: bool) -> None:
        (count, size), start = stack.shape, ops.convert_to_tensor(stack, "float32")
        moments = optimizers.first_state(network, recipe, count, size)
        self.first = start, np.zeros(count, np.float32), *moments
        self._settings = np.array(
            [recipe.weight_decay, recipe.proximal_mu, recipe.momentum, recipe.clip_norm or 0],
            np.float32,
        )
        corrected = recipe.correction is not None
        pull = bool(self._settings[:2].any()) or corrected
        terms = _Terms(pull, corrected, bool(recipe.momentum), bool(recipe.clip_norm))
        self._kind = network, recipe.optimizer, terms, shared_rows
        rates = np.full(1, recipe.learning_rate or 0.0, np.float32)
        if recipe.embedding_learning_rate:
            rates = rates.repeat(size)
            rates[network.words_start :] = recipe.embedding_learning_rate
        correction = np.zeros(1) if recipe.correction is None else recipe.correction
        self._constants = start, *(ops.convert_to_tensor(a, "float32") for a in (rates, correction))

    def advance(self, steps: Steps, state: State) -> State:
        run = _compiled_steps(*self._kind, steps.static)
        batches = steps.seeds, steps.present, steps.labels, *steps.inputs
        return run(*state, *self._constants, steps.bounds, self._settings, *batches)

    def result(self, state: State) -> tuple[Tensor, Tensor]:
        return state[0], state[1]


@lru_cache(maxsize=16)
def _compiled_steps(
    network: Network, optimizer: str, terms: _Terms, shared_rows: bool, static: bool
) -> Callable[..., Any]:
    moments = optimizers.state_signature(network, optimizer, terms.momentum)

    def moving(pieces: Pieces) -> Pieces:
        return [pieces[at] for at in network.moving]

    def replaced(pieces: Pieces, moved: Pieces) -> Pieces:
        new = dict(zip(network.moving, moved, strict=True))
        return [new.get(at, piece) for at, piece in enumerate(pieces)]

    def steps(stack: Tensor, total: Tensor, *arguments: Tensor) -> tuple[Tensor, ...]:
        first_state, rest = list(arguments[: len(moments)]), arguments[len(moments) :]
        start, rates, correction, bounds, settings, seeds, present, y, *x = rest
        decay, mu, momentum, clip_norm = ops.unstack(settings)

        def adjusted(slopes: Pieces, weights: Pieces) -> Pieces:
            if network.loss_scale != 1:  # as Keras does, a step that overflows is skipped
                finite = ops.all(ops.stack([ops.all(ops.isfinite(one)) for one in slopes]))
                slopes = [ops.where(finite, one / network.loss_scale, 0.0) for one in slopes]
            if terms.clipping:
                length = ops.sqrt(sum(ops.sum(ops.square(one), 1, True) for one in slopes))
                slopes = [one * (clip_norm / ops.maximum(length, clip_norm)) for one in slopes]
            if terms.pull:
                pulled = zip(slopes, weights, anchors, corrections, strict=True)
                slopes = [one + (mu * (at - anchor) + more) for one, at, anchor, more in pulled]
            return slopes

        def step(at: Tensor, *state: Any) -> tuple[Any, ...]:
            pieces, total, own = state
            weights, counts = moving(pieces), ops.sum(ops.sign(present[at]), axis=1)

            def loss(weights: Pieces) -> tuple[Tensor, tuple[Tensor, Pieces]]:
                batch = [one[at] for one in x], y[at], present[at], seeds[at]
                means, updated = _losses(network, replaced(pieces, weights), *batch, shared_rows)
                return ops.sum(means) * network.loss_scale, (means, updated)

            gradient: Callable[..., Any] = partial(runtime.gradient, loss)
            if network.pools and not static:
                gradient = runtime.apart(gradient)
            slopes, (means, updated) = gradient(weights)
            count = ops.cast(bounds[0] + at + 1, "float32")
            optional = decay if terms.pull else None, momentum if terms.momentum else None
            moved, own = optimizers.step(
                network, optimizer, weights, adjusted(slopes, weights), own, count, rates, *optional
            )
            if network.stackable and not shared_rows:  # a client with fewer batches has finished
                pairs = zip(moved, weights, strict=True)
                moved = [ops.where(counts[:, None] > 0, new, old) for new, old in pairs]
            new = replaced(updated, moved), total + means * counts, list(own)
            return at + 1, *keras.tree.map_structure(_shaped_like, new, state)

        anchors = moving(network.pieces(start))
        corrections = moving(network.pieces(correction)) if terms.correction else [0] * len(anchors)
        first = 0, network.pieces(stack), total, first_state
        _, pieces, total, own = ops.while_loop(lambda at, *_: at < bounds[1], step, first)
        return ops.concatenate(pieces, 1), total, *own

    stack = network.stack_shape
    slots = (None, 1 if shared_rows else stack[0], None)
    signature = [
        (stack, "float32"),
        (stack[:1], "float32"),
        *moments,
        (stack, "float32"),
        *[((None,), "float32")] * 2,
        ((2,), "int32"),
        ((4,), "float32"),
        (slots[:2], "int32"),
        (slots, "float32"),
        *network.signature(*slots),
    ]
    return runtime.compiled(steps, signature, static)


def _shaped_like(new: Tensor, old: Tensor) -> Tensor:
    """A loop's graph must know that its state keeps its shape."""
    return ops.reshape(new, ops.shape(old))


def _losses(
    network: Network,
    stack: Pieces,
    x: list[Tensor],
    y: Tensor,
    present: Tensor,
    seeds: Tensor,
    shared_rows: bool,
) -> tuple[Tensor, Pieces]:
    """Each weight vector's loss on its batch, and the stack with its statistics updated."""
    first = [one[0] for one in x]
    if not network.stackable:
        loss, updated = network.training_loss(stack, first, y[0], present[0], seeds[0])
        return ops.reshape(loss, (1,)), updated
    # Stackable networks have no dropout, statistics, regularisers or loss of their own.
    if shared_rows:
        outputs = ops.vectorized_map(lambda weights: network.apply(weights, first), stack)
    else:
        outputs = ops.vectorized_map(lambda own: network.apply(*own), (stack, x))
    return network.mean_loss(outputs, y, present), stack
