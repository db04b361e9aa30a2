"""Cells under named columns, as they came from a file or a DataFrame."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from fedinspect.errors import InputError, suggest

ROWS_SEARCHED_FOR_HEADER = 50


def header_key(name: object) -> str:
    """Column names match whatever their letter case and spacing."""
    text = unicodedata.normalize("NFKC", str(name)).replace("_", " ").replace("\ufeff", "")
    return " ".join(text.split()).casefold()


@dataclass
class Sheet:
    name: str
    cells: pd.DataFrame
    """Indexed by each row's place in the source, for messages."""
    unit: str = "row"
    skipped: dict[str, int] = field(default_factory=dict)
    """How many rows or columns were left out, by the reason."""

    def __post_init__(self) -> None:
        cells = self.cells
        filled = pd.DataFrame({at: _is_filled(cells.iloc[:, at]) for at in range(cells.shape[1])})
        names = [str(name).strip() for name in cells.columns]
        named = [bool(name) and not name.startswith("Unnamed: ") for name in names]
        self.count("columns without a name", filled.any()[[not ok for ok in named]].sum())
        in_use = filled.any(axis=1).to_numpy()
        self.count("empty rows", (~in_use).sum())
        self.cells = cells.set_axis(names, axis=1).loc[in_use, named]
        self._names: dict[str, str] = {}
        for name in self.cells.columns:
            if header_key(name) in self._names:
                raise InputError(f"{self.name} has two columns named {name!r}. Rename one.")
            self._names[header_key(name)] = name
        if self.cells.empty:
            raise InputError(f"{self.name} has no rows of data.")

    def count(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + int(count)

    def has(self, name: str) -> bool:
        return header_key(name) in self._names

    def column(self, name: str) -> pd.Series:
        if not self.has(name):
            raise missing_column(self.name, name, list(self.cells.columns))
        return self.cells[self._names[header_key(name)]]

    def error(self, column: pd.Series, wrong: pd.Series, problem: str) -> InputError:
        """About the first cell that is `wrong`; `{}` in `problem` stands for its value."""
        place = wrong.idxmax()
        others = int(wrong.sum()) - 1
        more = f" ({others} more like it)" if others else ""
        value = repr(str(column[place])[:60])
        return InputError(
            f"{self.name}, {self.unit} {place}, column {column.name!r}{more}: "
            + problem.replace("{}", value)
        )


def missing_column(source: str, name: str, columns: Sequence[str]) -> InputError:
    shown = [column[:40] for column in columns if column]
    return InputError(f"{source} has no column {name!r}. {suggest(name, shown)}")


def find_header(rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> int | None:
    """The row that names every wanted column; the widest, since a title may name one too."""
    keys = set(map(header_key, wanted))
    names = [set(map(header_key, row)) - {""} for row in rows]
    matches = [at for at, row in enumerate(names) if keys <= row]
    return max(matches, key=lambda at: len(names[at]), default=None)


def no_header(source: str, rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> InputError:
    """Names the first wanted column that the likeliest header lacks."""
    keys = set(map(header_key, wanted))
    filled = [[str(cell).strip() for cell in row if str(cell).strip()] for row in rows]
    if not any(filled):
        return InputError(f"{source} is empty.")
    best = max(filled, key=lambda row: (len(keys & set(map(header_key, row))), min(len(row), 2)))
    absent = next(name for name in wanted if header_key(name) not in map(header_key, best))
    return missing_column(source, absent, best)


def as_text(column: pd.Series) -> pd.Series:
    """Cells as trimmed text, with "" for an empty one and whole numbers without ".0"."""
    text = column.astype("str").fillna("")
    if pd.api.types.is_float_dtype(column):
        return text.str.removesuffix(".0")
    return text.str.strip()


def _is_filled(column: pd.Series) -> pd.Series:
    if pd.api.types.is_string_dtype(column):
        return column.notna() & (column.str.strip() != "")
    return column.notna()
