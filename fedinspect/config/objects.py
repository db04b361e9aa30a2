"""Python objects among the settings, such as a built strategy, written down as plain data."""

import dis
import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any

_DEEPEST = 4
_LONGEST_LIST = 20


def describe(value: Any, depth: int = 0) -> Any:
    """A value as plain data. An object becomes its import path with the settings it was given."""
    if isinstance(value, Mapping):
        return {str(key): describe(item, depth) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item, depth) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy scalar
        return value.item()
    named = value if hasattr(value, "__qualname__") else type(value)
    settings = _settings(value) if depth < _DEEPEST else {}
    given = ", ".join(f"{key}={describe(item, depth + 1)}" for key, item in settings.items())
    return f"{named.__module__}:{named.__qualname__}" + (f"({given})" if given else "")


def _settings(value: Any) -> dict[str, Any]:
    """What an object holds of its constructor's arguments, where that is not their default."""
    if isinstance(value, functools.partial):
        return {"function": value.func, "arguments": list(value.args), **value.keywords}
    if inspect.isfunction(value):
        cells = inspect.getclosurevars(value).nonlocals
        changed = {one.argval for one in dis.get_instructions(value) if one.opname == "STORE_DEREF"}
        return {
            k: v for k, v in cells.items() if isinstance(v, str | int | float) and k not in changed
        }
    # A model is known by its weights and its architecture, and its name changes with each build.
    if isinstance(value, type) or hasattr(value, "get_weights") or hasattr(value, "state_dict"):
        return {}
    defaults = {
        name: parameter.default
        for kind in reversed(type(value).__mro__)
        if inspect.isfunction(constructor := vars(kind).get("__init__"))
        for name, parameter in inspect.signature(constructor).parameters.items()
    }
    settings = {}
    for key, item in getattr(value, "__dict__", {}).items():
        default = defaults.get(key.lstrip("_"), inspect.Parameter.empty)
        if isinstance(item, str | int | float) or item is None:
            given = item != default and (item is not None or key.lstrip("_") in defaults)
        elif isinstance(item, list | tuple | dict):
            given = key.lstrip("_") in defaults and 0 < len(item) <= _LONGEST_LIST
        else:
            ours = inspect.isfunction(item) and item.__module__.startswith("flwr.")
            given = key.lstrip("_") in defaults and not ours
        if given:
            settings[key.lstrip("_")] = item
    return settings
