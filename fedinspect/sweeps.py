"""One config run over seeds and settings."""

import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedinspect import plugins
from fedinspect.config import Config
from fedinspect.config.limits import MOST_SWEEP_RUNS
from fedinspect.config.loading import ConfigSource, dotted, load_config
from fedinspect.config.objects import describe
from fedinspect.data.objects import table_from_object
from fedinspect.data.sources import load_table
from fedinspect.data.split import split_table
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.pipeline import check, run
from fedinspect.progress import Progress
from fedinspect.report.files import write_sweep
from fedinspect.report.result import Result, Run, Sweep
from fedinspect.results.folder import claimed
from fedinspect.simulation.fingerprint import fingerprint
from fedinspect.simulation.learner import find_model
from fedinspect.simulation.sweep_checkpoint import SavedRuns
from fedinspect.workers import open_pool


def sweep(
    config: ConfigSource,
    *,
    data: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Sweep:
    """Run every combination of the lists in the config's `[sweep]`.

    Args:
        config, data, settings, out, resume, progress: as for `run`.

    Returns:
        A `Sweep`: each run's result, and their means over seeds.

    Raises:
        InputError: for bad input in any combination, before the first is run.

    Example:
        >>> config = {"data": {"source": "digits"}, "sweep": {"federation.clients": [2, 3]}}
        >>> [run.setting for run in sweep(config).runs]
        ['clients=2', 'clients=3']
    """
    config = load_config(config, settings)
    changes = _combinations(config.sweep)
    on_ray = config.federation.backend == "ray"
    # On Ray each worker takes whole runs.
    inside = {"federation.backend": "local", "federation.workers": 1} if on_ray else {}
    configs = [load_config(config, {"sweep": {}, **inside, **change}) for change in changes]
    folder = None if out is None else Path(out).expanduser()
    with claimed(folder, resume):
        tables = _tables(configs, data)
        unseeded = [
            describe({k: v for k, v in change.items() if k != "seed"}) for change in changes
        ]
        for one in {repr(key): one for key, one in zip(unseeded, configs, strict=True)}.values():
            check(one, split_table(tables[_data_key(one)], one))
        saved = SavedRuns(folder, fingerprint(config, tables.values(), {}, configs))
        left = [at for at in range(len(configs)) if at not in saved.results]
        federation = config.federation
        with open_pool(federation.backend, federation.workers, federation.ray_address) as pool:
            results = pool.map(
                _run_one,
                (configs[at] for at in left),
                pool.share(
                    (tables, plugins.imported | _model_files(configs, tables) if on_ray else {})
                ),
                threads=False,
            )
            for at, result in zip(
                left, Progress(progress)(results, "Runs", len(left)), strict=True
            ):
                saved.add(at, result)
        runs = [Run(settings=key, result=saved.results[at]) for at, key in enumerate(unseeded)]
        found = Sweep(config=config.model_dump(mode="json"), runs=runs)
        if folder:
            write_sweep(found, folder)
        return found


def _combinations(axes: Mapping[str, Any]) -> list[dict[str, Any]]:
    lists = _axes(axes)
    if not lists:
        raise InputError("The config has no [sweep], such as `seed = [0, 1, 2]`.")
    if (count := math.prod(map(len, lists.values()))) > MOST_SWEEP_RUNS:
        raise InputError(f"The sweep has {count:,} runs; the limit is {MOST_SWEEP_RUNS:,}.")
    changes = []
    for values in itertools.product(*lists.values()):
        change = dict(zip(lists, values, strict=True))
        changes.append({**dotted(change.pop("cases", {})), **change})
    return changes


def _axes(axes: Mapping[str, Any]) -> dict[str, list[Any]]:
    lists = dotted(axes)
    for key, values in lists.items():
        if not isinstance(values, list | tuple | range) or not values:
            raise InputError(f"sweep.{key} must be a list of the values to try.")
        if key == "cases" and not all(isinstance(case, Mapping) for case in values):
            raise InputError("sweep.cases must be a list of tables of settings.")
    return {key: list(values) for key, values in lists.items()}


def _data_key(config: Config) -> str:
    return f"{config.data!r} {config.inspection and config.inspection.sensitive_column}"


def _tables(configs: list[Config], data: Any) -> dict[str, Table]:
    """Each distinct table is read once, here, so that workers need no files."""
    tables = {}
    for key, config in {_data_key(config): config for config in configs}.items():
        group = config.inspection.sensitive_column if config.inspection else None
        tables[key] = (
            load_table(config.data, group)
            if data is None
            else table_from_object(data, config.data, group)
        )
    return tables


def _model_files(configs: list[Config], tables: dict[str, Table]) -> dict[str, Any]:
    """The models that lie on this machine's disk, by the name that the configs give them."""
    named = {c.model.name: c for c in configs if isinstance(c.model.name, str)}
    return {
        name: find_model(name, config.model, tables[_data_key(config)])
        for name, config in named.items()
        if Path(name).expanduser().exists()
    }


def _run_one(shared: tuple[dict[str, Table], dict[str, Any]], config: Config) -> Result:
    tables, imported = shared
    plugins.imported.update(imported)
    result = run(config, data=tables[_data_key(config)], progress=False)
    return Result.model_validate(result.model_dump())  # without its model
