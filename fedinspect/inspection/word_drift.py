"""How far fine-tuning moved each word's embedding."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from fedinspect.arrays import Array
from fedinspect.models.bert.checkpoint import Bert

_FEWEST_UNUSED = 50
_ABOVE_NOISE = 5
_ROUNDING = 1e-7


@dataclass(frozen=True)
class WordDrift:
    change: Array
    """By (token, unit), less the part along the row itself, which weight decay causes."""
    lengths: Array
    """Less the noise floor, and 0 for a row that can't be told from an unused one."""
    noise: float
    """The usual length of an unused row's change."""

    @property
    def touched(self) -> Array:
        return self.lengths > 0

    @property
    def typical(self) -> float:
        return float(np.median(self.lengths[self.touched])) if self.touched.any() else 0.0


def measure_drift(model: Bert, base: Bert) -> WordDrift:
    size = min(max(model.tokenizer.vocabulary.values()) + 1, len(base.words))
    words, start = model.words[:size], base.words[:size]
    for narrow in (ml_dtypes.bfloat16, np.float16):  # a model saved in 16 bits
        if np.array_equal(words[:64], words[:64].astype(narrow).astype(np.float32)):
            start = start.astype(narrow).astype(np.float32)
            break
    change = words - start
    along = np.einsum("ij,ij->i", change, start) / np.maximum(
        np.einsum("ij,ij->i", start, start), 1e-20
    )
    change -= along[:, None] * start
    lengths = np.linalg.norm(change, axis=1)
    unused = [at for token, at in model.tokenizer.vocabulary.items() if token.startswith("[unused")]
    quiet = lengths[unused] if len(unused) >= _FEWEST_UNUSED else np.sort(lengths)[: size // 50 + 1]
    noise = float(np.median(quiet))
    spread = max(float(np.quantile(quiet, 0.9)) - noise, _ROUNDING)
    # Rounding varies with a row's own size, which unused rows don't show.
    edge = max(noise + _ABOVE_NOISE * spread, min(4 * noise, 0.02 * np.quantile(lengths, 0.99)))
    above = np.sqrt(np.maximum(lengths**2 - noise**2, 0))
    return WordDrift(change, np.where(lengths > edge, above, 0), noise)
