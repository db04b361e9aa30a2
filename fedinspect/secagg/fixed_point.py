"""Real vectors as words, within bounds that rule out wrapping around.

An upload is a client's update times its share of the examples. Its length is at most 2**42 units
and a direction's 2**20, so neither a sum of a million uploads nor an inner product reaches 2**63.
Words of 32 bits are the low halves of these, where `width` shows that they are enough.
"""

import math

import numpy as np

from fedinspect.arrays import Array

UNIT = 2.0**-30
LONGEST_UPLOAD = 2.0**42 * UNIT
MOST_CLIENTS = 2**20
_DIRECTION_LENGTH = 2.0**20
_BLOCK = 2**16  # values that fit the processor's cache
# Adding this leaves the nearest integer in a float's low bits, several times faster than a cast.
_ROUNDER = np.float64(1.5 * 2**52)


class NotRepresentableError(ValueError):
    """The vector can't be encoded without changing it."""


def encode(values: Array, share: float = 1.0, out: Array | None = None) -> Array:
    """Words for `share` times `values`, written into `out` if that is given."""
    words = np.empty(len(values), np.uint64) if out is None else out
    lengths = []
    for start in range(0, len(values), _BLOCK):
        span = slice(start, start + _BLOCK)
        with np.errstate(over="ignore", invalid="ignore"):
            units = values[span].astype(np.float64)
            units *= share / UNIT
            lengths.append(_length(units))
            units += _ROUNDER
            bits = units.view(np.uint64)
            words[span] = np.subtract(bits, _ROUNDER.view(np.uint64), out=bits)
    length = math.hypot(*lengths) * UNIT
    if not np.isfinite(length):
        raise NotRepresentableError("its update holds NaN or infinite values")
    if length > LONGEST_UPLOAD:
        raise NotRepresentableError(
            f"its share of the update has length {length:.3g}, "
            f"beyond the {LONGEST_UPLOAD:.0f} that secure aggregation can carry"
        )
    return words


def decode(words: Array) -> Array:
    values: Array = words.view(f"i{words.itemsize}") * UNIT
    return values


def encode_direction(direction: Array) -> tuple[Array, float]:
    """Small integers, and the factor that turns their product with an upload into a real."""
    direction = direction.astype(np.float64)
    length = _length(direction)
    if not np.isfinite(length):
        raise NotRepresentableError("the direction holds NaN or infinite values")
    step = length / _DIRECTION_LENGTH or 1.0
    return np.rint(direction / step).astype(np.int32), step * UNIT


def _length(values: Array) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        return float(np.sqrt(np.einsum("i,i", values, values)))
