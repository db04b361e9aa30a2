"""Undoing what a user's code writes when scoring runs it again, such as a saved model."""

import builtins
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest.mock import patch

_OURS = ".fedinspect-"
_repeating = ContextVar("repeating", default=False)  # other threads' files are left alone


@contextmanager
def files_restored() -> Iterator[None]:
    """Files that are written here by `open` or `torch.save` are put back, and prints hidden."""
    kept: dict[Path, Path | None] = {}
    real_open = builtins.open

    def keep(file: Any) -> None:
        if not isinstance(file, str | os.PathLike) or not _repeating.get():
            return
        path = Path(file).absolute()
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

    scratch = tempfile.TemporaryDirectory(prefix=_OURS)
    with scratch as folder, real_open(os.devnull, "w") as nowhere:
        try:
            with ExitStack() as undo:
                undo.callback(_repeating.reset, _repeating.set(True))
                undo.enter_context(redirect_stdout(nowhere))
                for name in ("builtins.open", "io.open"):
                    undo.enter_context(patch(name, opening))
                if (torch := sys.modules.get("torch")) is not None:
                    save = torch.save

                    def saving(thing: Any, f: Any, *arguments: Any, **named: Any) -> None:
                        keep(f)
                        save(thing, f, *arguments, **named)

                    undo.enter_context(patch.object(torch, "save", saving))
                yield
        finally:
            for path, copy in kept.items():
                if copy is not None:
                    shutil.copy2(copy, path)
                else:
                    path.unlink(missing_ok=True)
