"""A cooperative game that evaluates coalitions in batches, and each only once."""

from collections.abc import Callable

import numpy as np

from fedinspect.arrays import Array


class Game:
    """A cooperative game. Calling it with coalitions gives their values.

    Args:
        players: how many there are.
        evaluate: takes a boolean matrix, a coalition to a row, and gives their values.

    Raises:
        ValueError: when called with rows of another length.

    Example:
        >>> Game(3, lambda members: members.sum(axis=1) ** 2)([[1, 1, 0]]).tolist()
        [4]
    """

    def __init__(self, players: int, evaluate: Callable[[Array], Array]) -> None:
        self.players = players
        self.requested = 0
        """Coalitions asked for, whether or not they were already known."""
        self._evaluate = evaluate
        self._known: dict[bytes, float] = {}

    def __call__(self, coalitions: Array) -> Array:
        coalitions = np.asarray(coalitions, bool).reshape(-1, self.players)
        keys = _keys(coalitions)
        self.requested += len(keys)
        new = {key: at for at, key in enumerate(keys) if key not in self._known}
        if new:
            rows = coalitions[list(new.values())]
            self.learn(rows, self._evaluate(rows))
        return np.array([self._known[key] for key in keys])

    def learn(self, coalitions: Array, values: Array) -> None:
        """Take in values that were computed elsewhere. A known value stays as it is."""
        for key, value in zip(_keys(coalitions), np.asarray(values).tolist(), strict=True):
            self._known.setdefault(key, value)


def all_coalitions(players: int) -> Array:
    """Row `i` has the players whose bits are set in `i`."""
    return (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)


def coefficients(coalitions: Array, shares: Array, renormalise: bool) -> Array:
    """How much of each client's update goes into each coalition's model."""
    weights: Array = coalitions * shares
    if renormalise:
        weights /= np.maximum(weights.sum(axis=1, keepdims=True), np.finfo(float).tiny)
    return weights


def _keys(coalitions: Array) -> list[bytes]:
    packed = np.ascontiguousarray(np.packbits(np.asarray(coalitions, bool), axis=1))
    keys: list[bytes] = packed.view(f"V{packed.shape[1]}").ravel().tolist()
    return keys
