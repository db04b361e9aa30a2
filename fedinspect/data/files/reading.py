"""A file of any kind that we read, as a sheet."""

import json
import lzma
import zipfile
import zlib
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedinspect.config import DataConfig
from fedinspect.config.limits import MOST_FILE_BYTES
from fedinspect.data.files.delimited import check_row_count, opened, read_delimited
from fedinspect.data.files.sheet import (
    ROWS_SEARCHED_FOR_HEADER,
    Sheet,
    find_header,
    header_key,
    no_header,
)
from fedinspect.errors import InputError, suggest

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat", ".test")
_EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
KINDS = (*_DELIMITED, *_EXCEL, *_JSON_LINES, *_PARQUET)
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_ROWS_AT_ONCE = 20_000


def uncompressed(path: Path) -> Path:
    """The file's name without the ending of its compression."""
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path


def read_sheet(path: Path, wanted: Sequence[str], config: DataConfig) -> Sheet:
    """A table that has the `wanted` columns, the label first. They show where its header is."""
    if not path.is_file():
        raise InputError(
            f"{path} is a folder, not a file." if path.is_dir() else f"There is no file {path}."
        )
    if path.stat().st_size > MOST_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_FILE_BYTES // 2**30} GiB.")
    suffix, is_plain = uncompressed(path).suffix.lower(), uncompressed(path) == path
    if not config.header and suffix in (*_JSON_LINES, *_PARQUET):
        raise InputError(f"{path} always names its columns. Remove data.header.")
    try:
        if suffix in _DELIMITED or not (suffix or is_plain):
            return read_delimited(path, wanted, config)
        if suffix in _JSON_LINES:
            return _read_json_lines(path, config.encoding)
        if suffix in _EXCEL and is_plain:
            return _read_excel(path, wanted, config)
        if suffix in _PARQUET and is_plain:
            return _read_parquet(path, config)
    except UnicodeError as error:
        raise InputError(
            f"{path}{_undecodable_line(path, config.encoding)} is not {config.encoding} text. "
            'Save it as UTF-8 ("CSV UTF-8" in Excel), or name its encoding in data.encoding.'
        ) from error
    except InputError:
        raise
    except (*_DAMAGE, ValueError) as error:  # pandas's, for an archive of several files
        raise InputError(f"{path} can't be read: {error}") from error
    raise InputError(
        f"{path} is of an unknown kind. Its name must end in one of {', '.join(KINDS)}; "
        f"a text file's may go on with {', '.join(_COMPRESSED)}."
    )


def frame_sheet(name: str, frame: pd.DataFrame, ignore: Sequence[str] = ()) -> Sheet:
    check_row_count(name, len(frame))
    return Sheet(name, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), ignore=ignore)


def _undecodable_line(path: Path, encoding: str) -> str:
    with opened(path, encoding, "replace") as file:
        lines = enumerate(file.handle, 1)
        return next((f", line {at}," for at, line in lines if "\ufffd" in line), "")


def _read_json_lines(path: Path, encoding: str) -> Sheet:
    with opened(path, encoding) as file:
        check_row_count(path, sum(not line.isspace() for line in file.handle))
    pieces = []
    spellings: dict[str, str] = {}
    with opened(path, encoding) as file:
        lines = enumerate(file.handle, 1)
        while piece := list(islice(lines, _ROWS_AT_ONCE)):
            rows = [_json_row(path, number, line) for number, line in piece]
            keys = {key: None for row in rows for key in row}
            names = {key: spellings.setdefault(header_key(key), key) for key in keys}
            rows = [{names[key]: value for key, value in row.items()} for row in rows]
            pieces.append(pd.DataFrame(rows, index=[number for number, _ in piece]))
    if not spellings:
        raise InputError(f"{path} is empty.")
    return Sheet(str(path), pd.concat(pieces), "line")


def _json_row(path: Path, number: int, line: str) -> dict[str, Any]:
    try:
        # Whole numbers stay text: as floats, long ids would lose their last digits.
        row = json.loads(line, parse_int=str) if line.strip() else {}
    except ValueError as error:
        raise InputError(f"{path}, line {number} is not JSON: {error}") from error
    if not isinstance(row, dict):
        raise InputError(f"{path}, line {number} must be one JSON object, as in {{...}}.")
    return row


def _read_excel(path: Path, wanted: Sequence[str], config: DataConfig) -> Sheet:
    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    except Exception as error:  # calamine has a kind for each format's faults
        raise InputError(f"{path} can't be read as a workbook: {error}") from error
    if (chosen := config.sheet) is not None:
        if chosen not in book:
            raise InputError(f"{path} has no sheet {chosen!r}. {suggest(chosen, book)}")
        book = {chosen: book[chosen]}
    tops = {
        name: cells.head(ROWS_SEARCHED_FOR_HEADER).to_numpy().tolist()
        for name, cells in book.items()
        if len(cells)
    }
    rows = {name: find_header(top, wanted) if config.header else -1 for name, top in tops.items()}
    found = {name: at for name, at in rows.items() if at is not None}
    if not found:
        raise no_header(str(path), [row for top in tops.values() for row in top], wanted)
    if len(found) > 1:
        raise InputError(f"{path} has the table on sheets {list(found)}. Name one in data.sheet.")
    ((name, at),) = found.items()
    cells = book[name].set_axis(book[name].index + 1)
    header = tops[name][at] if config.header else cells.columns + 1
    sheet = Sheet(str(path), cells.iloc[at + 1 :].set_axis(header, axis=1), ignore=config.ignore)
    sheet.count("lines above the header", max(at, 0))
    return sheet


def _read_parquet(path: Path, config: DataConfig) -> Sheet:
    try:
        check_row_count(path, pq.read_metadata(path).num_rows)
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} can't be read as Parquet: {error}") from error
    return frame_sheet(str(path), table.to_pandas(integer_object_nulls=True), config.ignore)
