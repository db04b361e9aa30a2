"""A client's update: the arrays in its reply, less the model that it was sent."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from flwr.app import ArrayRecord, RecordDict

from fedinspect.arrays import Array, Layout, flat_dtype
from fedinspect.messages.records import view, views


class BadUpdateError(Exception):
    """The reply must not reach the model."""


def model_key(content: RecordDict, like: ArrayRecord | None = None, hint: str = "arrays") -> str:
    """The key of the record that holds the model. Others may hold control variates, say."""
    records = {key: record for key, record in content.items() if isinstance(record, ArrayRecord)}
    keys = list(records)
    if like is not None:
        shapes = sorted(tuple(array.shape) for array in like.values())
        keys = [k for k in keys if sorted(tuple(a.shape) for a in records[k].values()) == shapes]
    if not keys:
        raise BadUpdateError("its arrays don't have the shapes of the model's")
    return hint if hint in keys else keys[0]


def model_of(content: RecordDict) -> ArrayRecord:
    return cast(ArrayRecord, content[model_key(content)])


def in_order(start: ArrayRecord, trained: ArrayRecord) -> dict[str, Array]:
    """The trained arrays in the order of the model's, if they fit it and are finite."""
    order = start if start.keys() == trained.keys() else trained
    try:
        arrays = {key: view(trained[key]) for key in order}
    except (ValueError, TypeError, EOFError) as error:
        raise BadUpdateError(f"its arrays can't be read: {error}") from error
    if [array.shape for array in arrays.values()] != [tuple(a.shape) for a in start.values()]:
        raise BadUpdateError("its arrays don't have the shapes of the model's")
    if not all(a.dtype.kind in "biuf" and np.isfinite(a).all() for a in arrays.values()):
        raise BadUpdateError("its update holds NaN or infinite values")
    return arrays


def update_of(start: ArrayRecord, trained: ArrayRecord) -> Array:
    """The trained model less the one that it started from, as one flat vector."""
    return difference(start, in_order(start, trained))


def difference(start: ArrayRecord, trained: Mapping[str, Array]) -> Array:
    """The same, for arrays that `in_order` gave."""
    new = list(trained.values())
    layout = Layout.of(new)
    update = np.empty(layout.size, flat_dtype(new))
    for after, before, change in zip(new, views(start), layout.split(update), strict=True):
        exact = np.result_type(after, before, update)
        np.subtract(after, before, out=change, dtype=exact, casting="same_kind")
    return update
