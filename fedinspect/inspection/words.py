"""A representation of texts that depends on no model."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.preprocessing import normalize

from fedinspect.arrays import Array

# Rarer words count alike: their counts in the reference are mostly chance.
_RAREST = 5
# Rare words tell a topic. Powers from 2 to 4 found narrow sets about equally well.
_TOPICAL = 3
# A word is a run of letters or digits, or one character of a script written without spaces.
_WORD = (
    r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2,}"
)


class WordVectors:
    """Unit vectors of which words a text has, each weighted by how rare it is in a reference."""

    def __init__(self, reference: Array) -> None:
        rows_with = _has_words(reference).sum(axis=0)
        self._weights = np.log(2 + len(reference) / np.maximum(rows_with, _RAREST)).astype(
            np.float32
        )

    def __call__(self, texts: Array) -> sparse.csr_array:
        vectors = _has_words(texts)
        vectors.data *= self._weights[vectors.indices]
        return normalize(vectors, copy=False) if len(texts) else vectors

    def vocabularies(self, vectors: sparse.csr_array, bags: list[Array]) -> sparse.csr_array:
        """By bag: which words it has at all, with far more weight on the rare ones."""
        words = sums_by_bag(vectors, bags)
        words.data = self._weights[words.indices] ** _TOPICAL
        return words


def _has_words(texts: Array) -> sparse.csr_array:
    hasher = HashingVectorizer(
        token_pattern=_WORD,
        stop_words="english",
        binary=True,
        norm=None,
        alternate_sign=False,
        dtype=np.float32,
    )
    return sparse.csr_array(hasher.transform(texts if len(texts) else [""]))[: len(texts)]


def in_use(vectors: sparse.csr_array) -> sparse.csr_array:
    """Without the columns that are all zero."""
    columns, indices = np.unique(vectors.indices, return_inverse=True)
    return sparse.csr_array(
        (vectors.data, indices, vectors.indptr), (vectors.shape[0], max(1, len(columns)))
    )


def sums_by_bag(vectors: sparse.csr_array, bags: list[Array]) -> sparse.csr_array:
    rows = np.concatenate([np.empty(0, int), *bags])
    starts = np.r_[0, np.cumsum([len(bag) for bag in bags], dtype=int)]
    picks = sparse.csr_array(
        (np.ones(len(rows), np.float32), rows, starts), (len(bags), vectors.shape[0])
    )
    return picks @ vectors
