"""Labels as a task: classes, several yes-or-no labels a row, or values to predict."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import DataConfig
from fedinspect.config.limits import MOST_CLASSES
from fedinspect.config.settings import TaskName
from fedinspect.data.files.cells import MISSING, Written, decimal_mark
from fedinspect.data.files.sheet import Sheet, as_text
from fedinspect.errors import InputError

_FEW_CLASSES = 20
_MOSTLY = 0.9
_SWITCHES = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_NO_LABEL = "the label is missing. Fill it in, or remove the row."


@dataclass(frozen=True)
class Labels:
    """Class numbers by row, or for the other tasks values by (row, target)."""

    task: TaskName
    values: Array
    names: tuple[str, ...]
    """Of the classes, or of the targets."""
    one_hot: bool = False
    """Whether the classes were given so."""


def sorted_classes(names: Collection[str]) -> list[str]:
    numbers = pd.to_numeric(pd.Series(list(names), dtype="str"), errors="coerce")
    return sorted(names, key=lambda n: (float(n), n)) if numbers.notna().all() else sorted(names)


def labels_from_sheet(sheet: Sheet, config: DataConfig, decimal: str | None) -> Labels:
    """`decimal` is the mark of the sheet's other numbers, where they show one."""
    columns = [Written(sheet, name) for name in config.labels]
    names = tuple(str(cells.column.name) for cells in columns)
    where = f"{sheet.name}: column {names[0]!r}"
    for cells in columns:
        cells.refuse(cells.values.isin(MISSING), _NO_LABEL)
    first, task = columns[0], config.task
    if isinstance(first.column.iloc[0], list | np.ndarray) and len(columns) == 1:
        return _from_lists(first.column, task, where)
    if task is None and len(columns) > 1:
        switches = all(cells.values.isin(_SWITCHES).all() for cells in columns)
        task = "multilabel" if switches else "regression"
    if task == "multilabel":
        for cells in columns:
            cells.refuse(~cells.values.isin(_SWITCHES), "{} must be 0 or 1, or yes or no.")
        values = [cells.by_row(cells.values.map(_SWITCHES)) for cells in columns]
        return Labels(task, np.column_stack(values).astype(np.float32), names)
    measured = task is None and len(first.values) > _FEW_CLASSES and first.is_numeric()
    if task == "regression" or measured:
        for cells in columns:
            cells.refuse(~cells.present, _NO_LABEL)
        mark = decimal or decimal_mark(sheet, columns)
        numbers = np.column_stack([cells.numbers(mark) for cells in columns])
        if task or _are_measurements(numbers[:, 0], where):
            return Labels("regression", numbers.astype(np.float32), names)
    if len(columns) > 1:
        raise InputError("Classification takes one column in data.label.")
    words = class_names(first, as_typed=task is not None)
    classes = sorted_classes(set(words.unique()))
    _check_count(len(classes), len(words), task, where)
    return Labels("classification", pd.Index(classes).get_indexer(words), tuple(classes))


def class_names(cells: Written, as_typed: bool = False) -> pd.Series:
    """By row, in lower case, with numbers in one spelling unless they are codes `as_typed`."""
    names = cells.values
    numbers = pd.to_numeric(names.str.replace(",", "."), errors="coerce").astype(float)
    cells.refuse(names.isin(MISSING), _NO_LABEL)
    if cells.by_row(numbers.notna()).mean() > _MOSTLY:
        cells.refuse(
            numbers.isna(), "{} is not a number, as the other labels are. Correct the row."
        )
        spellings = names.str.replace(",", ".").groupby(numbers).transform("nunique")
        codes = (spellings > 1) & (numbers != numbers.round())
        if not as_typed:
            cells.refuse(
                codes,
                "{} is the same number as another label that is written otherwise. If they are "
                'different codes, set data.task = "classification"; if not, write them alike.',
            )
        names = as_text(numbers).where(~codes, names)
    bare = names.str.normalize("NFKC").str.rstrip(".")
    cells.refuse(
        (bare != names) & bare.isin(names),
        "{} is nearly another label. Spell the two alike, or plainly apart.",
    )
    return cells.by_row(names).astype("str")


def labels_from_array(y: Any, task: TaskName | None, names: Sequence[str] = ()) -> Labels:
    """Labels as they are, with no cell parser: classes are numbered in sorted order."""
    y = np.asarray(y)
    if y.ndim not in (1, 2):
        raise InputError(
            f"y has the shape {y.shape}. Give a label or a row of targets for each row: a target "
            "for each pixel or token is not supported."
        )
    if (absent := pd.isna(y)).any() or (y.dtype.kind == "f" and (absent := np.isinf(y)).any()):
        raise InputError(f"y[{np.argwhere(absent)[0, 0]}] is missing or infinite. Remove the row.")
    y = y[:, None] if y.ndim == 1 else y
    if y.dtype.kind in "OSU" and y.shape[1] == 1 and task in (None, "classification"):
        return _classes(y[:, 0].astype(str), task)
    try:
        numbers = y.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"y must hold numbers for this task: {error}") from error
    switches = bool(np.isin(numbers, (0, 1)).all())
    if y.shape[1] == 1 and task in (None, "classification"):
        if task or not _are_measurements(numbers[:, 0], "y"):
            return _classes(y[:, 0], task)
    elif task in (None, "classification") and switches and (numbers.sum(axis=1) == 1).all():
        classes = tuple(map(str, names or range(y.shape[1])))
        return Labels("classification", y.argmax(axis=1), classes, one_hot=True)
    elif task == "classification" or (task is None and np.allclose(numbers.sum(axis=1), 1)):
        raise InputError(
            "y's rows are not one-hot. For classes give each row one label: soft labels are not "
            'supported. Otherwise set data.task to "multilabel" or "regression".'
        )
    task = task or ("multilabel" if switches else "regression")
    if task == "multilabel" and not switches:
        raise InputError("For a multi-label task, y must hold only 0 and 1.")
    return Labels(task, numbers.astype(np.float32), tuple(map(str, names or range(y.shape[1]))))


def _classes(y: Array, task: TaskName | None) -> Labels:
    found, numbers = np.unique(y, return_inverse=True)
    _check_count(len(found), len(y), task, "y")
    names = found.tolist() if y.dtype.kind == "U" else as_text(pd.Series(found)).str.lower()
    return Labels("classification", numbers.astype(np.int64), tuple(names))


def _from_lists(column: pd.Series, task: TaskName | None, where: str) -> Labels:
    """Cells that each list a row's labels by name, or hold a vector of its targets."""
    if all(isinstance(item, str) for cell in column for item in cell):
        names = sorted({item for cell in column for item in cell})
        if not set(names) <= {"0", "1"}:
            values = [[name in cell for name in names] for cell in column]
            return labels_from_array(values, task or "multilabel", names)
    if len({len(cell) for cell in column}) > 1:
        raise InputError(f"{where} holds lists of different lengths. List the labels by name.")
    return labels_from_array(np.array(column.tolist(), float), task)


def _are_measurements(numbers: Array, where: str) -> bool:
    """Whether numeric labels plainly are; if they are plainly neither that nor classes, ask."""
    found = np.unique(numbers)
    if len(found) <= _FEW_CLASSES:
        return False
    if (found != np.rint(found)).any():
        return True
    if found[0] in (0, 1) and len(found) > _MOSTLY * found[-1] and len(found) <= len(numbers) / 3:
        return False
    raise InputError(
        f"{where} has {len(found)} different whole numbers, from {found[0]:g} to {found[-1]:g}, "
        'which may be measurements or classes. Set data.task to "regression" or "classification".'
    )


def _check_count(classes: int, rows: int, task: TaskName | None, where: str) -> None:
    if classes > MOST_CLASSES or (task is None and classes > max(_FEW_CLASSES, rows / 3)):
        raise InputError(
            f"{where} has {classes} different values in {rows} rows. Labels must be classes (at "
            f"most {MOST_CLASSES}), not ids or texts."
        )
