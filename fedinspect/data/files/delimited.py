"""Files of separated values, plain or compressed, as sheets."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.io.common import get_handle

from fedinspect.config import DataConfig
from fedinspect.config.limits import MOST_ROWS, MOST_TEXT_CHARACTERS
from fedinspect.data.files.sheet import (
    ROWS_SEARCHED_FOR_HEADER,
    Sheet,
    find_header,
    header_key,
    no_header,
)
from fedinspect.errors import InputError

_SEPARATORS = ",;\t|"
_CELLS_AT_ONCE = 400_000
_BYTES_AT_ONCE = 2**24

Record = tuple[int, list[str]]


def opened(path: Path, encoding: str, errors: str = "strict") -> Any:
    """The file as text. pandas takes the compression from its name."""
    encoding = "utf-8-sig" if encoding == "utf-8" else encoding
    return get_handle(path, "r", encoding=encoding, errors=errors, compression="infer")


def check_row_count(name: object, count: int) -> None:
    if count > MOST_ROWS:
        raise InputError(f"{name} has more than the limit of {MOST_ROWS:,} rows.")


def read_delimited(path: Path, wanted: Sequence[str], config: DataConfig) -> Sheet:
    limit = csv.field_size_limit(MOST_TEXT_CHARACTERS)
    try:
        separator, skip, header = _shape(path, wanted, config)
        if path.stat().st_size > MOST_ROWS // 1000:  # compressed rows can be that small
            check_row_count(path, _count_lines(path) - skip)

        def read(quoting: Any) -> pd.DataFrame:
            return _frame(path, header, _records(path, config.encoding, separator, skip, quoting))

        try:
            cells = read(csv.QUOTE_MINIMAL)
            _refuse_swallowed_rows(path, cells, separator, wanted[0])
        except InputError:
            if separator != "\t":
                raise
            # Tab-separated files are often written without quoting, so their quotes are just text.
            cells = read(csv.QUOTE_NONE)
    finally:
        csv.field_size_limit(limit)
    sheet = Sheet(str(path), cells, "line", config.ignore, separator)
    sheet.count("lines above the header", max(skip - 1, 0))
    return sheet


def _shape(path: Path, wanted: Sequence[str], config: DataConfig) -> tuple[str, int, list[str]]:
    """The separator, the number of lines before the data, and the columns' names."""
    with opened(path, config.encoding) as file:
        top = list(islice(file.handle, ROWS_SEARCHED_FOR_HEADER))
    if "\0" in "".join(top):
        raise UnicodeError
    readings = {separator: [_cells(line, separator) for line in top] for separator in _SEPARATORS}
    if not config.header:
        if not "".join(top).strip():
            raise InputError(f"{path} is empty.")
        widths = {s: [len(row) for row in rows if any(row)] for s, rows in readings.items()}
        # A comma may be a decimal mark, so any other separator that every line has comes first.
        separator = next((s for s in _SEPARATORS[1:] if min(widths[s], default=0) > 1), ",")
        return separator, 0, [str(at + 1) for at in range(next(iter(widths[separator]), 1))]
    headers = [
        (separator, at + 1, rows[at])
        for separator, rows in readings.items()
        if (at := find_header(rows, wanted)) is not None
    ]
    if not headers:
        raise no_header(str(path), [row for rows in readings.values() for row in rows], wanted)
    return max(headers, key=lambda found: len(found[2]))


def _cells(line: str, separator: str) -> list[str]:
    """One line on its own, so that a stray quote in a title can't hide the header."""
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return []


def _count_lines(path: Path) -> int:
    """The lines that end outside quotes and aren't empty: many times faster than parsing."""
    count, quoted = 0, False
    with get_handle(path, "rb", is_text=False, compression="infer") as file:
        while count <= 2 * MOST_ROWS and (block := file.handle.read(_BYTES_AT_ONCE)):
            codes = np.frombuffer(block, np.uint8)
            ends, quotes = np.flatnonzero(codes == ord("\n")), np.flatnonzero(codes == ord('"'))
            outside = (np.searchsorted(quotes, ends) + quoted) % 2 == 0
            count += int((outside & (np.diff(ends, prepend=-3) > 2)).sum())
            quoted ^= len(quotes) % 2 == 1
    return count


def _records(
    path: Path, encoding: str, separator: str, skip: int, quoting: Any
) -> Iterator[Record]:
    with opened(path, encoding) as file:
        reader = csv.reader(
            islice(file.handle, skip, None),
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
    """The records in pieces, since Python's strings take several times the memory of Arrow's."""
    width = len(header)
    named = max(at for at, name in enumerate(header) if name.strip()) + 1
    lines: list[int] = []
    pieces = []
    while piece := list(islice(records, max(256, _CELLS_AT_ONCE // width))):
        for line, row in piece:
            if len(row) != width:
                if any(map(str.strip, row if len(row) < named else row[width:])):
                    raise InputError(
                        f"{path}, line {line} has {len(row)} cells, but the header has {width}. "
                        "Put cells that hold the separator in quotes, and remove notes and totals."
                    )
                row[:] = (row + [""] * width)[:width]
        numbers, rows = zip(*piece, strict=True)
        lines += numbers
        check_row_count(path, len(lines))
        pieces.append([pa.array(cells, pa.large_string()) for cells in zip(*rows, strict=True)])
    columns = [pa.chunked_array([p[at] for p in pieces], pa.large_string()) for at in range(width)]
    frame = pd.DataFrame({at: pd.array(column, "str") for at, column in enumerate(columns)})
    return frame.set_axis(header, axis=1).set_axis(np.array(lines, int))


def _refuse_swallowed_rows(path: Path, cells: pd.DataFrame, separator: str, label: str) -> None:
    """A quote that opens in one row and closes in a later one would hide the rows between."""
    keys = list(map(header_key, cells.columns))
    if header_key(label) not in keys or cells.empty:
        return
    at = keys.index(header_key(label))
    spanning = np.r_[np.diff(cells.index) > 1, True]
    known = set(cells.iloc[:, at].str.strip().unique())
    for line, *row in cells[spanning].itertuples():
        lines = [text.split(separator) for text in separator.join(row).splitlines() if text.strip()]
        if len(lines) > 1 and all(
            len(one) == len(row) and one[at].strip() in known for one in lines
        ):
            raise InputError(
                f"{path}, line {line}: a quote that opens here takes in {len(lines) - 1} more "
                'lines that look like rows. Quote the cell, and double ("") the quotes inside it.'
            )
