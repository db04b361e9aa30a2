"""The stages, composed: config, data, federation, scores, inspection, result, report.

TensorFlow is imported only once the config, the folder and the data have been checked.
"""

import time
from collections.abc import Mapping
from datetime import date
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedinspect.config import Audit, Config
from fedinspect.config.loading import ConfigSource, load_config, overridden, validated
from fedinspect.data.audit_tables import load_audit_tables
from fedinspect.data.objects import table_from_object
from fedinspect.data.sources import load_table
from fedinspect.data.split import Split, split_table
from fedinspect.errors import InputError
from fedinspect.prediction import predict
from fedinspect.progress import Progress
from fedinspect.quiet import quiet_and_steady
from fedinspect.report.result import Result
from fedinspect.results.folder import RESULT, claimed, set_aside
from fedinspect.stored import load
from fedinspect.versions import versions
from fedinspect.workers import LocalPool, Pool, open_pool

if TYPE_CHECKING:
    from fedinspect.simulation.learner import Learner


def run(
    config: ConfigSource = None,
    *,
    data: Any = None,
    validation: Any = None,
    test: Any = None,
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
        config: a TOML file, a dict of the same shape, a `Config`, or a Flower app's folder.
        data: in place of `data.source`: a DataFrame, a pair `(x, y)`, a Hugging Face or Flower
            data set, or a list or dict of these with one for each client.
        validation: the server's rows, like `data`. By default they are split off from it.
        test: rows that no score or choice sees, like `data`.
        model: a Keras model or a PyTorch module, a function that builds one, or a name.
        strategy: a Flower strategy, its class, or a name. The object is not changed.
        client_app: a Flower ClientApp, a `client_fn` or a `NumPyClient` class.
        settings: changes to the config by dotted key, such as `{"federation.rounds": 2}`.
        out: the folder for the result, the report and checkpoints. Without it nothing is saved.
        resume: continue the run in `out`, or give it more rounds.
        progress: show progress bars at a terminal or in a notebook.

    Returns:
        The `Result`.

    Raises:
        InputError: for bad input, with its cause, and wherever possible before any training.

    Example:
        >>> result = run({"data": {"source": "breast-cancer"}, "federation": {"clients": 3}})
        >>> result.rounds[-1].accuracy > 0.9
        True
    """
    given = {
        "model.name": model,
        "federation.strategy": strategy,
        "federation.client_app": client_app,
    }
    changes = {**(settings or {}), **{key: one for key, one in given.items() if one is not None}}
    if resume and out is None:
        raise InputError("Resuming needs the run's folder in `out`.")
    folder = None if out is None else Path(out).expanduser()
    if isinstance(config, str | Path) and Path(config).is_dir():
        if any(rows is not None for rows in (data, validation, test)):
            raise InputError("A Flower app brings its own data.")
        return _run_app(Path(config), changes, folder, resume, Progress(progress))
    config = load_config(config, changes)
    if config.sweep:
        raise InputError("This config has a [sweep]. Run it with fedinspect.sweep.")
    with claimed(folder, resume):
        group = config.inspection.sensitive_column if config.inspection else None
        if data is not None and isinstance(config.data.test, str):
            raise InputError(
                "data.test names a file, and `data` is given. Give its rows in `test`."
            )
        if data is not None:
            table = table_from_object(data, config.data, group, validation=validation, test=test)
        elif validation is None and test is None:
            table = load_table(config.data, group)
        else:
            raise InputError("`validation` and `test` go with `data`.")
        split = split_table(table, config)
        federation = config.federation
        opened = open_pool(federation.backend, federation.workers, federation.ray_address)
        with opened as pool, quiet_and_steady():
            return _simulate(config, split, pool, folder, Progress(progress))


def check(config: Config, split: Split) -> None:
    """Refuse now whatever `run` would refuse before it trains."""
    from fedinspect.simulation.tables import build_federation

    with quiet_and_steady():
        build_federation(config, split, _prepare(config, split)[0], LocalPool())


def _prepare(config: Config, split: Split) -> tuple[Learner, dict[str, Any]]:
    from fedinspect.simulation.learner import build_learner

    learner = build_learner(split, config)
    if config.inspection is None:
        return learner, {}
    from fedinspect.inspection.inspector import load_inspectors

    return learner, load_inspectors(config.inspection, split.table)


def _simulate(
    config: Config, split: Split, pool: Pool, folder: Path | None, progress: Progress
) -> Result:
    from fedinspect.simulation.checkpoint import Checkpoints
    from fedinspect.simulation.held_out import add_held_out
    from fedinspect.simulation.tables import add_data, build_federation, fingerprint_of

    learner, inspectors = _prepare(config, split)
    federation, checkpoints = build_federation(config, split, learner, pool), None
    if folder:
        checkpoints = Checkpoints(folder, fingerprint_of(config, split, learner))
        if checkpoints.is_finished:
            return _finished(folder, learner, checkpoints)
        checkpoints.restore(federation)
    left = config.federation.rounds + 1 - len(federation.scored.history)
    for _ in progress(range(left), "Training", left):
        if federation.has_stalled:
            break
        federation.play()
        if checkpoints:
            checkpoints.save(federation)
    result = federation.result(checkpoints.retraining if checkpoints else None, progress)
    add_data(result, config, split, learner, federation)
    add_held_out(result, config, split, learner.rows, federation, pool)
    result.predictor, weights = predict, federation.weights
    del federation
    if inspectors:
        from fedinspect.inspection.simulated import inspect_simulation

        began = time.perf_counter()
        result.inspection = inspect_simulation(
            inspectors, config, split, learner.bert, weights, pool, progress
        )
        result.inspection.date = date.today().isoformat()
        result.seconds["inspection"] = time.perf_counter() - began
    if folder:
        result.write(folder)
    return result


def _finished(folder: Path, learner: Learner, checkpoints: Any) -> Result:
    """The stored result, with its model made anew, which unlike its file needs no trust."""
    result = load(folder)
    exported = cache(partial(learner.model.export, checkpoints.weights))
    result.model_source = lambda: exported().model
    return result


def _run_app(
    app: Path, settings: Mapping[str, Any], folder: Path | None, resume: bool, progress: Progress
) -> Result:
    from fedinspect.simulation.apps.project import read_project

    project = read_project(app, settings)
    federation = project.config.federation
    with claimed(folder, resume):
        from fedinspect.simulation.apps.running import AppRun
        from fedinspect.simulation.checkpoint import app_checkpoint

        retraining = folder and app_checkpoint(folder, project)
        if folder and (folder / RESULT).exists():
            return load(folder)
        with (
            open_pool(
                federation.backend, federation.workers, federation.ray_address, False
            ) as pool,
            project.loaded() as (server, client),
            quiet_and_steady(one_thread=False),
        ):
            result = AppRun(project, server, client, pool, progress).result(retraining)
        if folder:
            result.notes += [
                f"The app's own {name} is now {new}." for name, new in set_aside(folder)
            ]
            result.write(folder)
        return result


def inspect(
    model: Any,
    candidates: Any,
    proxy: Any = None,
    *,
    base: str | Path | None = None,
    exact: bool = False,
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
    """Ask which of the candidate origins a fine-tuned language model was trained on.

    Args:
        model: a run folder, a `.keras` file, a Hugging Face folder or name, a TF Hub handle or
            SavedModel folder, or a run's `result.model`.
        candidates: a file, DataFrame or folder of texts with some rows of each origin in question.
        proxy: the same, for origins known to be outside the training set.
        base: the pretrained model that it started from.
        exact: ask about the candidates' very rows. Clearing them needs no proxies.
        text, label, origin: the tables' columns. Labels are optional.
        max_tokens: the length at which the model's training cut texts, if it doesn't show that.
        rate: the share of non-members that may be called members.
        truth: the real training rows, if you know them, to measure the inspection against.
        settings: further options by dotted key, such as `{"inspection.shadows": 5}`.
        seed, out, progress: as for `run`.

    Returns:
        A `Result` with `inspection`, whose `to_frame()` has a verdict for each candidate.

    Raises:
        InputError: for a model that can't be read, a base that it didn't start from, or tables
            that don't fit together.

    Example:
        >>> result = inspect("vendor-model", "candidates.csv", "proxy.csv", base="base-model")
        >>> list(result.to_frame().columns[:4])
        ['origin', 'score', 'p_value', 'verdict']
    """
    values = {
        "seed": seed,
        "model": model,
        "base": base,
        "exact": exact,
        "max_tokens": max_tokens,
        "data": {"text": text, "label": label, "origin": origin},
        "inspection": {"rate": rate},
    }
    audit = validated(Audit, overridden(values, settings or {}), "The inspection")
    folder = None if out is None else Path(out).expanduser()
    with claimed(folder, resume=False):
        tables = load_audit_tables(candidates, proxy, truth, audit)
        from fedinspect.inspection.outside import inspect_outside

        with open_pool(audit.backend, audit.workers, audit.ray_address) as pool, quiet_and_steady():
            began = time.perf_counter()
            found = inspect_outside(audit, tables, pool, Progress(progress))
        found.date = date.today().isoformat()
        names = {"candidates": tables.candidates.name, "proxy": tables.proxy and tables.proxy.name}
        result = Result(
            config={**audit.model_dump(mode="json"), **names},
            versions=versions(),
            inspection=found,
            seconds={"inspection": time.perf_counter() - began},
        )
        if folder:
            result.write(folder)
        return result
