"""NumPy arrays in and out of Flower's records, without parsing a header each time."""

import io
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

from fedinspect.arrays import Array, flat_dtype, flatten

_NUMPY, _MAGIC = "numpy.ndarray", b"\x93NUMPY\x01\x00"


class HeldArray(FlowerArray):
    """An array that holds NumPy's own, and makes its bytes only if it is sent or stored."""

    def __init__(self, values: Array) -> None:
        values = np.asarray(values).view()
        values.flags.writeable = False
        dtype = _header(values.dtype, values.shape)[1]
        vars(self).update(dtype=dtype, shape=values.shape, stype=_NUMPY, values=values)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        return wrap(view(self)).data

    def numpy(self) -> Array:
        return view(self).copy()

    def plain(self) -> FlowerArray:
        return FlowerArray(self.dtype, self.shape, self.stype, self.data)

    def __eq__(self, other: object) -> bool:
        return self.plain() == other

    def __copy__(self) -> FlowerArray:
        return self.plain() if "data" in vars(self) else HeldArray(view(self))

    def __reduce__(self) -> tuple[Any, ...]:
        if "data" in vars(self):
            return FlowerArray, (self.dtype, self.shape, self.stype, self.data)
        return _holding, (view(self),)


# Over the wire, Flower knows an object by its class's name.
HeldArray.__qualname__ = FlowerArray.__qualname__


def _holding(values: Array) -> HeldArray:
    return HeldArray(values.copy())  # or it would pin its place in Ray's object store


def wrap(values: Array) -> FlowerArray:
    values = np.asarray(values)
    header, dtype = _header(values.dtype, values.shape)
    data = b"".join((header, np.ascontiguousarray(values).data))
    return FlowerArray(dtype, values.shape, _NUMPY, data)


def view(array: FlowerArray) -> Array:
    """The array's values, read-only and not copied."""
    if "data" not in vars(array):
        values: Array = vars(array)["values"]
        return values
    data = array.data
    if not _is_viewable(array):
        return FlowerArray.numpy(array)
    start = 10 + int.from_bytes(data[8:10], "little")
    shape, fortran, dtype = _parsed(data[8:start])
    return np.frombuffer(data, dtype, offset=start).reshape(shape, order="F" if fortran else "C")


def to_record(arrays: Mapping[str, Array] | Iterable[Array], copy: bool = True) -> ArrayRecord:
    """A record of named arrays. A list's are keyed "0", "1", ..., as Flower keys them.

    Without a `copy`, the arrays must not change afterwards.
    """
    record = ArrayRecord()
    for key, values in arrays.items() if isinstance(arrays, Mapping) else enumerate(arrays):
        record[str(key)] = wrap(values) if copy else HeldArray(values)
    return record


def held(record: ArrayRecord) -> ArrayRecord:
    """The record with its NumPy arrays as `HeldArray`s on the same memory."""
    readable = {key for key, one in record.items() if _is_viewable(one)}
    return ArrayRecord({k: HeldArray(view(a)) if k in readable else a for k, a in record.items()})


def views(record: ArrayRecord) -> list[Array]:
    return [view(array) for array in record.values()]


def to_flat(record: ArrayRecord) -> Array:
    arrays = views(record)
    return flatten(arrays, flat_dtype(arrays))


def named(record: ArrayRecord) -> dict[str, Array]:
    return {key: view(array) for key, array in record.items()}


def metrics_of(reply: Message) -> Any:
    """The reply's first MetricRecord, or an empty one."""
    # Flower's `metric_records` builds a new mapping at each use.
    found = next((one for one in reply.content.values() if isinstance(one, MetricRecord)), None)
    return MetricRecord() if found is None else found


def only(content: RecordDict, kind: type) -> tuple[str, Any]:
    """The key and the value of the one record of that kind."""
    found = [(key, record) for key, record in content.items() if isinstance(record, kind)]
    if len(found) != 1:
        raise ValueError(f"expected one {kind.__name__} in the message, not {len(found)}")
    return found[0]


def _is_viewable(array: FlowerArray) -> bool:
    return array.stype == _NUMPY and vars(array).get("data", _MAGIC).startswith(_MAGIC)


@lru_cache(maxsize=1024)
def _header(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[bytes, str]:
    buffer = io.BytesIO()
    fields = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue(), str(dtype)


@lru_cache(maxsize=1024)
def _parsed(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    return np.lib.format.read_array_header_1_0(io.BytesIO(header))
