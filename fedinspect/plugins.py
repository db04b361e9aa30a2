"""Finding a plug-in by entry point or import path. Ours come through the same door."""

import os
import pkgutil
import sys
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from fedinspect.errors import InputError, suggest

user_modules: set[str] = set()
"""Modules named by import path, whose code may have to be sent to a cluster."""
imported: dict[str, Any] = {}
"""What import paths have stood for. A worker gets this in place of the user's files."""


def load(group: str, reference: Any) -> Any:
    """What a name or "module:attribute" stands for. Anything else stands for itself."""
    if not isinstance(reference, str):
        user_modules.add(getattr(reference, "__module__", ""))
        return reference
    if ":" in reference:
        return _import(reference.strip())
    known = _entry_points(group)
    if _key(reference) not in known:
        names = [point.name for point in known.values()]
        raise InputError(
            f"{reference!r} is not among the known {group}. {suggest(reference, names)} "
            'Give your own as "my_module:Name".'
        )
    return known[_key(reference)].load()


def name_of(reference: Any) -> str:
    """The name under which a plug-in's output is filed."""
    if isinstance(reference, str):
        return (
            reference.rpartition(":")[2].strip() if ":" in reference else reference.strip().lower()
        )
    return str(getattr(reference, "__name__", type(reference).__name__))


def instance(plugin: Any) -> Any:
    return plugin() if isinstance(plugin, type) else plugin


@cache
def _entry_points(group: str) -> dict[str, EntryPoint]:
    return {_key(point.name): point for point in entry_points(group=f"fedinspect.{group}")}


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _import(path: str) -> Any:
    # An installed command doesn't look in the working directory by itself.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        found = imported[path] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        if path in imported:
            return imported[path]
        raise InputError(f"{path!r} can't be imported: {error}") from error
    user_modules.add(path.partition(":")[0])
    return found
