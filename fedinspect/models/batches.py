"""Which rows go together, in training and in evaluation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fedinspect.arrays import Array
from fedinspect.models import runtime
from fedinspect.models.network import Network

# Rows are sorted by length within this many batches: little padding, yet a new mix each epoch.
_BATCHES_SORTED_TOGETHER = 32
_TOKENS_PER_PASS = 4096
_ROWS_PER_PASS = 4096
_GPU_FACTOR = 8


class Pass(NamedTuple):
    """One evaluation call. `x` may end in repeats of its first rows, beyond `len(rows)`."""

    rows: Array
    x: Array


def epoch(count: int, lengths: Array | None, size: int, random: np.random.Generator) -> Array:
    """Row numbers, a batch to a line; a short batch is filled up with -1."""
    order = random.permutation(count)
    if lengths is not None:
        pools = np.arange(count) // (size * _BATCHES_SORTED_TOGETHER)
        order = order[np.lexsort((-lengths[order], pools))]
    batches = np.full((-(-count // size), size), -1)
    batches.ravel()[:count] = order
    return batches if lengths is None else random.permutation(batches)


def passes(network: Network, x: Array) -> Iterator[Pass]:
    """Batches that fit the processor's cache, with rows of like length together."""
    lengths = network.lengths(x)
    factor = _GPU_FACTOR if runtime.HAS_GPU else 1
    order = np.arange(len(x)) if lengths is None else np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(x):
        if lengths is None:
            size, width = min(len(x), _ROWS_PER_PASS), None
        else:
            width = x.shape[1] if runtime.STATIC_SHAPES else int(lengths[order[start]])
            size = max(1, factor * _TOKENS_PER_PASS // width)
        index = order[start : start + size]
        filled = np.resize(index, size) if runtime.STATIC_SHAPES else index
        yield Pass(index, x[filled, :width])
        start += size
