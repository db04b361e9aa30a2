"""A config from a TOML file or a dict, with `KEY=VALUE` overrides."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fedinspect.config.settings import BUILT_IN_DATA, Config, Section
from fedinspect.errors import InputError

ConfigSource = Config | Mapping[str, Any] | str | Path | None
_PATH_SETTINGS = (("data", "source"), ("data", "path"), ("data", "test"), ("model", "name"))


def load_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Config:
    """`overrides` has dotted keys, such as "federation.rounds"."""
    if isinstance(source, str | Path):
        name, values = str(source), _read(Path(source))
    else:
        name, values = "The config", _plain(source or {})
    return validated(Config, overridden(values, overrides or {}), name)


def overridden(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for key, value in overrides.items():
        *sections, last = key.split(".")
        inner = values
        for section in sections:
            if inner.get(section) is None:
                inner[section] = {}
            inner = inner[section]
            if not isinstance(inner, dict):
                raise InputError(f"{key} can't be set, because {section} is not a section.")
        inner[last] = _plain(value)
    return values


def dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with keys such as "federation.rounds"."""
    flat = {}
    for key, value in values.items():
        nested = isinstance(value, Mapping) and value
        flat.update(dotted(value, f"{prefix}{key}.") if nested else {prefix + key: value})
    return flat


def parse_overrides(assignments: Sequence[str]) -> dict[str, Any]:
    """Values are TOML; what isn't valid TOML is taken as text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key:
            raise InputError(
                f"--set takes KEY=VALUE, such as federation.rounds=2, not {assignment!r}."
            )
        try:
            text = text.lower() if text.lower() in ("true", "false") else text
            overrides[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            # A shell removes the quotes from ["a","b"].
            listed = text.startswith("[") and text.endswith("]")
            overrides[key] = [item.strip() for item in text[1:-1].split(",")] if listed else text
    return overrides


def validated[S: Section](kind: type[S], values: Mapping[str, Any], name: str) -> S:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(part) for part in first["loc"] if str(part).isidentifier())
        problem = first["msg"].removeprefix("Value error, ")
        if not isinstance(first["input"], dict):
            problem = f"{first['input']!r} won't do: {problem[0].lower()}{problem[1:]}."
        raise InputError(f"{name}: {place}: {problem}" if place else f"{name}: {problem}") from None


def _plain(value: Any) -> Any:
    """Sections as fresh dicts. Python objects inside them stay themselves."""
    if isinstance(value, Section):
        value = {key: getattr(value, key) for key in value.model_fields_set}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return value


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"There is no config file or app folder {path}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} can't be read as TOML: {error}") from error


def _read(path: Path) -> dict[str, Any]:
    values = read_toml(path)
    for section, key in _PATH_SETTINGS:
        if isinstance(values.get(section), dict) and key in values[section]:
            values[section][key] = _beside(path.parent, values[section][key], section == "data")
    return values


def _beside(folder: Path, name: Any, may_be_bare: bool) -> Any:
    """A file beside the config is found from any working directory."""
    if isinstance(name, list):
        return [_beside(folder, one, may_be_bare) for one in name]
    if not isinstance(name, str) or name in BUILT_IN_DATA:
        return name
    is_path = may_be_bare or {".", "/"} & set(name)
    return str(folder / name) if is_path and (folder / name).exists() else name
