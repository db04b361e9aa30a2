"""What must stay the same for stopped work to be continued, and which code did that work."""

import inspect
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

from fedinspect import plugins
from fedinspect.config import Config
from fedinspect.config.loading import dotted
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.versions import digest, digest_of_files, own_code

# Where a run happens, and where its files lie, don't change what it computes. How its files are
# read shows in the data's digest.
_FREE_TO_CHANGE = (
    "federation.backend",
    "federation.workers",
    "federation.ray_address",
    "federation.timeout",
    "data.path",
    "data.source",
    "data.numeric",
    "data.task",
    "data.decimal",
    "inspection.cache",
)
_TRAINING_CODE = ("models", "clients", "strategies", "simulation", "contribution", "secagg")
_LIBRARIES = ("fedinspect", "flwr", "keras", "torch", "sklearn", "numpy", "builtins", "functools")


@dataclass(frozen=True)
class Fingerprint:
    """A run's settings, data and first model, and digests of the code that it runs."""

    identity: dict[str, Any]
    code: dict[str, str]
    defaults: dict[str, Any]
    """Of every setting, for those that a stored run is too old to have."""

    def check(self, folder: Path, then: Mapping[str, Any], free: Iterable[str], old: bool) -> None:
        """Refuse to go on from work with other settings or data. It is `old` if in format 1."""
        for key, now in self.identity.items():
            stored = then.get(key, self.defaults.get(key, now if " " in key else None))
            if key not in free and stored != (_classes_only(now) if old else now):
                how = "" if " " in key else f" from {stored!r} to {now!r}"
                raise InputError(f"{folder} can't be resumed: {key} has changed{how}.")
        for key in then.keys() - self.identity.keys() - set(_FREE_TO_CHANGE):
            if then[key] not in (None, {}) and " " not in key:
                raise InputError(f"{folder} can't be resumed: {key} is no longer set.")

    def changed_code(self, then: Mapping[str, str] | None) -> list[str]:
        """In words. A run from format 1 has no digests, and was made by other code."""
        if then is None:
            return ["fedinspect's training code"]
        return [key for key in {**then, **self.code} if then.get(key) != self.code.get(key)]


def fingerprint(
    config: Config, tables: Iterable[Table], also: Mapping[str, Any], configs: Iterable[Config] = ()
) -> Fingerprint:
    """`also` has more that must stay the same, by names of several words. A sweep has `configs`."""
    settings = {k: v for k, v in _settings(config).items() if k not in _FREE_TO_CHANGE}
    parts = [
        part
        for t in tables
        for part in (
            t.labels,
            t.texts,
            t.features,
            t.origins,
            t.clients,
            t.groups,
            t.validates,
            t.tests,
        )
    ]
    data = {"the data": digest(*(part for part in parts if part is not None))}
    sections: dict[str, Any] = {
        name: {} for name in ("contribution", "inspection") if getattr(config, name)
    }
    digests = {"fedinspect's training code": own_code(*_TRAINING_CODE)}
    for thing in _plugins([config, *configs]):
        digests |= _code_of(thing)
    return Fingerprint(
        settings | data | dict(also), digests, _settings(Config.model_validate(sections))
    )


def _settings(config: Config) -> dict[str, Any]:
    return json.loads(json.dumps(dotted(config.model_dump(mode="json"))))


def _classes_only(value: Any) -> Any:
    """Format 1 knew an object by its import path alone, without its settings."""
    if isinstance(value, list):
        return list(map(_classes_only, value))
    return re.sub(r"^([\w.]+:[\w.<>]+)\(.*\)$", r"\1", value) if isinstance(value, str) else value


def _plugins(values: list[Any]) -> Iterator[Any]:
    """The objects and import paths among the settings."""
    while values:
        value = values.pop()
        if isinstance(value, str):
            yield from [plugins.imported[value]] if value in plugins.imported else []
        elif isinstance(value, Mapping | list | tuple):
            values += value.values() if isinstance(value, Mapping) else value
        elif type(value).__module__.startswith("fedinspect.config"):
            values += vars(value).values()
        elif not isinstance(value, int | float | None):
            yield value


def _code_of(thing: Any, depth: int = 0) -> dict[str, str]:
    """Digests of a user's modules that an object's code is in, and of their neighbours."""
    found: dict[str, str] = {}
    named = thing if inspect.isroutine(thing) or isinstance(thing, type) else type(thing)
    name = getattr(named, "__module__", None) or "builtins"
    if name.partition(".")[0] not in _LIBRARIES:
        found[f"the code of {named.__qualname__}"] = _digest_of_code(named, name)
    if depth < 3 and not isinstance(
        thing, type
    ):  # callbacks, wrapped strategies, an app's functions
        held = [*getattr(thing, "__dict__", {}).values(), *getattr(thing, "args", ())]
        held += [getattr(thing, "func", None)]
        with suppress(TypeError, ValueError):
            held += inspect.getclosurevars(thing).nonlocals.values()
        for item in (
            one
            for value in held
            for one in (value.values() if isinstance(value, dict) else [value])
        ):
            if callable(item) or hasattr(item, "aggregate_train") or hasattr(item, "aggregate_fit"):
                found |= _code_of(item, depth + 1)
    return found


def _digest_of_code(named: Any, module: str) -> str:
    """Of its module and the local ones that this uses; in a script or notebook, of its own code."""
    file = getattr(sys.modules.get(module), "__file__", None)
    if module == "__main__" or file is None or not Path(file).is_file():
        members = vars(named).values() if isinstance(named, type) else [named]
        return digest_of_files([], *(_text(m.__code__) for m in members if inspect.isfunction(m)))
    local = {one.__name__: one for one in plugins.local_modules([module])}
    used, waiting = {module}, [module]
    while waiting:
        for value in list(vars(sys.modules[waiting.pop()]).values()):
            name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if isinstance(name, str) and name in local and name not in used:
                used.add(name)
                waiting.append(name)
    return digest_of_files(Path(str(sys.modules[name].__file__)) for name in used)


def _text(code: CodeType) -> str:
    constants = [
        _text(c)
        if isinstance(c, CodeType)
        else sorted(map(repr, c))
        if isinstance(c, frozenset)
        else c
        for c in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))
