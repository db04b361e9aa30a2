"""CSV, TSV, Excel, JSON Lines and Parquet files as sheets."""

import csv
import json
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fedinspect.data.sheet import (
    ROWS_SEARCHED_FOR_HEADER,
    Sheet,
    find_header,
    header_key,
    no_header,
)
from fedinspect.errors import InputError, suggest
from fedinspect.limits import MOST_FILE_BYTES, MOST_ROWS, MOST_TEXT_CHARACTERS

DELIMITED = (".csv", ".tsv", ".tab", ".txt")
EXCEL = (".xlsx", ".xlsm", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq")
_SEPARATORS = ",;\t|"
_ROWS_AT_ONCE = 20_000

Record = tuple[int, list[str]]


def read_sheet(
    path: Path, wanted: Sequence[str], encoding: str = "utf-8", sheet: str | None = None
) -> Sheet:
    """Read a table that has the `wanted` columns, which also show where its header is."""
    if not path.is_file():
        raise InputError(
            f"{path} is a folder, not a file." if path.is_dir() else f"There is no file {path}."
        )
    if path.stat().st_size > MOST_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of {MOST_FILE_BYTES // 2**30} GiB.")
    suffix = path.suffix.lower()
    try:
        if suffix in DELIMITED:
            return _read_delimited(path, wanted, encoding)
        if suffix in JSON_LINES:
            return _read_json_lines(path, encoding)
        if suffix in EXCEL:
            return _read_excel(path, wanted, sheet)
        if suffix in PARQUET:
            return _read_parquet(path)
    except UnicodeError as error:
        raise InputError(
            f"{path}{_undecodable_line(path, encoding)} is not {encoding} text. "
            'Save it as UTF-8 ("CSV UTF-8" in Excel), or name its encoding in data.encoding.'
        ) from error
    except OSError as error:
        raise InputError(f"{path} can't be read: {error}") from error
    kinds = ", ".join((*DELIMITED, *EXCEL, *JSON_LINES, *PARQUET))
    raise InputError(f"{path} is of an unknown kind. Its name must end in one of: {kinds}.")


def check_row_count(name: object, count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"{name} has more than the limit of {MOST_ROWS:,} rows.")


def _open(path: Path, encoding: str) -> Any:
    return path.open(encoding="utf-8-sig" if encoding == "utf-8" else encoding, newline="")


def _undecodable_line(path: Path, encoding: str) -> str:
    with path.open(encoding=encoding, errors="replace") as file:
        return next((f", line {at}," for at, line in enumerate(file, 1) if "\ufffd" in line), "")


def _read_delimited(path: Path, wanted: Sequence[str], encoding: str) -> Sheet:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_TEXT_CHARACTERS))
    with _open(path, encoding) as file:
        top = list(islice(file, ROWS_SEARCHED_FOR_HEADER))
    if "\0" in "".join(top):
        raise UnicodeError
    # Line by line, so that a stray quote in a title can't hide the header.
    readings = {
        separator: [
            next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True), [])
            for line in top
        ]
        for separator in _SEPARATORS
    }
    headers = [
        (separator, at, rows[at])
        for separator, rows in readings.items()
        if (at := find_header(rows, wanted)) is not None
    ]
    if not headers:
        raise no_header(str(path), [row for rows in readings.values() for row in rows], wanted)
    separator, at, header = max(headers, key=lambda found: len(found[2]))
    try:
        cells = _frame(path, header, _records(path, encoding, separator, at + 1, csv.QUOTE_MINIMAL))
    except InputError:
        if separator != "\t":
            raise
        # Tab-separated files are often written without quoting, so their quotes are just text.
        cells = _frame(path, header, _records(path, encoding, separator, at + 1, csv.QUOTE_NONE))
    sheet = Sheet(str(path), cells, "line")
    sheet.count("lines above the header", at)
    return sheet


def _records(
    path: Path, encoding: str, separator: str, skip: int, quoting: Any
) -> Iterator[Record]:
    with _open(path, encoding) as file:
        reader = csv.reader(
            islice(file, skip, None),
            delimiter=separator,
            quoting=quoting,
            skipinitialspace=True,
            strict=True,
        )
        line = skip + 1
        try:
            for row in reader:
                yield line, row
                line = skip + reader.line_num + 1
        except csv.Error as error:
            problem = (
                f"a cell is longer than the limit of {MOST_TEXT_CHARACTERS:,} characters"
                if "field limit" in str(error)
                else 'a quote is out of place. Quote the cell, and double ("") the quotes inside it'
            )
            raise InputError(f"{path}, line {line}: {problem}.") from error


def _frame(path: Path, header: list[str], records: Iterator[Record]) -> pd.DataFrame:
    """In pieces, since Python's strings take several times the memory of Arrow's."""
    width = len(header)
    named = max(at for at, name in enumerate(header) if name.strip()) + 1
    pieces, count = [pd.DataFrame(columns=range(width), dtype="str")], 0
    while piece := list(islice(records, _ROWS_AT_ONCE)):
        count += len(piece)
        check_row_count(path, count)
        for line, row in piece:
            if len(row) != width:
                if any(map(str.strip, row if len(row) < named else row[width:])):
                    raise InputError(
                        f"{path}, line {line} has {len(row)} cells, but the header has {width}. "
                        "Put cells that hold the separator in quotes, and remove notes and totals."
                    )
                row[:] = (row + [""] * width)[:width]
        lines, rows = zip(*piece, strict=True)
        pieces.append(pd.DataFrame(rows, index=lines, dtype="str"))
    return pd.concat(pieces).set_axis(header, axis=1)


def _read_json_lines(path: Path, encoding: str) -> Sheet:
    pieces = []
    spellings: dict[str, str] = {}
    with _open(path, encoding) as file:
        lines = enumerate(file, 1)
        while piece := list(islice(lines, _ROWS_AT_ONCE)):
            check_row_count(path, piece[-1][0])
            rows = [_json_row(path, number, line) for number, line in piece]
            for key in {key: None for row in rows for key in row}:
                spellings[key] = next(
                    (k for k in spellings if header_key(k) == header_key(key)), key
                )
            rows = [{spellings[key]: value for key, value in row.items()} for row in rows]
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


def _read_excel(path: Path, wanted: Sequence[str], chosen: str | None) -> Sheet:
    try:
        book = pd.read_excel(path, None, header=None, dtype=str, na_filter=False, engine="calamine")
    except Exception as error:  # calamine has a kind for each format's faults
        raise InputError(f"{path} can't be read as a workbook: {error}") from error
    if chosen is not None:
        if chosen not in book:
            raise InputError(f"{path} has no sheet {chosen!r}. {suggest(chosen, book)}")
        book = {chosen: book[chosen]}
    tops = {
        name: cells.head(ROWS_SEARCHED_FOR_HEADER).to_numpy().tolist()
        for name, cells in book.items()
    }
    found = {name: at for name, top in tops.items() if (at := find_header(top, wanted)) is not None}
    if not found:
        raise no_header(str(path), [row for top in tops.values() for row in top], wanted)
    if len(found) > 1:
        raise InputError(f"{path} has the table on sheets {list(found)}. Name one in data.sheet.")
    ((name, at),) = found.items()
    cells = book[name].set_axis(book[name].index + 1)
    sheet = Sheet(str(path), cells.iloc[at + 1 :].set_axis(tops[name][at], axis=1))
    sheet.count("lines above the header", at)
    return sheet


def _read_parquet(path: Path) -> Sheet:
    try:
        check_row_count(path, pq.read_metadata(path).num_rows)
        table = pq.read_table(path)
    except pa.ArrowException as error:
        raise InputError(f"{path} can't be read as Parquet: {error}") from error
    return frame_sheet(str(path), table.to_pandas(integer_object_nulls=True))


def frame_sheet(name: str, frame: pd.DataFrame) -> Sheet:
    check_row_count(name, len(frame))
    return Sheet(name, frame.set_axis(pd.RangeIndex(1, len(frame) + 1)))
