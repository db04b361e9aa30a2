"""A run's folder. Files appear in it whole or not at all, and a finished run is never replaced."""

import functools
import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import ValidationError

from fedinspect.errors import InputError
from fedinspect.result import FORMAT, Record, Result
from fedinspect.sweep_result import Sweep

R = TypeVar("R", bound=Record)

RESULT, REPORT, MODEL = "result.json", "report.html", "model.keras"
ORIGINS, CLIENTS, FEATURES = "origins.csv", "clients.csv", "features.json"
CHECKPOINT = "checkpoint"
SWEEP, SWEEP_TABLE = "sweep.json", "sweep.csv"
_OURS = (RESULT, REPORT, MODEL, ORIGINS, CLIENTS, FEATURES, CHECKPOINT, SWEEP, SWEEP_TABLE)


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the output.")
    if taken := [name for name in _OURS if (folder / name).exists()]:
        unfinished = (folder / CHECKPOINT).exists() and not {RESULT, SWEEP} & set(taken)
        way = "Add --resume to continue it, or choose" if unfinished else "Choose"
        raise InputError(f"{folder} already holds a run ({taken[0]}). {way} another folder.")


def next_free(stem: Path, resume: bool = False) -> Path:
    """`stem`, `stem-2`, `stem-3`...: the first that is free, or to resume, the last that is not."""
    last, folder, number = stem, stem, 1
    while folder.exists():
        number += 1
        last, folder = folder, stem.with_name(f"{stem.name}-{number}")
    return last if resume else folder


@contextmanager
def claimed(folder: Path | None, resume: bool) -> Iterator[None]:
    """Hold the folder against other runs. One that is still empty at the end is removed."""
    if folder is None:
        yield
        return
    if not resume:
        check_free(folder)
    existed, lock = folder.exists(), filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder}. Choose another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}.") from error
    try:
        for leftover in folder.glob("**/.partial-*") if resume else ():
            leftover.unlink()
        yield
    finally:
        (folder / ".lock").unlink(missing_ok=True)
        lock.release()
        if not existed and not any(folder.iterdir()):
            folder.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is safely on disk."""
    partial = path.with_name(f".partial-{os.getpid()}-{threading.get_ident()}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="")


def load(folder: str | Path) -> Result:
    """The result that a run or an inspection saved in `folder`, with its model."""
    result, model = read_record(Result, Path(folder, RESULT)), Path(folder, MODEL).resolve()
    if model.is_file():
        result.model_source = functools.cache(functools.partial(_load_model, model))
    return result


def load_sweep(folder: str | Path) -> Sweep:
    return read_record(Sweep, Path(folder, SWEEP))


def read_record(kind: type[R], path: Path) -> R:
    try:
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer fedinspect. Upgrade to open it.")
        return kind.model_validate(stored)
    except (FileNotFoundError, NotADirectoryError):
        way = " Finish the run with --resume." if path.with_name(CHECKPOINT).exists() else ""
        raise InputError(f"{path.parent} holds no {path.name}.{way}") from None
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from error


def _load_model(path: Path) -> object:
    from fedinspect.models.loading.keras_file import load_keras

    return load_keras(path)
