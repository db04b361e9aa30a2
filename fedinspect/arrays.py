"""The array types that the stages pass to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Rows:
    """Model inputs with their class numbers."""

    x: Array
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return Rows(self.x[index], self.y[index])


@dataclass(frozen=True)
class Layout:
    """How a model's arrays lie end to end in one flat vector."""

    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def of(cls, arrays: Sequence[Any]) -> "Layout":
        return cls(tuple(tuple(array.shape) for array in arrays))

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    def split(self, flat: Array) -> list[Array]:
        arrays, start = [], 0
        for shape, size in zip(self.shapes, self.sizes, strict=True):
            arrays.append(flat[start : start + size].reshape(shape))
            start += size
        return arrays


def flatten(arrays: Sequence[Array]) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=np.float32)
