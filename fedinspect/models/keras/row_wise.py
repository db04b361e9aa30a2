"""Local training in which the word table's optimiser works row by row.

Adam's momentum and step count are shared by all rows, so how far a rare word moves tells at which
step it came, and so whose it is. Here a step moves only its batch's rows, each by RMSprop on a
count of its own: a word that was seen once has moved equally far on every client.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fedinspect.arrays import Array
from fedinspect.models.keras import optimizers, runtime
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.runtime import Tensor, ops
from fedinspect.models.keras.steps import State, Stepper, Steps
from fedinspect.models.model import Recipe


class RowWiseStepper(Stepper):
    """Adam for the encoder, and the row-wise steps for the table that ends the weights."""

    def __init__(self, network: Network, weights: Array, recipe: Recipe) -> None:
        parts = np.split(weights, [network.words_start])
        encoder, words = (ops.convert_to_tensor(part, "float32") for part in parts)
        words = ops.reshape(words, (-1, network.layout.shapes[-1][1]))
        self._spare, table = len(words), ops.pad(words, ((0, 1), (0, 0)))  # it takes the padding
        zeros = ops.zeros_like(encoder), ops.zeros_like(table), ops.zeros((len(table), 1))
        self.first = encoder, table, zeros[0], *zeros, np.zeros(1, np.float32)
        rates = recipe.learning_rate, recipe.embedding_learning_rate or recipe.learning_rate
        settings = (*rates, recipe.weight_decay, recipe.proximal_mu, recipe.clip_norm or 0)
        self._settings = np.array(settings, np.float32)
        self._run = _compiled_steps(network, any(settings[2:4]), bool(recipe.clip_norm))

    def advance(self, steps: Steps, state: State) -> State:
        ids, touched = _renumbered(steps.inputs[0][:, 0], self._spare, steps.static)
        batches = steps.seeds[:, 0], steps.present[:, 0], steps.labels[:, 0], ids, touched
        return self._run(*state, *self.first[:2], steps.bounds, self._settings, *batches)

    def result(self, state: State) -> tuple[Tensor, Tensor]:
        return ops.concatenate([state[0], ops.ravel(state[1][:-1])])[None], state[-1]


def _renumbered(ids: Array, spare: int, static: bool) -> tuple[Array, Array]:
    """Each step's ids as places among its own rows, and those rows, filled up with `spare`."""
    own = [np.unique(batch[batch >= 0]) for batch in ids]
    most = ids[0].size if static else max(map(len, own))
    touched, places = np.full((len(ids), most), spare, np.int32), ids.copy()
    for at, rows in enumerate(own):
        touched[at, : len(rows)] = rows
        np.copyto(places[at], np.searchsorted(rows, ids[at]), where=ids[at] >= 0)
    return places, touched


@lru_cache(maxsize=8)
def _compiled_steps(network: Network, pulls: bool, clips: bool) -> Callable[..., Any]:
    size, width = network.words_start, network.layout.shapes[-1][1]

    def steps(*arguments: Tensor) -> tuple[Tensor, ...]:
        *first_state, first_encoder, first_table, bounds, settings = arguments[:-5]
        seeds, present, y, ids, touched = arguments[-5:]
        rate, word_rate, decay, mu, clip_norm = ops.unstack(settings)

        def step(at: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
            encoder, table, mean, square, squares, counts, total = state
            own = touched[at]

            def flat(encoder: Tensor, table: Tensor) -> Tensor:
                return ops.concatenate([encoder, ops.reshape(ops.take(table, own, 0), (-1,))])

            def loss(weights: Tensor) -> tuple[Tensor, Tensor]:
                batch = [ids[at]], y[at], present[at], seeds[at]
                found, _ = network.training_loss([weights], *batch)
                return found, found

            weights = flat(encoder, table)
            slope, found = runtime.gradient(loss, weights)
            if clips:
                slope *= clip_norm / ops.maximum(ops.norm(slope), clip_norm)
            if pulls:
                slope += mu * (weights - flat(first_encoder, first_table))
            count = ops.cast(bounds[0] + at + 1, "float32")
            move, mean, square = optimizers.adam(slope[:size], mean, square, count)
            rows, by_row = (ops.reshape(one[size:], (-1, width)) for one in (weights, slope))
            seen = ops.take(counts, own, 0) + 1
            row_move, row_squares = optimizers.rmsprop(by_row, ops.take(squares, own, 0), seen)
            if pulls:
                move, row_move = move + decay * encoder, row_move + decay * rows
            changes = (table, rows - word_rate * row_move), (squares, row_squares), (counts, seen)
            table, squares, counts = (ops.scatter_update(a, own[:, None], b) for a, b in changes)
            total += found * ops.sum(ops.sign(present[at]))
            return at + 1, encoder - rate * move, table, mean, square, squares, counts, total

        return tuple(ops.while_loop(lambda at, *_: at < bounds[1], step, (0, *first_state)))[1:]

    dense, table = ((size,), "float32"), ((None, width), "float32")
    signature = [
        *(dense, table, dense, dense, table, ((None, 1), "float32"), ((1,), "float32")),
        *(dense, table, ((2,), "int32"), ((5,), "float32")),
        *(((None,), "int32"), ((None, None), "float32"), *network.signature(None, None)),
        ((None, None), "int32"),
    ]
    return runtime.compiled(steps, signature, network.static_shapes)
