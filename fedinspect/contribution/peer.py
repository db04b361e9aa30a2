"""`peer`: `path` with the gradient from other clients' data, so that nobody scores itself."""

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.round import About, Round, Values
from fedinspect.seeds import generator

FOLDS = 2
SMALLEST_FOLD = 3
"""With two, each would learn the other's gradient from their sum."""
FEWEST_CLIENTS = FOLDS * SMALLEST_FOLD
PEER_POWER = 0.5
"""Peers differentiate the mean of `p ** PEER_POWER`, with p the probability of their label.

Log loss (power 0) is swayed by wrong labels, and power 1 sees less of noisy features.
"""


def draw_folds(clients: int, seed: int) -> Array:
    """Each client's fold. A new draw each round evens out the luck of who judges whom."""
    return generator(seed, "folds").permutation(clients) % FOLDS


def judged_by_others(projections: Array, folds: Array) -> Array:
    """From products by (fold, client), each client's product with the other fold's gradient."""
    values: Array = projections[1 - folds, np.arange(len(folds))]
    return values


@About("the server, by masked projection", real=True, projection="peer", needs_updates=False)
def peer(round: Round) -> Values:
    return round.projected("peer")
