"""Local training: many steps, and many small clients, in one compiled call."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fedinspect.arrays import Array, Rows
from fedinspect.models import runtime
from fedinspect.models.batches import epoch
from fedinspect.models.network import Network, Part
from fedinspect.models.runtime import Tensor, ops
from fedinspect.models.stacking import apply_stacked, label_log_probability, stack_shape

_VALUES_PER_CALL = 4_000_000
_STATIC_STEPS_PER_CALL = 32
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class Recipe:
    """The optimiser starts afresh in each call, as a federated client's does each round."""

    epochs: int = 1
    batch_size: int = 16
    optimizer: str = "adam"
    learning_rate: float = 1e-3
    embedding_learning_rate: float | None = None
    """For BERT's word table; None means `learning_rate`."""
    weight_decay: float = 0.0
    proximal_mu: float = 0.0


class Trained(NamedTuple):
    weights: Array
    loss: float


def train(network: Network, weights: Array, rows: Rows, recipe: Recipe, seed: int) -> Trained:
    return train_together(network, weights, [rows], recipe, [seed])[0]


def train_together(
    network: Network, weights: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
) -> list[Trained]:
    """Train a copy of `weights` on each client's rows, as if one after the other."""
    if len(clients) > 1 and not network.stackable:
        pairs = zip(clients, seeds, strict=True)
        return [train(network, weights, rows, recipe, seed) for rows, seed in pairs]
    x = np.concatenate([rows.x for rows in clients])
    y = np.concatenate([rows.y for rows in clients]).astype(np.int32)
    # Weight decay and FedProx's pull move unused rows in a way that has no closed form together.
    whole = recipe.weight_decay > 0 and recipe.proximal_mu > 0
    part = Part(x) if whole else network.reach(x)
    lengths = network.lengths(x)
    plan = _plan(clients, lengths, recipe, seeds)
    step_seeds = (np.asarray(seeds) + 1_000_003 * np.arange(len(plan))[:, None]) % (2**31 - 1)

    start = ops.convert_to_tensor(np.tile(part.take(weights), (len(clients), 1)))
    zeros = ops.zeros_like(start)
    state = (start, zeros, zeros, np.zeros(len(clients), np.float32))
    run = _compiled_steps(network, recipe.optimizer, recipe.weight_decay + recipe.proximal_mu > 0)
    word_rate = recipe.embedding_learning_rate or recipe.learning_rate
    rates = np.full(start.shape[1], recipe.learning_rate, np.float32)
    rates[network.words_start :] = word_rate
    constants = (start, ops.convert_to_tensor(rates))
    settings = np.array([recipe.weight_decay, recipe.proximal_mu], np.float32)
    for steps, size, width in _calls(plan, lengths, part.x):
        slots = plan[steps, :, :size]
        # An empty slot repeats a row of its batch, with no weight in the loss.
        index = np.where(slots >= 0, slots, np.maximum(slots[..., :1], 0))
        present = (slots >= 0).astype(np.float32)
        batches = [part.x[:, :width][index], y[index], present, step_seeds[steps].astype(np.int32)]
        if runtime.STATIC_SHAPES:
            batches = [np.resize(a, (_STATIC_STEPS_PER_CALL, *a.shape[1:])) for a in batches]
        bounds = np.array([steps.start, len(slots)], np.int32)
        state = run(*state, *constants, *batches, bounds, settings)

    trained, losses = ops.convert_to_numpy(state[0]), ops.convert_to_numpy(state[3])
    unused_decay = (1 - word_rate * recipe.weight_decay) ** len(plan)
    return [
        Trained(part.put(one, weights, unused_decay), float(loss) / (len(rows) * recipe.epochs))
        for one, loss, rows in zip(trained, losses, clients, strict=True)
    ]


def _plan(
    clients: Sequence[Rows], lengths: Array | None, recipe: Recipe, seeds: Sequence[int]
) -> Array:
    """Numbers of rows by (step, client, slot), or -1 for an empty slot."""
    most = max(map(len, clients))
    size = recipe.batch_size if runtime.STATIC_SHAPES else min(recipe.batch_size, most)
    plan = np.full((recipe.epochs * -(-most // size), len(clients), size), -1)
    first = 0
    for client, (rows, seed) in enumerate(zip(clients, seeds, strict=True)):
        random = np.random.default_rng(seed)
        epochs = [epoch(len(rows), lengths, size, random) for _ in range(recipe.epochs)]
        batches = np.concatenate(epochs)
        plan[: len(batches), client] = np.where(batches >= 0, batches + first, -1)
        first += len(rows)
    return plan


def _calls(plan: Array, lengths: Array | None, x: Array) -> Iterator[tuple[slice, int, int]]:
    """Runs of steps whose batches have one shape: (steps, rows, width)."""
    shapes = np.tile([plan.shape[2], x.shape[1]], (len(plan), 1))
    most = _STATIC_STEPS_PER_CALL
    if not runtime.STATIC_SHAPES:
        most = max(1, _VALUES_PER_CALL // (plan[0].size * x[0].size))
        shapes[:, 0] = (plan >= 0).sum(axis=2).max(axis=1)
        if lengths is not None:
            shapes[:, 1] = np.where(plan >= 0, lengths[plan], 0).max(axis=(1, 2))
    changes = np.flatnonzero(np.diff(shapes, axis=0).any(axis=1)) + 1
    for first, end in zip([0, *changes], [*changes, len(plan)], strict=True):
        for start in range(first, end, most):
            yield slice(start, min(start + most, end)), shapes[first, 0], shapes[first, 1]


@lru_cache(maxsize=16)
def _compiled_steps(network: Network, optimizer: str, pulled: bool) -> Callable[..., Any]:
    def steps(*arguments: Tensor) -> tuple[Tensor, ...]:
        *state, start, rates, x, y, present, seeds, bounds, settings = arguments
        decay, mu = ops.unstack(settings)

        def step(at: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
            weights, mean, square, total = state
            counts = ops.sum(present[at], axis=1)

            def loss(weights: Tensor) -> tuple[Tensor, tuple[Tensor, Tensor]]:
                logits, updated = apply_stacked(network, weights, x[at], seeds[at])
                fit = label_log_probability(logits, y[at], network.classes)
                sums = -ops.sum(fit * present[at], axis=1)
                return ops.sum(sums / ops.maximum(counts, 1.0)), (sums, updated)

            slope, (sums, updated) = runtime.gradient(loss, weights)
            if pulled:
                slope += mu * (weights - start)
            if optimizer == "adam":
                count = ops.cast(bounds[0] + at + 1, "float32")
                # The moments are kept as sums, and only the scalars make means of them.
                mean = _BETA_1 * mean + slope
                square = _BETA_2 * square + ops.square(slope)
                root = ops.sqrt((1 - _BETA_2**count) / (1 - _BETA_2))
                factor = root * (1 - _BETA_1) / (1 - _BETA_1**count)
                slope = factor * (mean / (ops.sqrt(square) + _EPSILON * root))
            moved = weights - rates * (slope + decay * weights if pulled else slope)
            if network.trainable is not None:
                moved = ops.where(network.trainable, moved, updated)
            if network.stackable:  # a client with fewer batches than its cohort has finished
                moved = ops.where(counts[:, None] > 0, moved, weights)
            shaped = (ops.reshape(new, ops.shape(weights)) for new in (moved, mean, square))
            return at + 1, *shaped, ops.reshape(total + sums, ops.shape(total))

        return tuple(ops.while_loop(lambda at, *_: at < bounds[1], step, (0, *state)))[1:]

    stack = stack_shape(network)
    slots = (None, stack[0], None)
    signature = [
        *[(stack, "float32")] * 3,
        (stack[:1], "float32"),
        (stack, "float32"),
        (stack[1:], "float32"),
        ((*slots, *network.input_shape), network.input_dtype),
        (slots, "int32"),
        (slots, "float32"),
        (slots[:2], "int32"),
        ((2,), "int32"),
        ((2,), "float32"),
    ]
    return runtime.compiled(steps, signature)
