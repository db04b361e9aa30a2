"""Real vectors as 64-bit words, within bounds that rule out wrapping around.

An upload is a client's update times its share of the examples. Shares sum to 1, so no sum is
larger than the largest entry of any update.
"""

import numpy as np

from fedinspect.arrays import Array

UNIT = 2.0**-30
LARGEST_ENTRY = 2.0**62 * UNIT
_DIRECTION_LENGTH = 2.0**20
_BLOCK = 2**16  # values that fit the processor's cache


class NotRepresentableError(ValueError):
    """The vector can't be encoded without changing it."""


def check(values: Array) -> None:
    """Refuse a vector that `encode` couldn't carry."""
    largest = np.maximum(values.max(initial=0), -values.min(initial=0))
    if not np.isfinite(largest):
        raise NotRepresentableError("its update holds NaN or infinite values")
    if largest > LARGEST_ENTRY:
        raise NotRepresentableError(
            f"its update has an entry beyond the {LARGEST_ENTRY:.2g} that a secure sum can carry"
        )


def encode(values: Array, share: float = 1.0) -> Array:
    """Words for `share` times `values`, and a last one of zero that shows if masks cancel."""
    check(values)
    words = np.zeros(len(values) + 1, np.int64)
    for start in range(0, len(values), _BLOCK):
        units = np.multiply(values[start : start + _BLOCK], share / UNIT, dtype=np.float64)
        words[start : start + len(units)] = np.rint(units, out=units)
    return words.view(np.uint64)


def decode(words: Array) -> Array:
    """The values in a sum of what `encode` gave."""
    return words[:-1].view(np.int64) * UNIT


def encode_direction(direction: Array) -> tuple[Array, float]:
    """Small integers, and the factor that turns their product with an upload into a real."""
    direction = direction.astype(np.float64)
    length = float(np.sqrt(np.einsum("i,i", direction, direction)))
    if not np.isfinite(length):
        raise NotRepresentableError("the direction holds NaN or infinite values")
    step = length / _DIRECTION_LENGTH or 1.0
    direction /= step
    return np.rint(direction, out=direction).astype(np.int32), step * UNIT


def is_direction(integers: Array) -> bool:
    """Whether they are no longer than `encode_direction` gives, rounding included."""
    length = np.sqrt(np.einsum("i,i", integers, integers, dtype=float))
    return bool(length <= _DIRECTION_LENGTH + np.sqrt(len(integers)))
