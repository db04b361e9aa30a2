"""The array types that the stages pass to each other."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = Any
"""A model's inputs by row: an array, a record array with a field for each of several inputs, or
a SciPy CSR matrix."""


@dataclass(frozen=True)
class Rows:
    """Model inputs with their labels: class numbers, or a row of targets for each."""

    x: Inputs
    y: Array

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, index: Array | slice) -> Rows:
        return Rows(self.x[index], self.y[index])


@dataclass(frozen=True)
class Layout:
    """How a model's named arrays lie end to end in one flat vector."""

    shapes: tuple[tuple[int, ...], ...]
    names: tuple[str, ...]
    dtypes: tuple[np.dtype[Any], ...]

    @classmethod
    def of(cls, arrays: Mapping[str, Array] | Sequence[Array]) -> Layout:
        """A list's arrays are named "0", "1", ..., as Flower names them."""
        named = arrays if isinstance(arrays, Mapping) else dict(enumerate(arrays))
        values = list(named.values())
        return cls(
            tuple(a.shape for a in values), tuple(map(str, named)), tuple(a.dtype for a in values)
        )

    @cached_property
    def sizes(self) -> list[int]:
        return [math.prod(shape) for shape in self.shapes]

    @cached_property
    def size(self) -> int:
        return sum(self.sizes)

    def split(self, flat: Array) -> list[Array]:
        """Views of a flat vector, in the arrays' shapes."""
        arrays, start = [], 0
        for shape, size in zip(self.shapes, self.sizes, strict=True):
            arrays.append(flat[start : start + size].reshape(shape))
            start += size
        return arrays

    def named(self, flat: Array) -> dict[str, Array]:
        """A flat vector as the model holds it: by name, and each array in its own dtype."""
        return {
            name: np.asarray(np.rint(array) if dtype.kind in "iub" else array, dtype)
            for name, array, dtype in zip(self.names, self.split(flat), self.dtypes, strict=True)
        }


def flat_dtype(arrays: Iterable[Array]) -> type[np.floating[Any]]:
    """float64 only for a model whose weights have it: averaging gives it to scalar counters too."""
    return np.float64 if any(a.dtype == np.float64 and a.ndim for a in arrays) else np.float32


def flatten(arrays: Sequence[Array], dtype: Any = np.float32) -> Array:
    return np.concatenate([array.ravel() for array in arrays], dtype=dtype, casting="unsafe")


def each_input(x: Inputs, index: Array | slice = slice(None)) -> list[Array]:
    """Those rows as dense arrays, one for each of the model's inputs. `index` has any shape."""
    if not isinstance(x, np.ndarray):
        rows = np.arange(x.shape[0])[index] if isinstance(index, slice) else index
        return [x[rows.ravel()].toarray().reshape(*rows.shape, -1)]
    return [x[name][index] for name in x.dtype.names] if x.dtype.names else [x[index]]


def values_in_row(x: Inputs) -> int:
    return sum(math.prod(one.shape) for one in each_input(x[:1]))


def joined(parts: Sequence[Inputs]) -> Inputs:
    """Inputs end to end."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    from scipy import sparse

    return sparse.vstack(parts, "csr")
