"""A strategy's and the clients' state as JSON and arrays, never as a pickle."""

import functools
import inspect
from collections import deque
from typing import Any

import numpy as np
from flwr.app import Array as FlowerArray
from flwr.app import ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from flwr.common import Parameters
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array

_MAPPINGS: dict[str, Any] = {
    kind.__name__: kind for kind in (dict, RecordDict, ArrayRecord, ConfigRecord, MetricRecord)
}
_SEQUENCES: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_FIELDS: dict[type, tuple[str, ...]] = {
    FlowerArray: ("dtype", "shape", "stype", "data"),
    Parameters: ("tensors", "tensor_type"),
}


class _UnsavableError(Exception):
    """Names a kind of value that is neither arrays nor plain data."""


def pack_strategy(strategy: Any, arrays: list[Array], lost: list[str]) -> Any:
    """JSON for a strategy's state. The attributes that can't be stored are named in `lost`."""
    fields = {}
    for name, item in vars(strategy).items():
        if isinstance(item, Strategy | LegacyStrategy):
            fields[name] = pack_strategy(item, arrays, lost)
        elif not _is_code(item) and name not in getattr(strategy, "transient", ()):
            try:
                fields[name] = pack(item, arrays)
            except _UnsavableError as error:
                lost.append(f"{type(strategy).__name__}.{name} (a {error})")
    return {"kind": "strategy", "fields": fields}


def pack(value: Any, arrays: list[Array]) -> Any:
    """JSON for `value`; its arrays are appended to `arrays`."""
    kind = type(value).__name__
    if isinstance(value, np.ndarray | np.generic | bytes) and not _holds_objects(value):
        arrays.append(
            np.frombuffer(value, np.uint8) if isinstance(value, bytes) else np.asarray(value)
        )
        return {
            "kind": "bytes"
            if isinstance(value, bytes)
            else "array"
            if kind == "ndarray"
            else "scalar",
            "at": len(arrays) - 1,
        }
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, dict) or kind in _MAPPINGS:
        items = [[pack(part, arrays) for part in pair] for pair in value.items()]
        return {"kind": kind if kind in _MAPPINGS else "dict", "items": items}
    if kind in _SEQUENCES or isinstance(value, deque):
        return {"kind": kind, "items": [pack(item, arrays) for item in value]}
    if isinstance(value, np.random.Generator):
        return {"kind": "generator", "state": pack(value.bit_generator.state, arrays)}
    for record, names in _FIELDS.items():
        if isinstance(value, record):
            items = [pack(getattr(value, name), arrays) for name in names]
            return {"kind": record.__name__, "items": items}
    raise _UnsavableError(kind)


def unpack(packed: Any, arrays: list[Array], fresh: Any = None) -> Any:
    """The value again. `fresh` is its newly built counterpart, which supplies the code."""
    if not isinstance(packed, dict):
        return packed
    kind = packed["kind"]
    if "at" in packed:
        array = arrays[packed["at"]]
        return array.tobytes() if kind == "bytes" else array if kind == "array" else array[()]
    if kind == "strategy":
        for name, item in packed["fields"].items():
            if name in vars(fresh) or not (isinstance(item, dict) and item["kind"] == "strategy"):
                vars(fresh)[name] = unpack(item, arrays, vars(fresh).get(name))
        return fresh
    if kind == "generator":
        state = unpack(packed["state"], arrays)
        bits = getattr(np.random, state["bit_generator"])()
        bits.state = state
        return np.random.Generator(bits)
    if kind in _MAPPINGS:
        # A copy of the fresh one keeps what a defaultdict or a Counter does.
        mapping = fresh.copy() if kind == "dict" and isinstance(fresh, dict) else _MAPPINGS[kind]()
        mapping.clear()
        for key, item in packed["items"]:
            mapping[unpack(key, arrays)] = unpack(item, arrays)
        return mapping
    items = [unpack(item, arrays) for item in packed["items"]]
    if kind == "deque":
        return deque(items, getattr(fresh, "maxlen", None))
    records = {record.__name__: record for record in _FIELDS}
    return records[kind](*items) if kind in records else _SEQUENCES[kind](items)


def _holds_objects(value: Any) -> bool:
    return not isinstance(value, bytes) and value.dtype.hasobject


def _is_code(value: Any) -> bool:
    return inspect.isroutine(value) or isinstance(value, type | functools.partial)
