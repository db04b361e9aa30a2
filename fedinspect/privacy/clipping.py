"""Clipping and noise on the part of an update that is trained."""

from collections.abc import Collection

import numpy as np

from fedinspect.arrays import Array, Layout


def untrained(layout: Layout, frozen: Collection[str]) -> list[str]:
    """The arrays that get no noise, and so may not change: those `frozen`, and counters."""
    pairs = zip(layout.names, layout.dtypes, strict=True)
    return [name for name, dtype in pairs if name in frozen or dtype.kind != "f"]


def clip(update: Array, layout: Layout, frozen: Collection[str], norm: float) -> bool:
    """Zero what is untrained and shorten the rest to `norm`, in place. True if it was longer."""
    _zero(update, layout, frozen)
    length = float(np.sqrt(np.einsum("i,i", update, update, dtype=float)))
    update *= norm / max(length, norm)
    return length > norm


def noise(
    layout: Layout, frozen: Collection[str], deviation: float, random: np.random.Generator
) -> Array:
    values = random.normal(0, deviation, layout.size)
    _zero(values, layout, frozen)
    return values


def check_frozen(update: Array, layout: Layout, frozen: Collection[str]) -> None:
    """Refuse to throw away a client's training of an array that is said to be frozen."""
    for name, dtype, part in zip(layout.names, layout.dtypes, layout.split(update), strict=True):
        if name in frozen and dtype.kind == "f" and part.any():
            raise ValueError(f"it trained the array {name!r}, which is frozen and gets no noise")


def _zero(values: Array, layout: Layout, frozen: Collection[str]) -> None:
    parts = dict(zip(layout.names, layout.split(values), strict=True))
    for name in untrained(layout, frozen):
        parts[name][...] = 0
