"""The table that a config names: built in, or a file."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedinspect.config import DataConfig
from fedinspect.data.files import frame_sheet, read_sheet
from fedinspect.data.generated import generate_reviews
from fedinspect.data.imdb import imdb_sheet
from fedinspect.data.table import Table, table_from_sheet, wanted_columns
from fedinspect.errors import InputError, suggest

BUILT_IN = ("imdb", "breast-cancer", "digits", "generated-reviews")


def load_table(config: DataConfig, group: str | None = None) -> Table:
    source = config.source
    if source is None:
        raise InputError(
            f"data.source is missing. Give a file's path, or one of {', '.join(BUILT_IN)}."
        )
    if config.path is not None and source != "imdb":
        raise InputError("data.path is for a local copy of imdb. Put a file's path in data.source.")
    if source == "imdb":
        sheet = imdb_sheet(None if config.path is None else Path(config.path).expanduser())
        columns = config.model_copy(update={"text": "text", "origin": config.origin or "movie"})
        return replace(table_from_sheet(sheet, columns, group), name=source)
    if source == "generated-reviews":
        sheet = frame_sheet("generated reviews", generate_reviews())
        columns = config.model_copy(update={"text": "text", "origin": "origin"})
        return replace(table_from_sheet(sheet, columns, group), generated=True)
    if source in BUILT_IN:
        return _from_scikit_learn(source)
    path = Path(source).expanduser()
    if not path.suffix and not path.exists():
        raise InputError(
            f"data.source {source!r} is neither a file nor built in. {suggest(source, BUILT_IN)}"
        )
    sheet = read_sheet(path, wanted_columns(config), config.encoding, config.sheet)
    return table_from_sheet(sheet, config, group)


def _from_scikit_learn(name: str) -> Table:
    from sklearn import datasets

    if name == "digits":
        digits = datasets.load_digits()
        pixels = (digits.data / 16).astype(np.float32)
        return Table(name, digits.target, tuple(map(str, digits.target_names)), features=pixels)
    cancer = datasets.load_breast_cancer(as_frame=True)
    classes = tuple(map(str, cancer.target_names))
    return Table(name, cancer.target.to_numpy(), classes, features=cancer.data)
