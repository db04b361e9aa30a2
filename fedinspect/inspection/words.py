"""A representation of texts that depends on no model and on no other text."""

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import HashingVectorizer

from fedinspect.arrays import Array

# A word is a run of letters or digits, or one character of a script written without spaces.
_WORD = (
    r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]|[^\W\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{2,}"
)


def word_vectors(texts: Array) -> sparse.csr_array:
    """Unit vectors of which words a text has, less common English ones."""
    hasher = HashingVectorizer(
        token_pattern=_WORD,
        stop_words="english",
        binary=True,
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
