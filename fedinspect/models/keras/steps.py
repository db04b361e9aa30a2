"""Clients' batches, laid out for compiled calls of many steps each."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fedinspect.arrays import Array, Inputs, Rows, each_input, values_in_row
from fedinspect.models.batches import batches
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.runtime import Tensor
from fedinspect.models.model import Recipe

_VALUES_PER_CALL = 4_000_000
_STATIC_STEPS_PER_CALL = 32
State = Sequence[Tensor]


class Steps(NamedTuple):
    """One call's batches, by (step, client, slot)."""

    bounds: Array
    """The number of its first step, and how many it has."""
    seeds: Array
    present: Array
    """Each row's weight in the loss, which is 0 in an empty slot."""
    labels: Array
    inputs: list[Array]
    static: bool
    """Whether it is filled up to a shape that is worth compiling for."""


class Stepper(ABC):
    """Local training, as compiled calls that each take a state through some `Steps`."""

    first: State

    @abstractmethod
    def advance(self, steps: Steps, state: State) -> State: ...

    @abstractmethod
    def result(self, state: State) -> tuple[Tensor, Tensor]:
        """The stack of weights, and each one's loss as a sum over the rows that it has seen."""


def runs_of_steps(
    network: Network,
    plan: Array,
    lengths: Array | None,
    x: Inputs,
    y: Array,
    recipe: Recipe,
    seeds: Sequence[int],
) -> Iterator[Steps]:
    """The plan's steps, in runs whose batches have one shape."""
    step_seeds = (np.asarray(seeds) + 1_000_003 * np.arange(len(plan))[:, None]) % (2**31 - 1)
    row_weights = np.array(recipe.class_weights)[y] if recipe.class_weights else np.ones(len(y))
    for steps, size, width in _calls(network, plan, lengths, x):
        slots = plan[steps, :, :size]
        static = network.static_shapes or (network.is_recurrent and size == recipe.batch_size)
        if static:
            slots = np.resize(slots, (_STATIC_STEPS_PER_CALL, *slots.shape[1:]))
        # An empty slot repeats a row of its batch, with no weight in the loss.
        index = np.where(slots >= 0, slots, np.maximum(slots[..., :1], 0))
        yield Steps(
            bounds=np.array([steps.start, steps.stop - steps.start], np.int32),
            seeds=np.resize(step_seeds[steps], slots.shape[:2]).astype(np.int32),
            present=np.where(slots >= 0, row_weights[index], 0).astype(np.float32),
            labels=y[index],
            inputs=each_input(x if lengths is None else x[:, :width], index),
            static=bool(static),
        )


def plan_steps(
    network: Network,
    clients: Sequence[Rows],
    lengths: Array | None,
    recipe: Recipe,
    seeds: Sequence[int],
) -> Array:
    """Numbers of rows by (step, client, slot), or -1 for an empty slot."""
    most = max(map(len, clients))
    size = recipe.batch_size if network.static_shapes else min(recipe.batch_size, most)
    plan = np.full((recipe.epochs * -(-most // size), len(clients), size), -1)
    first = 0
    for client, (rows, seed) in enumerate(zip(clients, seeds, strict=True)):
        own = batches(len(rows), lengths, size, recipe.epochs, seed)
        plan[: len(own), client] = np.where(own >= 0, own + first, -1)
        first += len(rows)
    return plan


def _calls(
    network: Network, plan: Array, lengths: Array | None, x: Inputs
) -> Iterator[tuple[slice, int, int]]:
    """Runs of steps whose batches have one shape: (steps, rows, tokens)."""
    shapes = np.tile([plan.shape[2], 0 if lengths is None else x.shape[1]], (len(plan), 1))
    most = _STATIC_STEPS_PER_CALL
    if network.needs_exact_batches or not (network.static_shapes or network.is_recurrent):
        shapes[:, 0] = (plan >= 0).sum(axis=2).max(axis=1)
    if not network.static_shapes:
        most = max(1, _VALUES_PER_CALL // (plan[0].size * values_in_row(x)))
        most = min(most, _STATIC_STEPS_PER_CALL) if network.is_recurrent else most
        if lengths is not None:
            shapes[:, 1] = np.where(plan >= 0, lengths[plan], 0).max(axis=(1, 2))
    changes = np.flatnonzero(np.diff(shapes, axis=0).any(axis=1)) + 1
    for first, end in pairwise([0, *changes, len(plan)]):
        for start in range(first, end, most):
            yield slice(start, min(start + most, end)), shapes[first, 0], shapes[first, 1]
