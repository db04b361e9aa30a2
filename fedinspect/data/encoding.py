"""Features as numbers for a dense model, with everything fitted on training rows alone."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import BaseModel
from scipy import sparse

from fedinspect.arrays import Array, Inputs
from fedinspect.config.limits import MOST_FEATURE_VALUES
from fedinspect.errors import InputError

HASHED_WORDS = 2048
_LARGEST_DENSE = 2**26  # values; beyond it, inputs that are mostly zeros are kept sparse
# Values that are many, or that few rows share, may be people's names.
_MOST_SPELLED, _FEWEST_ROWS_SPELLED = 12, 10
_DIGEST = "sha256:"


class Column(BaseModel):
    """How a column becomes inputs: one-hot, or a standardised number with 0 for a missing one."""

    name: str
    categories: list[str] | None = None
    """In the order of their inputs. One that may be private is kept as a digest."""
    mean: float = 0.0
    scale: float = 1.0
    flags_missing: bool = False
    """Whether a further input says that the number was missing."""

    @property
    def width(self) -> int:
        return 1 + self.flags_missing if self.categories is None else len(self.categories)


def fit_columns(training: pd.DataFrame) -> list[Column]:
    columns = []
    for name, values in training.items():
        if isinstance(values.dtype, pd.CategoricalDtype):
            counts = values.astype("str").value_counts().sort_index()
            plain = (counts >= _FEWEST_ROWS_SPELLED) & (len(counts) <= _MOST_SPELLED)
            plain &= ~counts.index.str.contains("@")
            categories = [value if ok else _digest(value) for value, ok in plain.items()]
            columns.append(Column(name=str(name), categories=categories))
        else:
            numbers = values.to_numpy()
            known = numbers[~np.isnan(numbers)]
            mean, scale = (known.mean(), known.std()) if len(known) else (0.0, 0.0)
            scale = 1.0 if scale <= 1e-12 * abs(mean) else scale
            missing = len(known) < len(numbers)
            columns.append(Column(name=str(name), mean=mean, scale=scale, flags_missing=missing))
    return columns


def plain_columns(features: pd.DataFrame, why: str) -> list[Column]:
    """Columns that go to the model as they are, for the reason `why`."""
    for name, values in features.items():
        if isinstance(values.dtype, pd.CategoricalDtype) or values.isna().any():
            raise InputError(
                f"The column {name!r} has categories or missing values, and the columns go to the "
                f"model as they are, {why}. Give only numbers, or set data.standardise = true."
            )
    return [Column(name=str(name)) for name in features.columns]


def encode_columns(features: pd.DataFrame, columns: Sequence[Column]) -> Inputs:
    rows, width = len(features), sum(column.width for column in columns)
    _check_size(rows, len(columns))
    places: list[Array | int] = []
    values, start = [], 0
    for column in columns:
        cells = features[column.name]
        if column.categories is not None:
            codes = category_codes(cells, column)
            values.append(codes >= 0)
            places.append(start + codes.clip(0))
        else:
            numbers = cells.to_numpy()
            values.append(np.nan_to_num((numbers - column.mean) / column.scale).astype(np.float32))
            places.append(start)
            if column.flags_missing:
                values.append(np.isnan(numbers))
                places.append(start + 1)
        start += column.width
    if rows * width > _LARGEST_DENSE and width > 4 * len(values):
        indices = np.column_stack([np.broadcast_to(at, rows) for at in places]).ravel()
        data = np.column_stack(values).astype(np.float32).ravel()
        return sparse.csr_array((data, indices, np.arange(rows + 1) * len(values)), (rows, width))
    _check_size(rows, width)
    x, every = np.zeros((rows, width), np.float32), np.arange(rows)
    for value, at in zip(values, places, strict=True):
        x[every, at] = value
    return x


def category_codes(cells: pd.Series, column: Column) -> Array:
    """Each row's place among the column's categories, or -1."""
    known, found = pd.Index(column.categories), cells.cat.categories.astype("str")
    codes = np.maximum(known.get_indexer(found), known.get_indexer(found.map(_digest)))
    return codes[cells.cat.codes]


def image_inputs(images: Array, scale: bool | None, channels_first: bool) -> tuple[Array, str]:
    """A data set's images as a model gets them, and that in words. Only scaling copies them."""
    how = "pixels from 0 to 1" if scale else "pixels as they are stored, from 0 to 255"
    images = images / np.float32(255) if scale else images
    if not channels_first:
        return images, how
    images = images[..., None] if images.ndim == 3 else images
    return images.transpose(0, 3, 1, 2), f"{how}, with the channels first"


def hash_words(texts: Array) -> Inputs:
    """Which words each text has, hashed into a fixed width, so that nothing is fitted."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(n_features=HASHED_WORDS, binary=True, norm=None, dtype=np.float32)
    x = sparse.csr_array(hasher.transform(texts))
    return x if len(texts) * HASHED_WORDS > _LARGEST_DENSE else x.toarray()


def _digest(value: str) -> str:
    return value and _DIGEST + hashlib.sha256(value.encode()).hexdigest()[:16]


def _check_size(rows: int, width: int) -> None:
    if rows * width > MOST_FEATURE_VALUES:
        raise InputError(
            f"{rows:,} rows of {width:,} inputs pass the limit of {MOST_FEATURE_VALUES:,} values. "
            "Use fewer rows (data.rows) or columns (data.ignore)."
        )
