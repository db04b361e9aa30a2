"""NumPy arrays in and out of Flower's records, without parsing a header each time."""

import io
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict

from fedinspect.arrays import Array, flat_dtype, flatten

_NUMPY = "numpy.ndarray"


class QuickArray(FlowerArray):
    """An array that is read faster. It is for simulation only: over the wire, Flower knows an
    object by its class's name."""

    def numpy(self) -> Array:
        return view(self).copy()


def wrap(values: Array, kind: type[FlowerArray] = FlowerArray) -> FlowerArray:
    values = np.asarray(values)
    header, dtype = _header(values.dtype, values.shape)
    return kind(dtype, values.shape, _NUMPY, b"".join((header, np.ascontiguousarray(values).data)))


def view(array: FlowerArray) -> Array:
    """The array's values, read-only and not copied."""
    data = array.data
    if array.stype != _NUMPY or data[6:8] != b"\x01\x00":
        return FlowerArray.numpy(array)
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _parsed(data[8:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if fortran else "C")


def to_record(
    arrays: Mapping[str, Array] | Iterable[Array], kind: type[FlowerArray] = FlowerArray
) -> ArrayRecord:
    """A record of named arrays. A list's are keyed "0", "1", ..., as Flower keys them."""
    record = ArrayRecord()
    for key, values in arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays):
        record[str(key)] = wrap(values, kind)
    return record


def views(record: ArrayRecord) -> list[Array]:
    return [view(array) for array in record.values()]


def to_flat(record: ArrayRecord) -> Array:
    arrays = views(record)
    return flatten(arrays, flat_dtype(arrays))


def named(record: ArrayRecord) -> dict[str, Array]:
    return {key: view(array) for key, array in record.items()}


def only(content: RecordDict, kind: type) -> tuple[str, Any]:
    """The key and the value of the one record of that kind."""
    found = [(key, record) for key, record in content.items() if isinstance(record, kind)]
    if len(found) != 1:
        raise ValueError(f"expected one {kind.__name__} in the message, not {len(found)}")
    return found[0]


@lru_cache(maxsize=1024)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes, str]:
    buffer = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue(), str(dtype)


@lru_cache(maxsize=1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))
