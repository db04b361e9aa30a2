"""Data that a Python caller already holds: frames, arrays, and Hugging Face or Flower data sets."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.config import DataConfig
from fedinspect.data.files import frame_sheet
from fedinspect.data.table import Table, table_from_sheet
from fedinspect.errors import InputError

_CLIENT = "fedinspect client"


def table_from_object(
    data: Any,
    config: DataConfig,
    group: str | None = None,
    name: str = "the data",
    validation: Any = None,
) -> Table:
    if isinstance(data, Table):
        return data
    parts = _parts_by_client(data)
    pieces = [_frame(part, config) for part in (parts or {"": data}).values()]
    frames = [frame for frame, _ in pieces]
    if parts:
        frames = [
            frame.assign(**{_CLIENT: client}) for client, frame in zip(parts, frames, strict=True)
        ]
        config = config.model_copy(update={"client": _CLIENT})
    if validation is not None:
        pieces.append(_frame(validation, config))
        frames.append(pieces[-1][0].assign(**{config.client: "server"} if config.client else {}))
    frame = pd.concat(frames, ignore_index=True)
    if config.text is None and isinstance(_first(data, parts), tuple) and "text" in frame:
        config = config.model_copy(update={"text": "text"})
    arrays = [array for _, array in pieces if array is not None]
    if arrays and (len(arrays) < len(pieces) or len({a.shape[1:] for a in arrays}) > 1):
        raise InputError("Every client's x, and the validation x, must be arrays with like rows.")
    sheet = frame_sheet(name, frame.assign(placeholder=0) if arrays else frame)
    table = table_from_sheet(sheet, config, group)
    if arrays:
        table = replace(table, features=np.concatenate(arrays))
    if validation is not None:
        table = replace(
            table, validates=sheet.cells.index.to_numpy() > len(frame) - len(frames[-1])
        )
    return table


def _first(data: Any, parts: dict[str, Any]) -> Any:
    return next(iter(parts.values())) if parts else data


def _parts_by_client(data: Any) -> dict[str, Any]:
    if hasattr(data, "partitioners"):  # Flower Datasets' FederatedDataset
        split = next(iter(data.partitioners))
        split = "train" if "train" in data.partitioners else split
        count = data.partitioners[split].num_partitions
        return {str(at): data.load_partition(at, split) for at in range(count)}
    if hasattr(data, "load_partition"):  # one of its partitioners
        return {str(at): data.load_partition(at) for at in range(data.num_partitions)}
    if isinstance(data, list):
        return {str(at): part for at, part in enumerate(data)}
    if isinstance(data, Mapping) and not hasattr(data, "column_names"):
        return {str(client): part for client, part in data.items()}
    return {}


def _frame(data: Any, config: DataConfig) -> tuple[pd.DataFrame, Any]:
    """The columns, and the features too where they are a ready array."""
    if isinstance(data, pd.DataFrame):
        return data, None
    if isinstance(data, tuple) and len(data) == 2:
        return _frame_of_pair(*data, config)
    if isinstance(data, Mapping) and "train" in data:  # a DatasetDict
        return _frame(data["train"], config)
    if hasattr(data, "to_pandas"):
        return _frame_of_dataset(data), None
    raise InputError(
        f"Data can't be read from a {type(data).__name__}. Give a DataFrame, a pair (x, y), "
        "a Hugging Face or Flower data set, or a list or dict of these with one for each client."
    )


def _frame_of_pair(x: Any, y: Any, config: DataConfig) -> tuple[pd.DataFrame, Any]:
    labels = np.asarray(y)
    if labels.ndim == 2:  # a column, or one-hot rows
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.argmax(axis=1)
    if len(x) != len(labels) or not len(x):
        raise InputError(f"x has {len(x)} rows and y has {len(labels)}: give a label for each row.")
    if isinstance(x, pd.DataFrame):
        return x.assign(**{config.label: labels}), None
    if isinstance(next(iter(x)), str):
        return pd.DataFrame({config.text or "text": list(x), config.label: labels}), None
    array = np.asarray(x, np.float32)
    array = array[:, None] if array.ndim == 1 else array
    if not np.isfinite(array).all():
        row = int(np.argwhere(~np.isfinite(array))[0, 0])
        raise InputError(f"x[{row}] holds NaN or infinity. In a DataFrame, NaN is a missing value.")
    return pd.DataFrame({config.label: labels}), array


def _frame_of_dataset(dataset: Any) -> pd.DataFrame:
    frame: pd.DataFrame = dataset.to_pandas()
    for name, feature in getattr(dataset, "features", {}).items():
        if hasattr(feature, "names"):  # a ClassLabel, where -1 means none
            frame[name] = frame[name].where(frame[name] >= 0)
        elif type(feature).__name__ == "Image":
            frame[name] = [np.asarray(image, np.float32) / 255 for image in dataset[name]]
    return frame
