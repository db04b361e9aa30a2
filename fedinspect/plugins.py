"""Finding a plug-in by entry point or import path. Ours come through the same door."""

import os
import pkgutil
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from fedinspect.errors import InputError, suggest

user_modules: set[str] = set()
"""Modules named by import path, whose code may have to be sent to a cluster."""
imported: dict[str, Any] = {}
"""What import paths have stood for. A worker gets this in place of the user's files."""
_forgotten: dict[str, ModuleType] = {}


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


def load_each(group: str, references: Iterable[Any]) -> dict[str, Any]:
    """Plug-ins by name, with classes built. Two that differ can't have one name."""
    found: dict[str, Any] = {}
    for reference in references:
        name, plugin = name_of(reference), load(group, reference)
        if found.setdefault(name, plugin) is not plugin:
            raise InputError(
                f"Two of the {group} are named {name!r}, so one would replace the other. Give each "
                "a class or a function with a name of its own."
            )
    return {name: instance(plugin) for name, plugin in found.items()}


def local_modules(roots: Iterable[str]) -> list[ModuleType]:
    """The loaded modules that are not installed and lie beside those, or in their packages."""
    installed = [sysconfig.get_path(kind) for kind in ("stdlib", "purelib", "platlib")]
    installed.append(site.getusersitepackages())

    def file_of(name: str) -> Path | None:
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        if not file or name.partition(".")[0] == "fedinspect" or not file.endswith(".py"):
            return None
        return None if any(map(Path(file).is_relative_to, installed)) else Path(file)

    def home_of(name: str) -> Path | None:
        """The entry of the path that it was found in."""
        file = file_of(name)
        return (
            file
            and file.parents[
                min(name.count(".") + (file.stem == "__init__"), len(file.parents) - 1)
            ]
        )

    homes = set(map(home_of, roots)) - {None}
    return [sys.modules[name] for name in list(sys.modules) if homes and home_of(name) in homes]


def forget(name: str) -> None:
    """Have that module imported anew the next time."""
    _forgotten[name] = sys.modules.pop(name)


def empty_users_modules() -> None:
    """For a process that is ending: it closes the files that they have left open."""
    for module in [*local_modules(user_modules), *_forgotten.values()]:
        vars(module).clear()


@contextmanager
def importable(folder: str | Path, first: bool = False) -> Iterator[None]:
    """The folder on the import path, for a while."""
    added = str(folder) not in sys.path
    if added:
        sys.path.insert(0 if first else len(sys.path), str(folder))
    try:
        yield
    finally:
        if added and str(folder) in sys.path:
            sys.path.remove(str(folder))


@cache
def _entry_points(group: str) -> dict[str, EntryPoint]:
    return {_key(point.name): point for point in entry_points(group=f"fedinspect.{group}")}


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _import(path: str) -> Any:
    try:
        with importable(os.getcwd()):  # an installed command doesn't look there by itself
            found = imported[path] = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        if path in imported:
            return imported[path]
        raise InputError(f"{path!r} can't be imported: {error}") from error
    user_modules.add(path.partition(":")[0])
    return found
