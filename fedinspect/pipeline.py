"""The stages, composed: config, data, federation, scores, inspection, result, report.

TensorFlow is imported only once the config, the folder and the data have been checked.
"""

import functools
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from platform import python_version
from typing import TYPE_CHECKING, Any

from fedinspect import run_folder
from fedinspect.config import Audit, Config
from fedinspect.config_file import ConfigSource, load_config, overridden, validated
from fedinspect.data.audit_tables import load_audit_tables
from fedinspect.data.objects import table_from_object
from fedinspect.data.sources import load_table
from fedinspect.data.split import Split, split_table
from fedinspect.errors import InputError
from fedinspect.progress import Progress
from fedinspect.quiet import quiet_and_steady
from fedinspect.report.files import write_result
from fedinspect.result import Result
from fedinspect.workers import LocalPool, Pool, open_pool

if TYPE_CHECKING:
    from fedinspect.simulation.federation import Federation
    from fedinspect.simulation.learner import Learner

_VERSIONED = ("fedinspect", "flwr", "tensorflow", "keras", "numpy", "scikit-learn", "ray")


def run(
    config: ConfigSource = None,
    *,
    data: Any = None,
    validation: Any = None,
    model: Any = None,
    strategy: Any = None,
    client_app: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    resume: bool = False,
    progress: bool = True,
) -> Result:
    """Train a federation, score its clients and inspect its model.

    Args:
        config: a TOML file, a dict of the same shape, or a `Config`.
        data: in place of `data.source`: a DataFrame, a pair `(x, y)`, a Hugging Face or Flower
            data set, or a list or dict of these with one for each client.
        validation: the server's rows, like `data`. By default they are split off from it.
        model: a Keras model, a function that builds one, or a name.
        strategy: a Flower strategy, its class, or a name.
        client_app: a Flower ClientApp, a `client_fn` or a `NumPyClient` class.
        settings: changes to the config by dotted key, such as `{"federation.rounds": 2}`.
        out: the folder for the result, the report and checkpoints. Without it nothing is saved.
        resume: continue the run in `out`.
    """
    given = {
        "model.name": model,
        "federation.strategy": strategy,
        "federation.client_app": client_app,
    }
    changes = {key: value for key, value in given.items() if value is not None}
    config = load_config(config, {**(settings or {}), **changes})
    if config.sweep:
        raise InputError("This config has a [sweep]. Run it with fedinspect.sweep.")
    if resume and out is None:
        raise InputError("Resuming needs the run's folder in `out`.")
    folder = None if out is None else Path(out).expanduser()
    with run_folder.claimed(folder, resume):
        group = config.inspection.sensitive_column if config.inspection else None
        if data is not None:
            table = table_from_object(data, config.data, group, validation=validation)
        elif validation is None:
            table = load_table(config.data, group)
        else:
            raise InputError("`validation` goes with `data`.")
        split = split_table(table, config)
        federation = config.federation
        with open_pool(federation.backend, federation.workers, federation.ray_address) as pool:
            return _simulate(config, split, pool, folder, Progress(progress))


def check(config: Config, split: Split) -> None:
    """Refuse now whatever `run` would refuse before it trains."""
    with quiet_and_steady():
        _prepare(config, split, LocalPool())


def _prepare(
    config: Config, split: Split, pool: Pool
) -> tuple["Learner", dict[str, Any], "Federation"]:
    from fedinspect.simulation.federation import Federation
    from fedinspect.simulation.learner import build_learner

    learner, inspectors = build_learner(split, config), {}
    if config.inspection:
        from fedinspect.inspection.inspector import load_inspectors

        inspectors = load_inspectors(config.inspection, split.table)
    return learner, inspectors, Federation(config, split, learner, pool)


def _simulate(
    config: Config, split: Split, pool: Pool, folder: Path | None, progress: Progress
) -> Result:
    from fedinspect.simulation.checkpoint import Checkpoints, identity
    from fedinspect.simulation.summary import summarise

    with quiet_and_steady():
        learner, inspectors, federation = _prepare(config, split, pool)
        checkpoints = folder and Checkpoints(folder, identity(config, split, learner))
        if folder and checkpoints:
            checkpoints.restore(federation)
            if (folder / run_folder.RESULT).exists():
                return run_folder.load(folder)
        left = config.federation.rounds + 1 - len(federation.history)
        for _ in progress(range(left), "Training", left):
            federation.play()
            if checkpoints:
                checkpoints.save(federation)
        result = summarise(config, split, learner, federation, _versions())
        weights = federation.weights
        del federation
        result.model_source = functools.cache(functools.partial(learner.network.to_keras, weights))
        if inspectors:
            from fedinspect.simulation.audit import inspect_simulation

            began = time.perf_counter()
            result.inspection = inspect_simulation(
                inspectors, config, split, learner, weights, pool, progress
            )
            result.seconds["inspection"] = time.perf_counter() - began
        if folder:
            write_result(result, folder, learner.columns)
        return result


def inspect(
    model: Any,
    candidates: Any,
    proxy: Any,
    *,
    base: str | Path | None = None,
    text: str = "text",
    label: str = "label",
    origin: str = "origin",
    max_tokens: int | None = None,
    rate: float = 0.05,
    seed: int = 0,
    truth: Any = None,
    settings: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> Result:
    """Ask which of the candidate origins a BERT classifier was trained on.

    Args:
        model: a run folder, a `.keras` file, a Hugging Face folder or name, a TF Hub handle or
            SavedModel folder, or a run's `result.model`.
        candidates: a file or DataFrame with a few rows of each origin in question.
        proxy: the same, for origins known to be outside the training set.
        base: the pretrained model that it started from.
        rate: the share of non-members that may be called members.
        truth: the real training rows, if you know them, to measure the inspection against.
        settings: further options by dotted key, such as `{"inspection.shadows": 5}`.
    """
    values = {
        "seed": seed,
        "model": model,
        "base": base,
        "max_tokens": max_tokens,
        "data": {"text": text, "label": label, "origin": origin},
        "inspection": {"rate": rate},
    }
    audit = validated(Audit, overridden(values, settings or {}), "The inspection")
    folder = None if out is None else Path(out).expanduser()
    with run_folder.claimed(folder, resume=False):
        tables = load_audit_tables(candidates, proxy, truth, audit)
        from fedinspect.inspection.inspector import load_inspectors
        from fedinspect.inspection.outside import inspect_outside

        inspectors = load_inspectors(audit.inspection, tables.proxy)
        with open_pool(audit.backend, audit.workers, audit.ray_address) as pool, quiet_and_steady():
            began = time.perf_counter()
            found = inspect_outside(inspectors, audit, tables, pool, Progress(progress))
        names = {"candidates": tables.candidates.name, "proxy": tables.proxy.name}
        result = Result(
            config={**audit.model_dump(mode="json"), **names},
            versions=_versions(),
            inspection=found,
            seconds={"inspection": time.perf_counter() - began},
        )
        if folder:
            write_result(result, folder)
        return result


@functools.cache
def _versions() -> dict[str, str]:
    versions = {"python": python_version()}
    for name in _VERSIONED:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
