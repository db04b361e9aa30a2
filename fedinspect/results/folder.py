"""A run's folder. Files appear in it whole or not at all, and a finished run is never replaced."""

import gzip
import json
import os
import threading
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import filelock
from pydantic import ValidationError

from fedinspect.errors import InputError
from fedinspect.results.migrations import upgraded
from fedinspect.results.record import FORMAT, Record

RESULT, REPORT, MODEL, WEIGHTS = "result.json", "report.html", "model.keras", "model.safetensors"
ORIGINS, CLIENTS, FEATURES = "origins.csv", "clients.csv", "features.json"
CHECKPOINT = "checkpoint"
SWEEP, SWEEP_TABLE = "sweep.json", "sweep.csv"
_OUTPUTS = (RESULT, SWEEP, REPORT, MODEL, WEIGHTS, ORIGINS, CLIENTS, FEATURES, SWEEP_TABLE)
_LOCK, _PARTIAL = ".fedinspect-lock", ".fedinspect-partial-"
_WRITTEN = "outputs.json"
# What shows that a checkpoint is ours: a run's state or first round, or a sweep's settings.
_BEGUN = ("state.npz", "round-0.json", "round-0.json.gz", "settings.json")


def check_free(folder: Path, resume: bool = False) -> None:
    """Refuse a folder that has a file which this run would replace, and didn't write."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the output.")
    checkpoint = folder / CHECKPOINT
    begun = any((checkpoint / name).is_file() for name in _BEGUN)
    taken = [name for name in _OUTPUTS if (folder / name).exists()]
    if begun and not resume:
        way = "Add --resume to continue it or give it more rounds"
        raise InputError(f"{folder} already holds a run. {way}, or choose another folder.")
    if begun and (checkpoint / _WRITTEN).exists():
        with suppress(ValueError):
            written = json.loads((checkpoint / _WRITTEN).read_bytes())
            taken = [name for name in taken if name not in written]
    elif begun and {RESULT, SWEEP} & set(taken):  # format 1 kept no list
        taken = [name for name in taken if name == WEIGHTS]
    elif not begun and checkpoint.exists():
        others = checkpoint.is_file() or any(not _is_partial(one) for one in checkpoint.iterdir())
        taken += [CHECKPOINT] * others
    if taken and taken[0] in (RESULT, SWEEP) and not begun:
        what = "a finished result and no checkpoint to resume" if resume else "a run"
        raise InputError(f"{folder} already holds {what} ({taken[0]}). Choose another folder.")
    if taken:
        raise InputError(
            f"{folder} holds {taken[0]}, which this run didn't write and would replace. Move it, "
            "or choose another folder."
        )


def set_aside(folder: Path) -> Iterator[tuple[str, str]]:
    """Rename what a user's code has written under one of our names. Gives the old and the new."""
    for name in (name for name in _OUTPUTS if (folder / name).exists()):
        new = next(n for at in count(1) if not (folder / (n := f"app-{at}-{name}")).exists())
        (folder / name).rename(folder / new)
        yield name, new


def announce(folder: Path, names: Iterable[str]) -> None:
    """Note in the checkpoint which outputs are about to be written, and so are this run's."""
    if (folder / CHECKPOINT).is_dir():
        write_text(folder / CHECKPOINT / _WRITTEN, json.dumps(sorted(names)))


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
    check_free(folder, resume)
    existed, lock = folder.exists(), filelock.FileLock(folder / _LOCK, timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another run is writing to {folder}. Choose another folder.") from None
    except OSError as error:
        raise InputError(f"{folder} can't be written to: {error.strerror}.") from error
    try:
        for leftover in filter(_is_partial, [*folder.glob("*"), *folder.glob(f"{CHECKPOINT}/*")]):
            leftover.unlink()
        yield
    finally:
        lock.release()  # first, since Windows deletes no open file
        with suppress(OSError):
            (folder / _LOCK).unlink()
        if not existed and not any(folder.iterdir()):
            folder.rmdir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` once it is safely on disk."""
    partial = path.with_name(f"{_PARTIAL}{os.getpid()}-{threading.get_ident()}-{path.name}")
    try:
        yield partial
        if partial.exists():
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """As UTF-8; compressed, and so with a checksum, if the name ends in `.gz`."""
    with replacing(path) as partial:
        data = text.encode()
        partial.write_bytes(gzip.compress(data, 1, mtime=0) if path.suffix == ".gz" else data)


def read_json(path: Path) -> Any:
    try:
        data = path.read_bytes()
        return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    except FileNotFoundError, NotADirectoryError:
        way = " Finish the run with --resume." if path.with_name(CHECKPOINT).exists() else ""
        raise InputError(f"{path.parent} holds no {path.name}.{way}") from None
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from error


def read_record[R: Record](kind: type[R], path: Path) -> R:
    """A run or a sweep in any format up to today's."""
    stored = read_json(path)
    try:
        if stored["format"] > FORMAT:
            raise InputError(f"{path} was written by a newer fedinspect. Upgrade to open it.")
        return kind.model_validate(upgraded(stored))
    except (ValidationError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged: {str(error).splitlines()[0]}") from error


def _is_partial(path: Path) -> bool:
    return path.name.startswith(_PARTIAL)
