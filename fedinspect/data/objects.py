"""Data that a Python caller already holds: frames, arrays, and Hugging Face or Flower data sets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fedinspect.arrays import Array, Inputs, each_input, joined
from fedinspect.config import DataConfig
from fedinspect.data.files.delimited import check_row_count
from fedinspect.data.files.reading import frame_sheet
from fedinspect.data.files.sheet import Sheet
from fedinspect.data.labels import Labels, labels_from_array
from fedinspect.data.table import Table, table_from_parts, with_parts
from fedinspect.errors import InputError

_COLUMN_SETTINGS = ("origin", "client", "ignore", "categorical", "numeric")


def table_from_object(
    data: Any,
    config: DataConfig,
    group: str | None = None,
    name: str = "the data",
    validation: Any = None,
    test: Any = None,
) -> Table:
    if isinstance(data, Table):
        return data
    parts = _parts_by_client(data)
    held_out = {"validates": validation, "tests": test}
    held_out = {role: rows for role, rows in held_out.items() if rows is not None}
    pieces = [*parts.values(), *held_out.values()]
    names = [f"client {client}" if client else name for client in parts]
    names += [{"validates": "the validation data", "tests": "the test data"}[r] for r in held_out]
    pairs = [isinstance(piece, tuple) and len(piece) == 2 for piece in pieces]
    labels = None
    if any(pairs):
        if not all(pairs):
            raise InputError("Give every part of the data in one form: all pairs (x, y), or none.")
        inputs = [_inputs(x, len(y), whose) for (x, y), whose in zip(pieces, names, strict=True)]
        labels = _labels([y for _, y in pieces], config)
        if not any(isinstance(x, pd.DataFrame) for x in inputs):
            table = _table_of_arrays(name, inputs, labels, config)
            return with_parts(table, list(parts), list(held_out), [x.shape[0] for x in inputs])
        pieces = inputs
    sheets = [_sheet(piece, whose, config) for piece, whose in zip(pieces, names, strict=True)]
    if labels and sum(len(sheet.cells) for sheet in sheets) < len(labels.values):
        raise InputError("x has a row in which every cell is missing. Remove it.")
    own = dict(zip(parts, sheets, strict=False))
    others = dict(zip(held_out, sheets[len(parts) :], strict=True))
    table = table_from_parts(name, own, others, config, group, labels)
    return replace(table, images=bool(_image_columns(pieces[0])))


def as_inputs(x: Any, name: str = "x") -> Inputs:
    """Texts or numbers as a model gets them. Whole numbers keep their type; other are float32."""
    if sparse.issparse(x):
        matrix = sparse.csr_array(x, dtype=np.float32)
        _check_finite(matrix.data[None], name)
        return matrix
    if isinstance(x, Mapping):
        fields = {str(key): as_inputs(part, f"{name}[{key!r}]") for key, part in x.items()}
        if any(map(sparse.issparse, fields.values())) or len(set(map(len, fields.values()))) != 1:
            raise InputError(f"The inputs in {name} must be dense, and have equally many rows.")
        kinds = [(key, array.dtype, array.shape[1:]) for key, array in fields.items()]
        records = np.empty(len(next(iter(fields.values()))), kinds)
        for key, array in fields.items():
            records[key] = array
        return records
    if not isinstance(x, np.ndarray) and isinstance(next(iter(x), None), str):
        x = np.array(list(x), object)
    try:
        array = np.asarray(x)
        if array.dtype.kind in "OSU" and isinstance(array.flat[0], str | bytes):
            texts = [text.decode() if isinstance(text, bytes) else text for text in array.flat]
            if len(texts) != len(array) or not all(isinstance(text, str) for text in texts):
                raise ValueError("each row must be one text")
            return np.array(list(map(str, texts)), object)
        array = array if array.dtype.kind in "iu" else array.astype(np.float32, copy=False)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name} must hold texts, or numbers in rows of one shape, so pad any sequences to one "
            f"length ({error})"
        ) from error
    array = array[:, None] if array.ndim == 1 else array
    _check_finite(array, name)
    return array


def as_frame(data: Any) -> pd.DataFrame:
    """A DataFrame, or a Hugging Face data set with its images decoded as they are stored."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping) and "train" in data:  # a DatasetDict
        return as_frame(data["train"])
    if not hasattr(data, "to_pandas"):
        raise InputError(
            f"Data can't be read from a {type(data).__name__}. Give a DataFrame, a pair (x, y), "
            "a Hugging Face or Flower data set, or a list or dict of these, one for each client."
        )
    frame: pd.DataFrame = data.to_pandas()
    for name, feature in getattr(data, "features", {}).items():
        if hasattr(feature, "names"):  # a ClassLabel, where -1 means none
            frame[name] = frame[name].where(frame[name] >= 0)
    for name in _image_columns(data):
        frame[name] = [np.asarray(image) for image in data[name]]
    return frame


def _image_columns(data: Any) -> list[str]:
    data = data["train"] if isinstance(data, Mapping) else data
    features = {} if isinstance(data, pd.DataFrame) else getattr(data, "features", {})
    return [n for n, kind in features.items() if getattr(kind, "dtype", "") == "PIL.Image.Image"]


def _sheet(data: Any, name: str, config: DataConfig) -> Sheet:
    return frame_sheet(name, as_frame(data), config.ignore)


def _parts_by_client(data: Any) -> dict[str, Any]:
    """Data that is not split by client is the one part named ""."""
    if hasattr(data, "partitioners"):  # Flower Datasets' FederatedDataset
        split = next(iter(data.partitioners))
        split = "train" if "train" in data.partitioners else split
        count = data.partitioners[split].num_partitions
        return {str(at): data.load_partition(at, split) for at in range(count)}
    if hasattr(data, "load_partition"):  # one of its partitioners
        return {str(at): data.load_partition(at) for at in range(data.num_partitions)}
    if isinstance(data, list) and data:
        return {str(at): part for at, part in enumerate(data)}
    if isinstance(data, Mapping) and data and not hasattr(data, "column_names"):
        return {str(client): part for client, part in data.items()}
    return {"": data}


def _inputs(x: Any, rows: int, whose: str) -> Inputs:
    several = isinstance(x, list | tuple) and len(x) != rows
    if several and x and all(np.shape(part)[:1] == (rows,) for part in x):
        x = dict(enumerate(x))
    inputs = x if isinstance(x, pd.DataFrame) or not rows else as_inputs(x, f"x of {whose}")
    if not rows or inputs.shape[0] != rows:
        count = np.shape(inputs)[0]
        raise InputError(f"In {whose}, x has {count} rows and y has {rows}: give a label for each.")
    return inputs


def _labels(parts: list[Any], config: DataConfig) -> Labels:
    names = list(parts[0].columns) if isinstance(parts[0], pd.DataFrame) else []
    try:
        y = np.concatenate([np.asarray(part) for part in parts])
    except ValueError as error:
        raise InputError(f"y must have rows of one shape throughout ({error})") from error
    return labels_from_array(y, config.task, names)


def _table_of_arrays(name: str, parts: list[Inputs], labels: Labels, config: DataConfig) -> Table:
    if given := [key for key in _COLUMN_SETTINGS if getattr(config, key)]:
        raise InputError(f"data.{given[0]} names a column, and arrays have none. Give a DataFrame.")
    forms = {
        (type(x), *((a.shape[1:], a.dtype == object) for a in each_input(x[:1]))) for x in parts
    }
    if len(forms) > 1:
        raise InputError("Every client's x, and the validation x, must be arrays with like rows.")
    x = joined(parts)
    check_row_count(name, x.shape[0])
    role = "texts" if x.dtype == object else "features"
    return Table(name, labels.values, labels.names, labels.task, labels.one_hot, **{role: x})


def _check_finite(array: Array, name: str) -> None:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        row = f", first in row {np.argwhere(~np.isfinite(array))[0, 0]}" * (len(array) > 1)
        raise InputError(
            f"{name} holds NaN or infinity{row}. In a DataFrame, NaN is a missing value."
        )
