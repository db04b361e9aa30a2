"""A sheet's feature columns, each read as a number, a date or a category."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedinspect.arrays import Array
from fedinspect.config import DataConfig
from fedinspect.config.limits import MOST_CATEGORIES
from fedinspect.data.files.cells import MISSING, Written, days, decimal_mark
from fedinspect.data.files.sheet import Sheet
from fedinspect.errors import InputError

ROW_ID = "left out, as row ids (data.numeric keeps one)"
_FEW_CATEGORIES = 20
_FEWEST_IDS = 20
# Whole numbers that never repeat are ids if chance would have made this many repeats.
_REPEATS_EXPECTED = 25
_ID_NAME = re.compile(r"(^|[\W_])((?i:id|idx|index|row|no|nr|key))$|[a-z]I[dD]$")
_THOUSANDS_OR_WHOLE = r"^[+-]?(\d+|[1-9]\d{0,2}\.\d{3})$"


@dataclass(frozen=True)
class Features:
    """Float columns with NaN for a missing value, and category columns with "" for one."""

    frame: pd.DataFrame
    readings: dict[str, str]
    """How each column was read, in words."""
    decimal: str


def read_features(
    sheet: Sheet, names: Sequence[str], config: DataConfig, known: Mapping[str, str] | None = None
) -> Features:
    """`known` has the readings of the rows that a model was trained on."""
    categorical = set(map(sheet.spelled, config.categorical))
    numeric = set(map(sheet.spelled, config.numeric))
    if both := categorical & numeric:
        raise InputError(f"The column {both.pop()!r} is in data.categorical and in data.numeric.")
    numbers: dict[str, Array] = {}
    readings = dict.fromkeys(names, "numbers")
    categories, written, points = {}, {}, 0
    for name in names:
        column = sheet.cells[name]
        if name in categorical or isinstance(column.dtype, pd.CategoricalDtype):
            categories[name] = _categories(sheet, Written(sheet, name), forced=True)
        elif pd.api.types.is_numeric_dtype(column):
            numbers[name] = column.to_numpy(float, na_value=np.nan)
        elif pd.api.types.is_datetime64_any_dtype(column):
            numbers[name], readings[name] = days(column).to_numpy(), "dates"
        elif config.decimal != "," and (plain := _plain_numbers(column)) is not None:
            numbers[name], points = plain[0], points + plain[1]
        elif (cells := Written(sheet, name)).is_dated():
            dates, readings[name] = cells.dates((known or {}).get(name, ""))
            numbers[name] = dates.to_numpy()
        elif name in numeric and cells.values[cells.present].isin(["true", "false"]).all():
            numbers[name] = cells.by_row(cells.values.eq("true").where(cells.present)).to_numpy(
                float
            )
        elif name in numeric or cells.is_numeric():
            written[name] = cells
        else:
            categories[name] = _categories(sheet, cells, forced=False)
    decimal = config.decimal or decimal_mark(sheet, written.values(), points)
    if points and decimal == ",":  # the quick reading took points for decimal marks
        return read_features(sheet, names, config.model_copy(update={"decimal": ","}), known)
    for name, cells in written.items():
        numbers[name] = cells.numbers(decimal).to_numpy()
        readings[name] += f" in {cells.unit}" if cells.unit else ""
    for name, values in list(numbers.items()):
        if not np.isfinite(values).all():
            numbers[name] = values = np.where(np.isfinite(values), values, np.nan)
            readings[name] += ", some missing"
        if (huge := np.abs(values) > np.finfo(np.float32).max).any():
            raise sheet.error(sheet.cells[name], huge, "{} is too large. Leave the cell empty.")
        measures = name in numeric or readings[name] != "numbers" or len(names) == 1
        if not measures and _is_row_id(name, values):
            readings[name] = ROW_ID
            del numbers[name]
    readings |= dict.fromkeys(categories, "categories")
    found = numbers | categories
    return Features(pd.DataFrame({n: found[n] for n in names if n in found}), readings, decimal)


def _plain_numbers(column: pd.Series) -> tuple[Array, int] | None:
    """A column that Arrow reads at once, and how many of its points must be decimal marks."""
    if not isinstance(column.dtype, pd.StringDtype):
        return None
    text = pa.array(column.array)
    try:
        numbers = np.asarray(pc.cast(text, pa.float64()))
    except pa.ArrowInvalid:
        return None
    dotted = pc.match_substring(text, ".")
    if not pc.any(dotted).as_py():
        return numbers, 0
    sure = pc.sum(pc.and_not(dotted, pc.match_substring_regex(text, _THOUSANDS_OR_WHOLE))).as_py()
    return (numbers, sure) if sure else None


def _categories(sheet: Sheet, cells: Written, forced: bool) -> pd.Categorical:
    count, rows = cells.values.nunique(), len(cells.column)
    if count > MOST_CATEGORIES or (not forced and count > max(_FEW_CATEGORIES, rows / 3)):
        raise InputError(
            f"{sheet.name}: column {cells.column.name!r} has {count} different values in {rows} "
            "rows, which are neither numbers, dates nor a few categories. Name it in data.text, "
            "or list it in data.ignore."
        )
    # "NA" may be North America. Either way it is a category of its own.
    missing = cells.values.isin([word for word in MISSING if word != "na"])
    values = cells.values.str.replace(r"^(-?\d+)\.0+$", r"\1", regex=True)  # 4.0 is 4
    return pd.Categorical(cells.by_row(values.where(~missing, "")))


def _is_row_id(name: str, values: Array) -> bool:
    """Whole numbers that never repeat, and are named so, in order, or too dense to be measured."""
    if len(values) < _FEWEST_IDS or (values != np.rint(values)).any():
        return False
    if len(np.unique(values)) < len(values):
        return False
    dense = len(values) ** 2 / (2 * np.ptp(values)) > _REPEATS_EXPECTED
    in_order = len(values) > 2 * _REPEATS_EXPECTED and bool((np.diff(values) > 0).all())
    return bool(dense or in_order or _ID_NAME.search(name))
