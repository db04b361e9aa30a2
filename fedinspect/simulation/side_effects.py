"""Undoing what a user's code does when scoring runs it again: its files, and its variables."""

import builtins
import inspect
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest.mock import patch

_OURS = ".fedinspect-"
_repeating = ContextVar("repeating", default=False)  # other threads' files are left alone
# By module and function: the arguments that name a path which it may change.
_WRITERS = {
    ("os", "replace"): ("src", "dst"),
    ("os", "rename"): ("src", "dst"),
    ("os", "remove"): ("path",),
    ("os", "unlink"): ("path",),
    ("os", "mkdir"): ("path",),
    # These write from compiled code, and not through `open`.
    ("torch", "save"): (None, "f"),
    ("h5py._hl.files", "make_fid"): ("name",),
    ("safetensors.torch", "serialize_file"): (None, "filename"),
    ("safetensors.numpy", "serialize_file"): (None, "filename"),
}


@contextmanager
def files_restored() -> Iterator[None]:
    """Files that Python, PyTorch, Keras or safetensors write are put back, and prints hidden."""
    kept: dict[Path, Path | None] = {}

    def keep(file: Any) -> None:
        if not isinstance(file, str | bytes | os.PathLike) or not _repeating.get():
            return
        path = Path(os.fsdecode(file)).absolute()
        if path in kept or any(part.startswith(_OURS) for part in (path.name, path.parent.name)):
            return
        if path.is_file():
            kept[path] = Path(shutil.copy2(path, Path(folder, str(len(kept)))))
        elif not path.exists():
            kept[path] = None

    def opening(file: Any, mode: str = "r", *arguments: Any, **named: Any) -> Any:
        if set(mode) & set("wax+"):
            keep(file)
        return real_open(file, mode, *arguments, **named)

    def watched(write: Callable[..., Any], names: tuple[Any, ...]) -> Callable[..., Any]:
        def writing(*arguments: Any, **named: Any) -> Any:
            given = dict(zip(names, arguments, strict=False)) | named
            reads = write.__name__ == "make_fid" and arguments[1:2] == ("r",)
            for name in () if reads or named.get("dir_fd") is not None else filter(None, names):
                keep(given.get(name))
            if write.__name__ == "mkdir" and os.path.isdir(given["path"]):
                return None  # the real call of that round has made it
            return write(*arguments, **named)

        return writing

    real_open, scratch = builtins.open, tempfile.TemporaryDirectory(prefix=_OURS)
    with scratch as folder, real_open(os.devnull, "w") as nowhere:
        try:
            with ExitStack() as undo:
                undo.callback(_repeating.reset, _repeating.set(True))
                undo.enter_context(redirect_stdout(nowhere))
                for owner in (builtins, io):
                    undo.enter_context(patch.object(owner, "open", opening))
                for (module, name), paths in _WRITERS.items():
                    if write := getattr(sys.modules.get(module), name, None):
                        undo.enter_context(
                            patch.object(sys.modules[module], name, watched(write, paths))
                        )
                yield
        finally:
            for path, copy in reversed(kept.items()):
                _put_back(path, copy)


def _put_back(path: Path, copy: Path | None) -> None:
    if copy is not None:
        if path.parent.is_dir():
            shutil.copy2(copy, path)
    elif path.is_dir():
        with suppress(OSError):  # something else has put a file into it
            path.rmdir()
    else:
        path.unlink(missing_ok=True)


@contextmanager
def variables_restored(function: Callable[..., Any]) -> Iterator[None]:
    """What a function keeps between calls, such as its best loss so far, is put back.

    That is its module's variables, its closure's and its object's, with the lists, dicts and sets
    that they hold.
    """
    inner = getattr(function, "func", function)
    owner = inner.__self__ if inspect.ismethod(inner) else inner
    spaces = [getattr(inner, "__globals__", {}), getattr(owner, "__dict__", {})]
    cells = []
    for cell in getattr(inner, "__closure__", None) or ():
        with suppress(ValueError):  # an empty one
            cells.append((cell, cell.cell_contents))
    held = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    held += [value for _, value in cells]
    held += [value for space in spaces for key, value in space.items() if key[:2] != "__"]
    boxes = [(one, one.copy()) for one in held if type(one) in (list, dict, set)]
    names = [(space, dict(space)) for space in spaces if isinstance(space, dict)]
    try:
        yield
    finally:
        for cell, value in cells:
            cell.cell_contents = value
        for space, values in names:
            space.update(values)
        for box, content in boxes:
            box.clear()
            box.extend(content) if isinstance(box, list) else box.update(content)
