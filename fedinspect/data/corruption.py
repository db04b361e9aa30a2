"""Noise in a client's features and labels."""

import numpy as np

from fedinspect.arrays import Array


def noisy_features(x: Array, deviation: float, random: np.random.Generator) -> Array:
    return x + random.normal(0, deviation, x.shape).astype(np.float32)


def noisy_tokens(ids: Array, share: float, vocabulary: int, random: np.random.Generator) -> Array:
    """Replace a share of the tokens, but neither padding nor a row's first and last."""
    inner = np.zeros(ids.shape, bool)
    inner[:, 1:-1] = ids[:, 2:] >= 0
    replaced = inner & (random.random(ids.shape) < share)
    return np.where(replaced, random.integers(vocabulary, size=ids.shape, dtype=ids.dtype), ids)


def noisy_labels(y: Array, share: float, classes: int, random: np.random.Generator) -> Array:
    """The labels with that share of the rows given another class, or another row's targets."""
    wrong = random.permutation(len(y))[: round(share * len(y))]
    noisy = y.copy()
    if y.ndim == 1:
        noisy[wrong] = (y[wrong] + random.integers(1, classes, len(wrong))) % classes
    else:
        noisy[wrong] = y[random.integers(len(y), size=len(wrong))]
    return noisy
