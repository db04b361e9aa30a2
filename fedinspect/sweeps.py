"""One config run over seeds and settings."""

import copy
import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedinspect import plugins, run_folder
from fedinspect.config import Config, describe
from fedinspect.config_file import ConfigSource, dotted, load_config
from fedinspect.data.objects import table_from_object
from fedinspect.data.sources import load_table
from fedinspect.data.split import split_table
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.limits import MOST_SWEEP_RUNS
from fedinspect.pipeline import check, run
from fedinspect.progress import Progress
from fedinspect.report.files import write_sweep
from fedinspect.result import Result
from fedinspect.sweep_checkpoint import SavedRuns
from fedinspect.sweep_result import Sweep, SweepRun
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
    """Run every combination of the lists in the config's [sweep]. Arguments are as for `run`."""
    config = load_config(config, settings)
    changes = _combinations(config.sweep)
    on_ray = config.federation.backend == "ray"
    # On Ray each worker takes whole runs.
    inside = {"federation.backend": "local", "federation.workers": 1} if on_ray else {}
    configs = [load_config(config, {"sweep": {}, **inside, **change}) for change in changes]
    folder = None if out is None else Path(out).expanduser()
    with run_folder.claimed(folder, resume):
        tables = _tables(configs, data)
        unseeded = [
            describe({k: v for k, v in change.items() if k != "seed"}) for change in changes
        ]
        for one in {repr(key): one for key, one in zip(unseeded, configs, strict=True)}.values():
            check(one, split_table(tables[_data_key(one)], one))
        saved = SavedRuns(folder, config, tables.values())
        left = [at for at in range(len(configs)) if at not in saved.results]
        federation = config.federation
        with open_pool(federation.backend, federation.workers, federation.ray_address) as pool:
            results = pool.map(
                _run_one,
                ((configs[at], plugins.imported) for at in left),
                pool.share(tables),
                threads=False,
            )
            for at, result in zip(
                left, Progress(progress)(results, "Runs", len(left)), strict=True
            ):
                saved.add(at, result)
        runs = [SweepRun(settings=key, result=saved.results[at]) for at, key in enumerate(unseeded)]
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


def _run_one(tables: dict[str, Table], task: tuple[Config, dict[str, Any]]) -> Result:
    config, imported = task
    plugins.imported.update(imported)
    # A strategy object would carry its state from one run into the next.
    strategy = copy.deepcopy(config.federation.strategy)
    result = run(config, data=tables[_data_key(config)], strategy=strategy, progress=False)
    result.model_source = None
    return result
