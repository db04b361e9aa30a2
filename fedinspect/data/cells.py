"""What a column's cells mean: labels, ids, texts, numbers or categories."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.data.sheet import Sheet, as_text
from fedinspect.errors import InputError
from fedinspect.limits import MOST_CATEGORIES, MOST_CLASSES, MOST_TEXT_CHARACTERS

_NO_LABEL = ["", "?", "nan", "n/a", "#n/a", "null"]
_NO_NUMBER = [*_NO_LABEL, "na", "none", "-", "\u2013", "\u2014", ".", "n.a."]
_GROUPING = " '\u00a0\u202f\u2019"
_TOTAL = r"((grand )?totals?|sum):?"
_NUMBER_LIKE = r"[^\w]{0,3}\d[\d.,\s]*\s?[^\w]{0,2}"


def _number_pattern(mark: str) -> str:
    group = "," if mark == "." else "."
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}{_GROUPING}]\d{{3}})+)"
    return rf"[+-]?{whole}([{mark}]\d*)?(e[+-]?\d+)?"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


def _folded(column: pd.Series) -> pd.Series:
    return as_text(column).str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.lower()


def refuse_totals(sheet: Sheet) -> None:
    """A spreadsheet's last row of sums would pass for data."""
    for name, cell in sheet.cells.iloc[-1].items():
        if isinstance(cell, str) and re.fullmatch(_TOTAL, cell.strip(), re.IGNORECASE):
            column = sheet.cells[name]
            if (same := column == cell).sum() == 1:
                problem = "{} looks like a row of totals. Remove it, or move it up if it is data."
                raise sheet.error(column, same, problem)


def read_labels(sheet: Sheet, name: str) -> pd.Series:
    """Class names in lower case, with numbers in one spelling."""
    column = sheet.column(name)
    codes, spellings = pd.factorize(as_text(column))
    names = _folded(pd.Series(spellings, dtype="str"))
    numbers = pd.to_numeric(names.str.replace(",", ".").str.replace("\u2212", "-"), errors="coerce")

    def refuse(wrong: pd.Series, problem: str) -> None:
        if wrong.any():
            raise sheet.error(column, pd.Series(wrong.to_numpy()[codes], column.index), problem)

    refuse(names.isin(_NO_LABEL), "the label is missing. Fill it in, or remove the row.")
    if numbers.notna().to_numpy()[codes].mean() > 0.9:
        refuse(numbers.isna(), "{} is not a number, as the other labels are. Correct the row.")
        names = as_text(numbers.astype(float))
    refuse(names == _folded(pd.Series([column.name]))[0], "{} repeats the header. Remove the row.")
    bare = names.str.normalize("NFKC").str.rstrip(".")
    refuse(
        (bare != names) & bare.isin(names),
        "{} is nearly another label. Spell the two alike, or plainly apart.",
    )
    count = names.nunique()
    if count > MOST_CLASSES or count > max(20, len(column) / 3):
        raise InputError(
            f"{sheet.name}: column {column.name!r} has {count} different values in {len(column)} "
            f"rows. Labels must be classes (at most {MOST_CLASSES}), not measurements or ids."
        )
    return pd.Series(names.to_numpy()[codes], column.index, dtype="str")


def sorted_classes(names: Collection[str]) -> list[str]:
    numbers = pd.to_numeric(pd.Series(list(names), dtype="str"), errors="coerce")
    return sorted(names, key=float) if numbers.notna().all() else sorted(names)


def read_ids(sheet: Sheet, name: str) -> Array:
    """As typed, less the space around them: `007` is not `7`, and `NA` is a name."""
    column = sheet.column(name)
    ids = as_text(column).str.normalize("NFC")
    if (ids == "").any():
        raise sheet.error(column, ids == "", "the cell is empty. Fill it in, or remove the row.")
    return ids.to_numpy(object)


def read_texts(sheet: Sheet, name: str) -> Array:
    column = sheet.column(name)
    texts = as_text(column).str.replace("\r\n", "\n").str.replace("\r", "\n")
    if (texts == "").any():
        raise sheet.error(
            column, texts == "", "the text is missing. Fill it in, or remove the row."
        )
    if (long := texts.str.len() > MOST_TEXT_CHARACTERS).any():
        problem = f"the text is longer than the limit of {MOST_TEXT_CHARACTERS:,} characters."
        raise sheet.error(column, long, problem)
    return texts.str.normalize("NFC").to_numpy(object)


def read_features(
    sheet: Sheet, names: list[str], categorical: Collection[str], decimal: str | None
) -> pd.DataFrame:
    """Float columns with NaN for a missing value, and category columns with "" for one."""
    forced = {sheet.column(name).name for name in categorical}
    typed = [n for n in names if n not in forced and pd.api.types.is_numeric_dtype(sheet.column(n))]
    written = {name: _Written(sheet.column(name)) for name in names if name not in typed}
    numeric = {n: cells for n, cells in written.items() if n not in forced and cells.is_numeric()}
    decimal = decimal or _decimal_mark(sheet, list(numeric.values()))
    features = {}
    for name in names:
        if name in typed:
            features[name] = sheet.column(name).astype(float)
        elif name in numeric:
            features[name] = numeric[name].numbers(sheet, decimal)
        else:
            features[name] = written[name].categories(sheet, forced=name in forced)
    for name in (*typed, *numeric):
        if (huge := features[name].abs() > np.finfo(np.float32).max).any():
            raise sheet.error(sheet.column(name), huge, "{} is too large. Leave the cell empty.")
    return pd.DataFrame(features).reset_index(drop=True)


class _Written:
    """A column of text, examined one distinct value at a time."""

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self._codes, spellings = pd.factorize(as_text(column))
        self.values = _folded(pd.Series(spellings, dtype="str")).str.replace("\u2212", "-")
        self.present = ~self.values.isin(_NO_NUMBER)
        digits = self.values.str.contains(r"\d")
        self.fits = {mark: digits & self.values.str.fullmatch(_NUMBER[mark]) for mark in ".,"}

    def by_row(self, values: pd.Series) -> pd.Series:
        return pd.Series(values.to_numpy()[self._codes], self.column.index)

    def is_numeric(self) -> bool:
        like = self.fits["."] | self.fits[","] | self.values.str.fullmatch(_NUMBER_LIKE)
        return bool(self.by_row(like).sum() >= self.by_row(self.present).sum() / 2)

    def numbers(self, sheet: Sheet, mark: str) -> pd.Series:
        if (wrong := self.present & ~self.fits[mark]).any():
            raise sheet.error(
                self.column,
                self.by_row(wrong),
                f"{{}} is not a number with {mark!r} as its decimal mark. Correct it, leave the "
                "cell empty, or list the column in data.categorical.",
            )
        group = re.escape("," if mark == "." else ".")
        plain = self.values.str.replace(f"[{group}{_GROUPING}]", "", regex=True)
        return self.by_row(plain.str.replace(",", ".").where(self.present).astype(float))

    def categories(self, sheet: Sheet, forced: bool) -> pd.Series:
        count, rows = self.values.nunique(), len(self.column)
        if count > MOST_CATEGORIES or (not forced and count > max(20, rows / 3)):
            raise InputError(
                f"{sheet.name}: column {self.column.name!r} has {count} different values in {rows} "
                "rows, such as " + repr(str(self.column.iloc[0])[:40]) + ", which are neither "
                "numbers nor a few categories. Name it in data.text, or list it in data.ignore."
            )
        return self.by_row(self.values.where(~self.values.isin(_NO_LABEL), "")).astype("category")


def _decimal_mark(sheet: Sheet, columns: list[_Written]) -> str:
    """The mark that the table's unambiguous numbers use."""

    def votes(mark: str, other: str) -> int:
        return sum(int((cells.fits[mark] & ~cells.fits[other]).sum()) for cells in columns)

    points, commas = votes(".", ","), votes(",", ".")
    if not points and not commas:
        for cells in columns:
            if (unclear := cells.values.str.contains(",") & cells.fits[","]).any():
                problem = (
                    "the comma in {} may mark decimals or thousands. "
                    "Set data.decimal to ',' or '.'."
                )
                raise sheet.error(cells.column, cells.by_row(unclear), problem)
    return "," if commas > points else "."
