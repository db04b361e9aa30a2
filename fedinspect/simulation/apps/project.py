"""A Flower app's folder: its two halves, its run config and its number of nodes."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedinspect import plugins
from fedinspect.config import Config
from fedinspect.config.loading import dotted, load_config, read_toml
from fedinspect.config.objects import describe
from fedinspect.errors import InputError, suggest

_USUAL_NODES = 2  # as in Flower's own simulation
_SETTINGS_OF_OURS = ("seed", "contribution", "federation")
_FEDERATION_SETTINGS = (
    *("clients", "exclude", "run_config", "timeout", "secure", "sum_only", "quorum", "privacy"),
    *("colluding", "dropout", "misbehaviour", "backend", "workers", "ray_address"),
)


@dataclass(frozen=True)
class Project:
    """What `pyproject.toml` says, with the user's settings."""

    folder: Path
    server: str
    client: str
    run_config: dict[str, Any]
    nodes: int
    config: Config

    @contextmanager
    def loaded(self) -> Iterator[tuple[Any, Any]]:
        """The ServerApp and the ClientApp. Their modules are forgotten again afterwards."""
        known, folder = set(sys.modules), self.folder.resolve()
        try:
            with plugins.importable(folder, first=True):
                yield plugins.load("apps", self.server), plugins.load("apps", self.client)
        finally:
            for module in plugins.local_modules([self.server.partition(":")[0]]):
                if module.__name__ not in known:
                    plugins.forget(module.__name__)


def read_project(folder: Path, settings: Mapping[str, Any]) -> Project:
    """The app in a folder. `settings` has dotted keys: ours, and those of its run config."""
    if not (path := folder / "pyproject.toml").is_file():
        raise InputError(
            f"{folder} is a folder with no pyproject.toml. Give a config or a Flower app."
        )
    flower = read_toml(path).get("tool", {}).get("flwr", {})
    components = flower.get("app", {}).get("components", {})
    for half in ("serverapp", "clientapp"):
        if ":" not in str(components.get(half)):
            raise InputError(f"{path} names no {half} under [tool.flwr.app.components].")
    run_config = {k: v for k, v in dotted(flower["app"].get("config", {})).items() if v != {}}
    theirs = {key: value for key, value in settings.items() if key in run_config}
    ours = {key: value for key, value in settings.items() if key not in run_config}
    for key in ours:
        if key.partition(".")[0] not in Config.model_fields:
            raise InputError(f"{key} is not in the app's run config. {suggest(key, run_config)}")
    config = load_config({"contribution": {}}, ours)
    _refuse_what_the_app_decides(config)
    for key in config.federation.run_config.keys() - run_config.keys():
        raise InputError(f"{key} is not in the app's run config. {suggest(key, run_config)}")
    federations = flower.get("federations", {})
    options = dotted(federations.get(federations.get("default"), {}))
    return Project(
        folder=folder,
        server=components["serverapp"],
        client=components["clientapp"],
        run_config=run_config | config.federation.run_config | describe(theirs),
        nodes=config.federation.clients or options.get("options.num-supernodes", _USUAL_NODES),
        config=config,
    )


def _refuse_what_the_app_decides(config: Config) -> None:
    given = [key for key in config.model_fields_set if key not in _SETTINGS_OF_OURS]
    given += [
        f"federation.{key}"
        for key in config.federation.model_fields_set
        if key not in _FEDERATION_SETTINGS
    ]
    if given:
        raise InputError(
            f"{sorted(given)[0]} can't be set for a Flower app, which decides that itself. Set a "
            "key of its own run config instead."
        )
