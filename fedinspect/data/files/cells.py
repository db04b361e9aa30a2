"""What the cells of a column mean as ids, texts, numbers or dates."""

import re
from collections.abc import Iterable
from functools import cached_property

import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config.limits import MOST_TEXT_CHARACTERS
from fedinspect.data.files.sheet import Sheet, as_text, header_key

MISSING = ["", "?", "nan", "na", "n/a", "#n/a", "<na>", "n.a.", "null"]
_NO_NUMBER = [*MISSING, "none", "unknown", "missing", "nat", "-", "\u2013", "\u2014", "."]
# A ratio with nothing below the line is not known either.
_NO_NUMBER += ["inf", "-inf", "infinity", "-infinity", "#div/0!"]
_GROUPING = " '\u00a0\u202f\u2019"
_UNIT = "[%$\u20ac\u00a3\u00a5\u20b9]"
_TOTAL = r"((grand )?totals?|sum):?"
_NUMBER_LIKE = r"[^\w]{0,3}\d[\d.,\s]*\s?[^\w]{0,2}"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"([ t]\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}|\d{{4}}-\d\d"
_YEAR_LAST = rf"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?{_TIME}"
_MONTH_NAMED = rf"(\d\d?[ .-]+{_MONTH}|{_MONTH}\.? \d\d?)[ ,.-]+\d\d(\d\d)?{_TIME}"
_FEW_CODES = 10


def _number_pattern(mark: str) -> str:
    group = "," if mark == "." else "."
    whole = rf"(\d*|[1-9]\d{{0,2}}([{group}{_GROUPING}]\d{{3}})+)"
    return rf"[+-]?{whole}([{mark}]\d*)?(e[+-]?\d+)?"


_NUMBER = {mark: _number_pattern(mark) for mark in ".,"}


def folded(column: pd.Series) -> pd.Series:
    """Cells as text, without the letter case and spacing that make no difference."""
    return as_text(column).str.normalize("NFC").str.replace(r"\s+", " ", regex=True).str.lower()


_DATE_ORDERS = ("dates, month first", "dates, day first")


def refuse_totals(sheet: Sheet) -> None:
    """Refuse a spreadsheet's last row of sums, which would pass for data."""
    for name, cell in sheet.cells.iloc[-1].items():
        if isinstance(cell, str) and re.fullmatch(_TOTAL, cell.strip(), re.IGNORECASE):
            column = sheet.cells[name]
            if (same := column == cell).sum() == 1:
                problem = "{} looks like a row of totals. Remove it, or move it up if it is data."
                raise sheet.error(column, same, problem)


def refuse_repeated_header(sheet: Sheet, name: str) -> None:
    """Refuse a row that holds a column's own name, as where files were joined."""
    column = sheet.column(name)
    if not name.isdecimal() and not pd.api.types.is_numeric_dtype(column):
        same = [one for one in column.unique() if header_key(one) == header_key(name)]
        if same:
            raise sheet.error(column, column.isin(same), "{} repeats the header. Remove the row.")


def read_ids(sheet: Sheet, name: str) -> Array:
    """Ids as typed, less the space around them: `007` is not `7`, and `NA` is a name."""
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


def days(times: pd.Series) -> pd.Series:
    """Times as days since 1970."""
    return (pd.to_datetime(times, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)


class Written:
    """A column of text, examined one distinct value at a time."""

    def __init__(self, sheet: Sheet, name: str) -> None:
        self._sheet, self.column = sheet, sheet.column(name)
        self._codes, spellings = pd.factorize(as_text(self.column))
        self.values = folded(pd.Series(spellings, dtype="str")).str.replace("\u2212", "-")
        self.present = ~self.values.isin(_NO_NUMBER)

    def by_row(self, values: pd.Series) -> pd.Series:
        return pd.Series(values.to_numpy()[self._codes], self.column.index)

    def refuse(self, wrong: pd.Series, problem: str) -> None:
        """Raise an error about the first row that has one of the `wrong` values, if any has."""
        if wrong.any():
            raise self._sheet.error(self.column, self.by_row(wrong), problem)

    def is_numeric(self) -> bool:
        like = self.fits["."] | self.fits[","] | self.values.str.fullmatch(_NUMBER_LIKE)
        return self._mostly(like)

    def is_dated(self) -> bool:
        dated = self.values.str.fullmatch(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}")
        return bool(dated.any()) and self._mostly(dated)

    @cached_property
    def unit(self) -> str:
        """The sign for percent or for a currency that the numbers carry, or ""."""
        marked = self.values[self.values.str.contains(_UNIT)]
        return re.findall(_UNIT, marked.iloc[0])[0] if len(marked) else ""

    @cached_property
    def digits(self) -> pd.Series:
        """The values without their unit, and with an accountant's brackets as a minus sign."""
        if not self.unit:
            return self.values
        bare = self.values.str.replace(f" ?{re.escape(self.unit)} ?", "", n=1, regex=True)
        return bare.str.replace(r"^\((.*)\)$", r"-\1", regex=True)

    @cached_property
    def fits(self) -> dict[str, pd.Series]:
        """By decimal mark, which values are numbers that have it."""
        some = self.digits.str.contains(r"\d")
        return {mark: some & self.digits.str.fullmatch(_NUMBER[mark]) for mark in ".,"}

    def numbers(self, mark: str) -> pd.Series:
        """By row, with NaN for a missing one. A percentage is a fraction."""
        self.refuse(
            self.present & ~self.fits[mark],
            f"{{}} is not a number with {mark!r} as its decimal mark. Correct it, leave the "
            "cell empty, or list the column in data.categorical.",
        )
        if self.unit == "%":
            bare = self.present & (self.digits == self.values) & (self.values != "0")
            self.refuse(bare, "{} has no % sign, as others have. Write them all alike.")
        group = re.escape("," if mark == "." else ".")
        plain = self.digits.str.replace(f"[{group}{_GROUPING}]", "", regex=True)
        numbers = self.by_row(plain.str.replace(",", ".").where(self.present).astype(float))
        return numbers / 100 if self.unit == "%" else numbers

    def dates(self, known: str = "") -> tuple[pd.Series, str]:
        """By row, as days since 1970 or NaN, with their reading. A `known` one gives the order."""
        values, day_first, reading = self.values.where(self.present), False, "dates"
        if (slashed := values.str.fullmatch(_YEAR_LAST).fillna(False)).any():
            first, second = values[slashed].str.extract(r"(\d+)\D(\d+)").astype(int).max() > 12
            if known.startswith(_DATE_ORDERS):
                day_first = known.startswith(_DATE_ORDERS[True])
                if second if day_first else first:
                    self.refuse(slashed, f"the training rows had {known}, unlike this column.")
                first, second = day_first, not day_first
            if first == second:
                self.refuse(
                    slashed,
                    "it is unclear whether the day or the month comes first in {}. Write dates "
                    "as YYYY-MM-DD, or list the column in data.ignore.",
                )
            self.refuse(self.present & ~slashed, "{} is not written like the other dates.")
            day_first, reading = bool(first), _DATE_ORDERS[bool(first)]
        times = pd.to_datetime(
            values.str.upper(), format="mixed", dayfirst=day_first, errors="coerce", utc=True
        )
        self.refuse(self.present & times.isna(), "{} is not a date, as the other cells are.")
        return self.by_row(days(times)), reading

    def _mostly(self, like: pd.Series) -> bool:
        """Whether half of the rows are so, or most of the values if they are more than codes."""
        many = like.sum() > max(_FEW_CODES, self.present.sum() / 2)
        return bool(many or self.by_row(like).sum() >= self.by_row(self.present).sum() / 2)


def decimal_mark(sheet: Sheet, columns: Iterable[Written], points: int = 0) -> str:
    """The mark that the table's unambiguous numbers use. `points` of them are known already."""
    columns = list(columns)

    def votes(mark: str, other: str) -> int:
        return sum(int((cells.fits[mark] & ~cells.fits[other]).sum()) for cells in columns)

    points, commas = points + votes(".", ","), votes(",", ".")
    for cells in () if points or commas else columns:
        advice = "in {} may mark decimals or thousands. Set data.decimal to ',' or '.'."
        cells.refuse(cells.digits.str.contains(",") & cells.fits[","], f"the comma {advice}")
        # Three decimals on every number are decimals, unless the file is plainly continental.
        if sheet.separator == ";" or cells.digits.str.fullmatch(r"-?\d{2,3}").any():
            dotted = cells.digits.str.contains(".", regex=False) & cells.fits[","]
            cells.refuse(dotted, f"the point {advice}")
    return "," if commas > points else "."
