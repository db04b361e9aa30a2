"""A result's files. `result.json` comes last: a folder that has it is complete."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import BaseModel

from fedinspect.arrays import Array
from fedinspect.results import folder as stored
from fedinspect.results.folder import replacing, write_text
from fedinspect.results.run import RunRecord
from fedinspect.results.sweep import SweepRecord


def write_result(
    result: RunRecord,
    folder: Path,
    arrays: Mapping[str, Array] | None = None,
    save_model: Callable[[Path], bool] | None = None,
    features: Sequence[BaseModel] | None = None,
) -> None:
    """`save_model` writes a `.keras` file if it can. Otherwise the `arrays` are written."""
    outputs = {
        stored.MODEL: save_model,
        stored.WEIGHTS: arrays,
        stored.FEATURES: features,
        stored.CLIENTS: result.clients,
        stored.ORIGINS: result.inspection,
    }
    stored.announce(
        folder, [stored.REPORT, stored.RESULT, *(n for n, has in outputs.items() if has)]
    )
    # Until the new one is whole, the folder is that of an unfinished run.
    (folder / stored.RESULT).unlink(missing_ok=True)
    with replacing(folder / stored.MODEL) as partial:
        if not (saved := save_model is not None and save_model(partial)):
            partial.unlink(missing_ok=True)
    if arrays and not saved:
        with replacing(folder / stored.WEIGHTS) as partial:
            own = {name: np.array(array, order="C") for name, array in arrays.items()}
            safetensors.numpy.save_file(own, partial, {"order": json.dumps(list(own))})
        if save_model is not None:
            result.notes.append(
                f"Keras can't save this model, so {stored.WEIGHTS} holds its weights, which "
                "fedinspect.load(folder, model) puts into one of the same build."
            )
    if features is not None:
        write_text(
            folder / stored.FEATURES, json.dumps([f.model_dump() for f in features], indent=1)
        )
    if result.clients:
        write_table(folder / stored.CLIENTS, result.to_frame("clients"))
    _write_findings(result, folder)


def write_sweep(sweep: SweepRecord, folder: Path) -> None:
    stored.announce(folder, [stored.SWEEP_TABLE, stored.REPORT, stored.SWEEP])
    write_table(folder / stored.SWEEP_TABLE, sweep.to_frame())
    write_page(sweep, folder)
    write_text(folder / stored.SWEEP, sweep.model_dump_json())


def remove_tokens(record: RunRecord | SweepRecord, folder: Path) -> None:
    """Take the tokens behind the verdicts out of every file that has them."""
    results = [run.result for run in record.runs] if isinstance(record, SweepRecord) else [record]
    for origin in (one for r in results if r.inspection for one in r.inspection.origins):
        origin.tokens = None
    if isinstance(record, RunRecord):
        _write_findings(record, folder)
        return
    write_sweep(record, folder)
    for path in (folder / stored.CHECKPOINT).glob("run-*.json*"):
        write_text(path, results[int(path.name[4:].partition(".")[0])].model_dump_json())


def write_page(record: RunRecord | SweepRecord, folder: Path) -> None:
    from fedinspect.report.page import result_page, sweep_page

    page = sweep_page(record) if isinstance(record, SweepRecord) else result_page(record)
    write_text(folder / stored.REPORT, page)


def _write_findings(result: RunRecord, folder: Path) -> None:
    if result.inspection:
        write_table(folder / stored.ORIGINS, result.to_frame("origins"))
    write_page(result, folder)
    write_text(folder / stored.RESULT, result.model_dump_json())


def write_table(path: Path, frame: pd.DataFrame) -> None:
    safe = frame.map(_kept_as_text).rename(columns=_kept_as_text)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def _kept_as_text(value: object) -> object:
    """A spreadsheet would run a cell such as `=1+1`, unless an apostrophe comes first."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if risky else value
