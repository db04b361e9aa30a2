"""Which rows go together in training."""

import numpy as np

from fedinspect.arrays import Array

# Rows are sorted by length within this many batches: little padding, yet a new mix each epoch.
_BATCHES_SORTED_TOGETHER = 32


def epoch(count: int, lengths: Array | None, size: int, random: np.random.Generator) -> Array:
    """Row numbers, a batch to a line; a short batch is filled up with -1."""
    order = random.permutation(count)
    if lengths is not None:
        pools = np.arange(count) // (size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((-lengths[order], pools))]
    batches = np.full((-(-count // size), size), -1)
    batches.ravel()[:count] = order
    return batches if lengths is None else random.permutation(batches)


def batches(count: int, lengths: Array | None, size: int, epochs: int, seed: int) -> Array:
    """All of a client's batches in a round, whatever the framework."""
    random = np.random.default_rng(seed)
    return np.concatenate([epoch(count, lengths, size, random) for _ in range(epochs)])
