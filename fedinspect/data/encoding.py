"""Features as numbers for a dense model, with everything fitted on training rows alone."""

import numpy as np
import pandas as pd
from pydantic import BaseModel

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.limits import MOST_FEATURE_VALUES

HASHED_WORDS = 2048


class Column(BaseModel):
    """A category column is one-hot. A number is standardised, with 0 for a missing one."""

    name: str
    categories: list[str] | None = None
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
            columns.append(Column(name=str(name), categories=sorted(values.unique())))
        else:
            mean, scale = np.nan_to_num([values.mean(), values.std(ddof=0)])
            constant = scale <= 1e-12 * abs(mean)
            missing = bool(values.isna().any())
            columns.append(
                Column(
                    name=str(name), mean=mean, scale=1 if constant else scale, flags_missing=missing
                )
            )
    return columns


def encode_columns(features: pd.DataFrame, columns: list[Column]) -> Array:
    x = _empty(len(features), sum(column.width for column in columns))
    start = 0
    for column in columns:
        values = features[column.name]
        if column.categories is not None:
            codes = pd.Index(column.categories).get_indexer(values.astype("str"))
            x[codes >= 0, start + codes[codes >= 0]] = 1
        else:
            x[:, start] = ((values - column.mean) / column.scale).fillna(0)
            if column.flags_missing:
                x[:, start + 1] = values.isna()
        start += column.width
    return x


def hash_words(texts: Array) -> Array:
    """Which words each text has, hashed into a fixed width, so that nothing is fitted."""
    from sklearn.feature_extraction.text import HashingVectorizer

    hasher = HashingVectorizer(n_features=HASHED_WORDS, binary=True, norm=None, dtype=np.float32)
    x: Array = hasher.transform(texts).toarray(out=_empty(len(texts), HASHED_WORDS))
    return x


def _empty(rows: int, width: int) -> Array:
    if rows * width > MOST_FEATURE_VALUES:
        raise InputError(
            f"{rows:,} rows of {width:,} inputs pass the limit of {MOST_FEATURE_VALUES:,} values. "
            "Use fewer rows (data.rows) or columns (data.ignore)."
        )
    return np.zeros((rows, width), np.float32)
