"""Local training: many steps, and many small clients or coalitions, in one compiled call."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fedinspect.arrays import Array, Rows, joined
from fedinspect.models.keras import optimizers, runtime
from fedinspect.models.keras.network import Network, Pieces
from fedinspect.models.keras.row_wise import train_row_wise
from fedinspect.models.keras.runtime import Tensor, keras, ops
from fedinspect.models.keras.steps import plan_steps, runs_of_steps
from fedinspect.models.model import Part, Recipe, Trained


class _Terms(NamedTuple):
    """Which optional parts a compiled step has. Each would cost a pass over the weights."""

    pull: bool
    correction: bool
    momentum: bool
    clipping: bool


def train(network: Network, weights: Array, rows: Rows, recipe: Recipe, seed: int) -> Trained:
    return train_together(network, weights[None], [rows], recipe, [seed])[0]


def train_together(
    network: Network, starts: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
) -> list[Trained]:
    """Each client from one start, or one client from each start, as if one after the other."""
    count = max(len(starts), len(clients))
    if count > 1 and not network.stackable:
        pairs = list(zip(clients, seeds, strict=True))
        return [train(network, s, rows, recipe, seed) for s in starts for rows, seed in pairs]
    if recipe.row_wise:
        return [train_row_wise(network, starts[0], clients[0], recipe, seeds[0])]
    x = joined([rows.x for rows in clients])
    y = np.concatenate([rows.y for rows in clients]).astype(network.task.label_dtype)
    # A correction moves unused rows, as do weight decay and FedProx's pull together.
    corrected = recipe.correction is not None
    part = Part(x) if corrected or recipe.weight_decay * recipe.proximal_mu else network.reach(x)
    lengths = network.lengths(x)
    plan = plan_steps(network, clients, lengths, recipe, seeds)

    first = starts if count > 1 else part.take(starts[0])[None]
    start = ops.convert_to_tensor(np.broadcast_to(first, (count, first.shape[1])), "float32")
    moments = optimizers.first_state(network, recipe, count, first.shape[1])
    state = (start, np.zeros(count, np.float32), *moments)
    settings = np.array(
        [recipe.weight_decay, recipe.proximal_mu, recipe.momentum, recipe.clip_norm or 0],
        np.float32,
    )
    pull = bool(settings[:2].any()) or corrected
    terms = _Terms(pull, corrected, bool(recipe.momentum), bool(recipe.clip_norm))
    word_rate = recipe.embedding_learning_rate or recipe.learning_rate or 0.0
    count_of_rates = start.shape[1] if recipe.embedding_learning_rate else 1
    rates = np.full(count_of_rates, recipe.learning_rate or 0.0, np.float32)
    rates[network.words_start :] = word_rate
    correction = np.zeros(1) if recipe.correction is None else recipe.correction
    constants = (start, ops.convert_to_tensor(rates), ops.convert_to_tensor(correction, "float32"))
    for steps in runs_of_steps(network, plan, lengths, part.x, y, recipe, seeds):
        batches = steps.seeds, steps.present, steps.labels, *steps.inputs
        run = _compiled_steps(network, recipe.optimizer, terms, len(starts) > 1, steps.static)
        state = run(*state, *constants, steps.bounds, settings, *batches)

    trained, losses = np.asarray(state[0]), np.asarray(state[1])
    losses = losses / (np.array([len(rows) for rows in clients]) * recipe.epochs)
    unused_decay = (1 - word_rate * recipe.weight_decay) ** len(plan)
    return [
        Trained(part.put(one, starts[0], unused_decay), float(loss))
        for one, loss in zip(trained, losses, strict=True)
    ]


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

            slopes, (means, updated) = runtime.gradient(loss, weights)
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
