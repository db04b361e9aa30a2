"""NumPy arrays in and out of Flower's records, without parsing a header each time."""

import io
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, RecordDict

from fedinspect.arrays import Array, flatten

_NUMPY = "numpy.ndarray"
_SMALLEST_REUSED, _MOST_SPARE = 2**20, 2**28  # bytes


class QuickArray(FlowerArray):
    """For simulation only: over the wire, Flower knows an object by its class's name."""

    def numpy(self) -> Array:
        return view(self).copy()


def wrap(values: Array, kind: type[FlowerArray] = FlowerArray) -> FlowerArray:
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


def to_record(arrays: Iterable[Array], kind: type[FlowerArray] = FlowerArray) -> ArrayRecord:
    """Keyed "0", "1", ..., as Flower keys a list of arrays."""
    record = ArrayRecord()
    for at, values in enumerate(arrays):
        record[str(at)] = wrap(values, kind)
    return record


def filled_record(size: int, dtype: Any, fill: Callable[[Array], object]) -> ArrayRecord:
    """A record of one vector, which `fill` writes straight into the record's own bytes.

    Fresh pages cost more than filling them, so a large record's bytes serve again once it is gone.
    Should anything still read them, `getbuffer` makes a copy.
    """
    header, name = _header(np.dtype(dtype), (size,))
    length = len(header) + size * np.dtype(dtype).itemsize
    spare = _spare_buffers(length) if length >= _SMALLEST_REUSED else deque()
    try:
        buffer = spare.pop()
    except IndexError:
        buffer = io.BytesIO(bytes(length))
    buffer.getbuffer()[: len(header)] = header
    fill(np.frombuffer(buffer.getbuffer(), dtype, offset=len(header)))
    record = ArrayRecord()
    record["0"] = FlowerArray(name, (size,), _NUMPY, buffer.getvalue())
    if spare.maxlen:
        weakref.finalize(record["0"], spare.append, buffer)
    return record


def free_spare_buffers() -> None:
    _spare_buffers.cache_clear()


def views(record: ArrayRecord) -> list[Array]:
    return [view(array) for array in record.values()]


def to_flat(record: ArrayRecord) -> Array:
    return flatten(views(record))


def only(content: RecordDict, kind: type) -> tuple[str, Any]:
    """The key and the value of the one record of that kind."""
    found = [(key, record) for key, record in content.items() if isinstance(record, kind)]
    if len(found) != 1:
        raise ValueError(f"expected one {kind.__name__} in the message, not {len(found)}")
    return found[0]


@lru_cache(maxsize=2)  # an update's length, and an upload's
def _spare_buffers(length: int) -> deque[io.BytesIO]:
    return deque(maxlen=_MOST_SPARE // length)


@lru_cache(maxsize=1024)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes, str]:
    buffer = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue(), str(dtype)


@lru_cache(maxsize=1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))
