"""How far fine-tuning moved each word's embedding, and which it didn't move at all."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from scipy.optimize import minimize_scalar

from fedinspect.arrays import Array
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.word_table import WordTable

FEWEST_TOUCHED = 50
_FEWEST_UNUSED = 50
_ABOVE_NOISE = 5
_ROUNDING = 1e-7
_NOISY = 1e-3  # of a row's own length
_ONE_WAY = 0.5
_FAINT, _MOST_FAINT = 10, 0.02
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class WordDrift:
    """The change in a word table."""

    change: Array
    """By (token, unit), less the part along the row itself, which weight decay causes."""
    lengths: Array
    """Less the noise floor, and 0 for a row that can't be told from an unused one."""
    noise: float
    """The usual length of an unused row's change."""
    edge: float
    """The length above which a row counts as moved."""
    decay: float
    """What weight decay has multiplied every row by."""
    is_noisy: bool
    is_tied: bool
    """Whether unused rows were all pushed one way, as an output layer's are."""

    @property
    def touched(self) -> Array:
        return self.lengths > 0

    @property
    def typical(self) -> float:
        return float(np.median(self.lengths[self.touched])) if self.touched.any() else 0.0

    @property
    def is_sharp(self) -> bool:
        """Whether a gap parts moved rows from the rest, so that none hides among the unmoved."""
        return bool(np.mean(self.lengths[self.touched] < _FAINT * self.edge) < _MOST_FAINT)

    def moved_rows(self, after: Array | None, before: Array | None) -> Array:
        """Which rows of another of the model's tables have moved."""
        if after is None or before is None or after.shape != before.shape:
            return np.zeros(0, bool)
        narrow = _saved_as(after)
        if narrow is None:
            return np.linalg.norm(_across(after, before), axis=1) > _FAINT * self.edge
        each = (_beyond_rounding(after, factor * before, narrow) for factor in (self.decay, 1))
        return np.minimum(*each) > _FAINT * self.edge


def measure_drift(model: WordTable | Bert, base: WordTable | Bert) -> WordDrift:
    """For each of the model's tokens. One that the base lacks is taken as unmoved."""
    vocabulary = model.tokenizer.vocabulary
    change = np.zeros((max(vocabulary.values()) + 1, model.words.shape[1]), np.float32)
    size = min(len(change), len(base.words), len(model.words))
    words, start = model.words[:size], base.words[:size]
    pieces = [slice(at, min(at + _ROWS_AT_ONCE, size)) for at in range(0, size, _ROWS_AT_ONCE)]
    for piece in pieces:
        change[piece] = _across(words[piece], start[piece])
    lengths, sizes = _lengths(change[:size]), np.maximum(_lengths(start), 1e-10)
    unused = [at for token, at in vocabulary.items() if token.startswith("[unused") and at < size]
    quietest = np.argsort(lengths / sizes, kind="stable")[: size // 50 + 1]
    quiet = np.array(unused) if len(unused) >= _FEWEST_UNUSED else quietest
    decay = float(np.median(_along(words[quiet], start[quiet])))
    if (narrow := _saved_as(words)) is not None:
        # Rounding hides small moves from a row's length, but not from its smallest entries.
        decay = _decay_before_rounding(words[quiet], start[quiet], decay, narrow)
        lengths = np.concatenate(
            [_beyond_rounding(words[piece], decay * start[piece], narrow) for piece in pieces]
        )
    noise, usual = float(np.median(lengths[quiet])), float(np.median(sizes[quiet]))
    spread = max(float(np.quantile(lengths[quiet], 0.9)) - noise, _ROUNDING)
    edge = max(noise + _ABOVE_NOISE * spread, min(4 * noise, 0.02 * np.quantile(lengths, 0.99)))
    is_noisy = noise > _NOISY * usual
    # Unlike noise, rounding grows with a row's own size.
    moved = lengths > edge * (1 if is_noisy else np.maximum(sizes / usual, 1))
    above = np.sqrt(np.maximum(lengths**2 - noise**2, 0)) * moved
    units = change[quiet] / np.maximum(_lengths(change[quiet]), 1e-20)[:, None]
    is_tied = noise > _FAINT * _ROUNDING and np.linalg.norm(units.mean(axis=0)) > _ONE_WAY
    above = np.pad(above, (0, len(change) - size))
    return WordDrift(change, above, noise, float(edge), decay, is_noisy, bool(is_tied))


def _lengths(rows: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", rows, rows))


def _along(after: Array, before: Array) -> Array:
    squares = np.maximum(np.einsum("ij,ij->i", before, before), 1e-20)
    return 1 + np.einsum("ij,ij->i", after - before, before).astype(float) / squares


def _across(after: Array, before: Array) -> Array:
    return after - before - (_along(after, before) - 1).astype(np.float32)[:, None] * before


def _saved_as(table: Array) -> Any:
    """The 16-bit type that it was rounded to, if any."""
    sample = table[:: 1 + len(table) // 256]
    kinds = (ml_dtypes.bfloat16, np.float16)
    return next((kind for kind in kinds if (sample == sample.astype(kind)).all()), None)


def _beyond_rounding(after: Array, unmoved: Array, narrow: Any) -> Array:
    """By row: the length of the change that rounding can't explain."""
    half_step = np.spacing(np.abs(after).astype(narrow)).astype(np.float32) / 2
    return _lengths(np.maximum(np.abs(after - unmoved) - half_step, 0))


def _decay_before_rounding(after: Array, before: Array, guess: float, narrow: Any) -> float:
    def unexplained(factor: float) -> float:
        return float(_beyond_rounding(after, factor * before, narrow).sum())

    bounds = guess - 2**-8, guess + 2**-8
    found = minimize_scalar(unexplained, bounds=bounds, options={"xatol": 1e-8}).x
    return min((1.0, float(found)), key=unexplained)
