"""A result's files. `result.json` comes last: a folder that has it is complete."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pydantic import BaseModel

from fedinspect import run_folder
from fedinspect.result import Result
from fedinspect.run_folder import replacing, write_text
from fedinspect.sweep_result import Sweep


def write_result(result: Result, folder: Path, features: Sequence[BaseModel] | None = None) -> None:
    if result.model_source is not None:
        with replacing(folder / run_folder.MODEL) as partial:
            result.model.save(partial)
    if features is not None:
        write_text(
            folder / run_folder.FEATURES, json.dumps([f.model_dump() for f in features], indent=1)
        )
    if result.clients:
        write_table(folder / run_folder.CLIENTS, result.to_frame("clients"))
    if result.inspection:
        write_table(folder / run_folder.ORIGINS, result.to_frame("origins"))
    _write_page(result, folder, tokens=True)
    write_text(folder / run_folder.RESULT, result.model_dump_json(indent=1))


def write_sweep(sweep: Sweep, folder: Path) -> None:
    write_table(folder / run_folder.SWEEP_TABLE, sweep.to_frame())
    _write_page(sweep, folder, tokens=False)
    write_text(folder / run_folder.SWEEP, sweep.model_dump_json())


def rewrite_report(folder: Path, tokens: bool) -> Result | Sweep:
    result = (
        run_folder.load_sweep(folder)
        if (folder / run_folder.SWEEP).exists()
        else run_folder.load(folder)
    )
    _write_page(result, folder, tokens)
    return result


def write_table(path: Path, frame: pd.DataFrame) -> None:
    safe = frame.map(_kept_as_text).rename(columns=_kept_as_text)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def _kept_as_text(value: object) -> object:
    """A spreadsheet would run a cell such as `=1+1`, unless an apostrophe comes first."""
    risky = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if risky else value


def _write_page(result: Result | Sweep, folder: Path, tokens: bool) -> None:
    from fedinspect.report.page import result_page, sweep_page

    page = sweep_page(result) if isinstance(result, Sweep) else result_page(result, tokens)
    write_text(folder / run_folder.REPORT, page)
