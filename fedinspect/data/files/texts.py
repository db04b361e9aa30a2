"""A folder of text files as a sheet."""

from pathlib import Path

import pandas as pd

from fedinspect.config import DataConfig
from fedinspect.config.limits import MOST_ROWS, MOST_TEXT_CHARACTERS
from fedinspect.data.files.sheet import Sheet
from fedinspect.errors import InputError

_KINDS = (".txt", ".text", ".md", "")


def read_text_folder(folder: Path, config: DataConfig) -> Sheet:
    """A row for each file. Its origin is its top folder's name or, if it has none, its own."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [name for name in names if not any(part[:1] in ".~" for part in name.parts)]
    names = [name for name in names if name.name.lower() not in ("thumbs.db", "desktop.ini")]
    if len(names) > MOST_ROWS:
        raise InputError(f"{folder} has more than the limit of {MOST_ROWS:,} files.")
    for name in (name for name in names if name.suffix.lower() not in _KINDS):
        raise InputError(f"{folder} holds {name}, which is not a text file (.txt or .md).")
    texts = {name: _read(folder / name, config.encoding) for name in names}
    filled = [name for name in names if texts[name].strip()]
    origins = [name.parts[0] if name.parent.name else name.stem for name in filled]
    cells = {config.text: [texts[name] for name in filled], config.origin: origins}
    sheet = Sheet(str(folder), pd.DataFrame(cells, list(map(str, filled)), dtype="str"), "file")
    sheet.count("empty files", len(names) - len(filled))
    return sheet


def _read(path: Path, encoding: str) -> str:
    try:
        with path.open(encoding=encoding) as file:
            return file.read(MOST_TEXT_CHARACTERS + 2).removeprefix("\ufeff")
    except UnicodeError as error:
        raise InputError(
            f"{path} is not {encoding} text. Save it as UTF-8, or set data.encoding."
        ) from error
