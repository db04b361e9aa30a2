"""The paper's diversity measures, on unit vectors, in time linear in the rows.

All are similarities: higher means less diverse.
"""

import numpy as np
from scipy import sparse
from sklearn.preprocessing import normalize

from fedinspect.arrays import Array
from fedinspect.inspection.words import in_use, sums_by_bag

MOST_VENDI_ORIGINS = 4000
_DRAWS_AT_ONCE = 50


class Similarities:
    """Of bags of rows. Where a method takes weights, they are by (draw, bag)."""

    def __init__(self, vectors: sparse.csr_array, bags: list[Array]) -> None:
        self._sums = in_use(sums_by_bag(vectors, bags)).astype(np.float64)
        self._rows = np.array([len(bag) for bag in bags], float)
        lengths = vectors.multiply(vectors).sum(axis=1)
        self._with_self = np.array([lengths[bag].sum() for bag in bags], float)
        self._squares = self._sums.multiply(self._sums).sum(axis=1)
        self._centres = normalize(self._sums) if bags else self._sums
        self._has_words = self._squares > 0

    def of_rows(self, weights: Array) -> Array:
        """Definition 1: the mean cosine of two different rows."""
        within = weights @ (self._squares - self._with_self)
        between = _squared_lengths(weights, self._sums) - weights**2 @ self._squares
        pairs = (weights @ self._rows) ** 2 - weights**2 @ self._rows**2
        return _ratio(within + between, pairs + weights @ (self._rows * (self._rows - 1)))

    def of_origins(self, weights: Array) -> Array:
        """The mean of Definition 3 over the bags."""
        between = _squared_lengths(weights, self._centres) - weights**2 @ self._has_words
        return _ratio(between, weights.sum(axis=1) ** 2 - (weights**2).sum(axis=1))

    def by_origin(self, chosen: Array) -> Array:
        """Algorithm 1: each chosen bag's mean cosine to the other chosen bags' mean vectors."""
        centres = self._centres[np.flatnonzero(chosen)]
        others = centres @ centres.sum(axis=0) - self._has_words[chosen]
        return _ratio(others, np.full(len(others), len(others) - 1.0))

    def within_origins(self) -> Array:
        """Definition 1 inside each bag; NaN for a bag of one row."""
        return _ratio(self._squares - self._with_self, self._rows * (self._rows - 1))

    def within(self, weights: Array) -> Array:
        return _ratio(weights @ np.nan_to_num(self.within_origins()), weights @ (self._rows > 1))

    def vendi(self, chosen: Array) -> float:
        """How many wholly unlike origins would be as diverse (Friedman and Dieng, 2023)."""
        centres = self._centres[np.flatnonzero(chosen & self._has_words)]
        if not 0 < centres.shape[0] <= MOST_VENDI_ORIGINS:
            return np.nan
        shares = np.linalg.eigvalsh((centres @ centres.T).toarray()) / centres.shape[0]
        shares = shares[shares > 1e-12]
        return float(np.exp(-shares @ np.log(shares)))


def _squared_lengths(weights: Array, vectors: sparse.csr_array) -> Array:
    pieces = (weights[at : at + _DRAWS_AT_ONCE] for at in range(0, len(weights), _DRAWS_AT_ONCE))
    return np.concatenate([((piece @ vectors) ** 2).sum(axis=1) for piece in pieces])


def _ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(np.shape(top), np.nan), where=bottom > 1e-9)
