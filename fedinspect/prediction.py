"""A run's model on new rows, which are read and encoded as its training rows were."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.arrays import Array, Inputs, Rows
from fedinspect.config import DataConfig
from fedinspect.data.encoding import (
    Column,
    category_codes,
    encode_columns,
    hash_words,
    image_inputs,
    plain_columns,
)
from fedinspect.data.files.cells import read_texts
from fedinspect.data.files.features import read_features
from fedinspect.data.files.reading import frame_sheet, read_sheet
from fedinspect.data.files.sheet import Sheet
from fedinspect.data.objects import as_frame, as_inputs
from fedinspect.data.table import stacked_cells
from fedinspect.errors import InputError
from fedinspect.models.tasks import TASKS
from fedinspect.models.users import as_model, is_keras, is_module
from fedinspect.quiet import quiet_and_steady
from fedinspect.report.result import Result


def predict(result: Result, rows: Any) -> Array:
    """`Result.predict`."""
    assert result.data is not None
    model, task = result.model, TASKS[result.data.task](tuple(result.data.classes))
    if not (is_keras(model) or is_module(model)):
        raise InputError(
            "This run stored only weights. Open it with fedinspect.load(folder, model)."
        )
    with quiet_and_steady():
        x = _inputs(result, model, rows)
        if hasattr(model, "to_bert"):
            from fedinspect.models.bert.network import BertNetwork
            from fedinspect.models.keras.model import KerasModel

            bert = model.to_bert("the model")
            ready: Any = KerasModel(BertNetwork(bert), bert.weights)
        else:
            ready = as_model(model, x, task, result.config["model"].get("output"), trains=False)
        outputs = ready.evaluator(Rows(x, np.zeros(x.shape[0]))).predict(ready.initial)
    return task.predictions(outputs)[:, 0] if task.units == 1 else task.predictions(outputs)


def _inputs(result: Result, model: Any, rows: Any) -> Inputs:
    assert result.data is not None
    config = DataConfig.model_validate(result.config["data"])
    tabular = isinstance(rows, str | Path | pd.DataFrame) or hasattr(rows, "to_pandas")
    if result.features is not None:
        if not tabular:
            raise InputError("The model was trained on named columns. Give a DataFrame or a file.")
        return _columns(result, config, rows, result.features)
    if tabular:
        readings = result.data.columns or ({config.text: "the text"} if config.text else {})
        names = [name for name, how in readings.items() if how in ("the text", "arrays")]
        if not names:
            raise InputError("The model was trained on arrays. Give an array.")
        sheet = _sheet(rows, names, config)
        rows = stacked_cells(sheet, list(map(sheet.spelled, names)))
        rows = read_texts(sheet, names[0]) if rows is None else rows
    if isinstance(rows, list | tuple) and result.data.input_names:
        rows = dict(zip(result.data.input_names, rows, strict=False))
    if not hasattr(rows, "nnz") and not len(rows):
        raise InputError("There are no rows to predict.")
    x = as_inputs(rows, "the rows")
    if result.data.images:
        return image_inputs(x, config.standardise, is_module(model))[0]
    if x.dtype != object:
        return x
    if hasattr(model, "to_bert"):
        return model.encode(list(x))
    if is_keras(model):
        from fedinspect.models.keras.adapter import takes_texts

        if takes_texts(model):
            return x
    return hash_words(x)


def _columns(result: Result, config: DataConfig, rows: Any, columns: list[Column]) -> Inputs:
    assert result.data is not None
    names = [column.name for column in columns]
    sheet = _sheet(rows, names, config)
    kinds = {
        "categorical": [column.name for column in columns if column.categories is not None],
        "numeric": [column.name for column in columns if column.categories is None],
        "decimal": config.decimal or ("," if result.data.decimal == "," else None),
    }
    known = {sheet.spelled(name): result.data.columns.get(name, "") for name in names}
    found = read_features(sheet, list(known), config.model_copy(update=kinds), known)
    frame = found.frame.set_axis(names, axis=1)
    if all(column == Column(name=column.name) for column in columns):
        plain_columns(frame, "as in training")
    for column in columns:
        cells = frame[column.name]
        if column.categories is not None and (new := cells[category_codes(cells, column) < 0]).size:
            warnings.warn(
                f"{len(new)} rows have a {column.name!r} that no training row had, such as "
                f"{new.iloc[0]!r}. The model gets no category for them.",
                stacklevel=5,
            )
    return encode_columns(frame, columns)


def _sheet(rows: Any, names: list[str], config: DataConfig) -> Sheet:
    if isinstance(rows, str | Path):
        return read_sheet(Path(rows).expanduser(), names, config)
    frame = as_frame(rows)
    # A column of its own keeps a row that has nothing but missing values.
    return frame_sheet("the rows", frame.assign(**{"row to predict": 1}), config.ignore)
