"""What each word's drift says of how the training set used it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingRegressor

from fedinspect.arrays import Array
from fedinspect.inspection.corpus import Corpus
from fedinspect.inspection.word_drift import FEWEST_TOUCHED, WordDrift

_MOST_CLASSES = 10
_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9, 0.97, 1.0])
# The vocabulary grows ever more slowly, so beyond the corpus its last slope is too steep.
_SLOWING = 0.8


@dataclass(frozen=True)
class Usage:
    """Arrays are by token, and zero for one that wasn't touched."""

    rows: int
    """The estimated size of the training set; 0 if nothing can be seen."""
    counts: Array
    """The estimated number of training rows with the token."""
    leanings: Array
    """By (token, class): how far it was pushed towards the class, in standard deviations."""
    directions: Array
    """Unit vectors, with the directions that all tokens share damped."""


def estimate_usage(drift: WordDrift, corpus: Corpus, rows: Array) -> Usage:
    """`rows` of the corpus stand in for text like the training set's."""
    touched, has = drift.touched, corpus.has_early[rows]
    labels = np.eye(corpus.rows.y.max() + 1)[corpus.rows.y[rows]][:, :_MOST_CLASSES]
    counts, leanings = np.zeros(len(touched)), np.zeros((len(touched), labels.shape[1]))
    directions = np.zeros_like(drift.change)
    if touched.sum() < FEWEST_TOUCHED or not has.nnz:
        return Usage(0, counts, leanings, directions)
    change, frequency = drift.change[touched], has.sum(axis=0)[touched]
    units = change / np.linalg.norm(change, axis=1, keepdims=True)
    centred = units - units.mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(units))
    whitening = axes / np.sqrt(np.maximum(variances, 0) + 1e-6)

    size, typical_counts = _like_training_set(has, int(touched.sum()))
    ranks = rankdata(_busyness(change, whitening, frequency))
    counts[touched] = typical_counts[(ranks - 1).astype(int)]

    towards = ((labels - labels.mean(axis=0)).T @ has)[:, touched] / np.sqrt(frequency + 5)
    # One step of power iteration settles each class's direction on the drift's main axes.
    pushes = change @ (units.T @ (units @ (units.T @ towards.T)))
    leanings[touched] = standard_within(pushes, np.floor(2 * np.log2(counts[touched])).astype(int))
    damped = centred @ whitening
    directions[touched] = damped / np.maximum(np.linalg.norm(damped, axis=1, keepdims=True), 1e-12)
    return Usage(size, counts, leanings, directions)


def _busyness(change: Array, whitening: Array, frequency: Array) -> Array:
    """Orders tokens by how often they occurred, whatever the optimiser was.

    A drift's length says little, but its shape says much: Adam moves all units of a token seen
    once by the same amount. How shape goes with use is learned from the model itself, with each
    token's frequency in our own text as a noisy stand-in for its count.
    """
    places = np.round(_QUANTILES * (change.shape[1] - 1)).astype(int)
    spread = np.sort(np.abs(change), axis=1)[:, places]
    whitened = change @ whitening
    parts = (change, whitened, whitened[:, : 3 * change.shape[1] // 4])
    shape = np.log(np.column_stack([*(np.linalg.norm(p, axis=1) for p in parts), spread]) + 1e-12)
    shape = np.column_stack([shape, shape[:, len(parts) : -1] - shape[:, -1:]])
    model = HistGradientBoostingRegressor(
        max_iter=60, max_leaf_nodes=15, early_stopping=False, random_state=0
    )
    model.set_params(min_samples_leaf=min(50, len(shape) // 10))
    return model.fit(shape, np.log1p(frequency)).predict(shape)


def _like_training_set(has: sparse.csr_array, tokens: int) -> tuple[int, Array]:
    """The number of rows that have so many different tokens, and those tokens' sorted counts."""
    by_token = has.tocsc()
    by_token.sort_indices()
    first_rows = np.sort(by_token.indices[by_token.indptr[:-1][np.diff(by_token.indptr) > 0]])
    if tokens <= len(first_rows):
        size = taken = int(first_rows[tokens - 1]) + 1
    else:
        taken = has.shape[0]
        slope = np.log2(len(first_rows) / max(1, np.searchsorted(first_rows, taken // 2)))
        size = round(
            taken * min(1e4, (tokens / len(first_rows)) ** (1 / max(_SLOWING * slope, 0.1)))
        )
    counts = np.sort(has[:taken].sum(axis=0))[-tokens:] * (size / taken)
    return size, np.maximum(1, np.round(counts))


def standard_within(values: Array, groups: Array) -> Array:
    standard = np.zeros_like(values)
    for group in np.unique(groups):
        own = values[groups == group]
        standard[groups == group] = (own - own.mean(axis=0)) / (own.std(axis=0) + 1e-30)
    return standard
