"""Cells under named columns, as they came from a file or a DataFrame."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedinspect.arrays import Array
from fedinspect.errors import InputError, suggest

ROWS_SEARCHED_FOR_HEADER = 50


def header_key(name: object) -> str:
    """A column's name without its letter case and spacing, which make no difference."""
    text = unicodedata.normalize("NFKC", str(name)).replace("_", " ").replace("\ufeff", "")
    return " ".join(text.split()).casefold()


@dataclass
class Sheet:
    """A table's cells, less its empty rows and its nameless or repeated columns."""

    name: str
    cells: pd.DataFrame
    """Indexed by each row's place in its source, or by (source, place), for messages."""
    unit: str = "row"
    ignore: Collection[str] = ()
    """Columns that won't be read, so that two of them may share a name."""
    separator: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)
    """How many rows or columns were left out, by the reason."""

    def __post_init__(self) -> None:
        in_use, kept = np.zeros(len(self.cells), bool), []
        self._names: dict[str, str] = {}
        first: dict[str, pd.Series] = {}
        for at, (raw, column) in enumerate(self.cells.items()):
            name, key = str(raw).strip(), header_key(raw)
            if not name or name.startswith("Unnamed: "):
                self.count("columns without a name", int(_is_filled(column).any()))
            elif key not in first:
                first[key], self._names[key] = column, name
                kept.append(at)
                if not in_use.all():
                    in_use |= _is_filled(column)
            elif key in map(header_key, self.ignore) or column.equals(first[key]):
                self.count("repeated columns", 1)
            else:
                raise InputError(
                    f"{self.name} has two columns named {name!r}, which differ. Rename one, or "
                    "list the name in data.ignore."
                )
        self.count("empty rows", int((~in_use).sum()))
        cells = self.cells if len(kept) == self.cells.shape[1] else self.cells.iloc[:, kept]
        self.cells = (cells if in_use.all() else cells[in_use]).set_axis(
            list(self._names.values()), axis=1
        )
        if self.cells.empty:
            raise InputError(f"{self.name} has no rows of data.")

    @classmethod
    def stacked(cls, name: str, sheets: Sequence[Sheet], optional: Collection[str]) -> Sheet:
        """Sheets one below the other, which must agree in all but their `optional` columns."""
        first = sheets[0]
        names = {key: text for sheet in reversed(sheets) for key, text in sheet._names.items()}
        needed = names.keys() - set(map(header_key, optional))
        for sheet in sheets:
            if absent := [names[key] for key in names if key in needed - sheet._names.keys()]:
                other = next(one for one in sheets if one.has(absent[0]))
                raise InputError(
                    f"{sheet.name} lacks {len(absent)} of the columns of {other.name}: "
                    f"{', '.join(map(repr, absent[:12]))}. Add them, or list them in data.ignore."
                )
        frames = [s.cells.rename(columns=lambda name: names[header_key(name)]) for s in sheets]
        cells = pd.concat(frames, keys=[sheet.name for sheet in sheets])
        whole = cls(name, cells, first.unit, (), first.separator)
        for sheet in sheets:
            for reason, count in sheet.skipped.items():
                whole.count(reason, count)
        return whole

    def count(self, reason: str, count: int) -> None:
        if count:
            self.skipped[reason] = self.skipped.get(reason, 0) + int(count)

    def add(self, name: str, value: str) -> None:
        """Add a column that has one value throughout."""
        self.cells = self.cells.assign(**{name: value})
        self._names[header_key(name)] = name

    def has(self, name: str) -> bool:
        return header_key(name) in self._names

    def spelled(self, name: str) -> str:
        """A column's name as the sheet has it."""
        if not self.has(name):
            raise missing_column(self.name, name, list(self.cells.columns))
        return self._names[header_key(name)]

    def column(self, name: str) -> pd.Series:
        return self.cells[self.spelled(name)]

    def error(self, column: pd.Series, wrong: pd.Series, problem: str) -> InputError:
        """An error about the first cell that is `wrong`; `{}` in `problem` stands for its value."""
        at = int(np.argmax(wrong))
        index = column.index[at]
        source, place = index if isinstance(index, tuple) else (self.name, index)
        others = int(wrong.sum()) - 1
        more = f" ({others} more like it)" if others else ""
        return InputError(
            f"{source}, {self.unit} {place}, column {column.name!r}{more}: "
            + problem.replace("{}", repr(str(column.iloc[at])[:60]))
        )


def missing_column(source: str, name: str, columns: Sequence[str]) -> InputError:
    shown = [column[:40] for column in columns if column]
    numbers = pd.to_numeric(pd.Series(shown, dtype="str"), errors="coerce").notna().sum()
    if numbers > len(shown) / 2 and shown[:2] != ["1", "2"]:
        advice = "If it has no header, set data.header = false: its columns are then 1, 2, ..."
    else:
        advice = suggest(name, shown)
    return InputError(f"{source} has no column {name!r}. {advice}")


def find_header(rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> int | None:
    """The row that names every wanted column; the widest, since a title may name one too."""
    keys = set(map(header_key, wanted))
    found = {}
    for at, row in enumerate(rows):
        text = header_key(" ".join(map(str, row)))
        if all(key in text for key in keys) and keys <= set(map(header_key, row)):
            found[at] = sum(bool(str(cell).strip()) for cell in row)
    return max(found, key=found.__getitem__, default=None)


def no_header(source: str, rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> InputError:
    """An error that names the first wanted column that the likeliest header lacks."""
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


def _is_filled(column: pd.Series) -> Array:
    if not isinstance(column.dtype, pd.StringDtype):
        return column.notna().to_numpy()
    lengths = pc.binary_length(pc.utf8_trim_whitespace(pa.array(column.array)))
    return np.asarray(lengths.fill_null(0)) > 0
