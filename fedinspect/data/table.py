"""Labelled rows, of text or of features, with their origins and clients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import DataConfig
from fedinspect.data import cells
from fedinspect.data.sheet import Sheet
from fedinspect.errors import InputError


@dataclass(frozen=True)
class Table:
    name: str
    labels: Array
    """Positions in `classes`."""
    classes: tuple[str, ...]
    texts: Array | None = None
    features: pd.DataFrame | Array | None = None
    """A DataFrame still has to be encoded; an array goes to the model as it is."""
    origins: Array | None = None
    clients: Array | None = None
    groups: Array | None = None
    """The sensitive attribute's column, as text."""
    validates: Array | None = None
    """Which rows the user gave for validation."""
    generated: bool = False
    skipped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array) -> "Table":
        def pick(values: Array | None) -> Array | None:
            return None if values is None else values[index]

        features = self.features
        return replace(
            self,
            labels=self.labels[index],
            texts=pick(self.texts),
            features=features.iloc[index] if isinstance(features, pd.DataFrame) else pick(features),
            origins=pick(self.origins),
            clients=pick(self.clients),
            groups=pick(self.groups),
            validates=pick(self.validates),
        )

    def without(self, unwanted: Array, reason: str) -> "Table":
        if not unwanted.any():
            return self
        return replace(self[~unwanted], skipped={**self.skipped, reason: int(unwanted.sum())})

    def without_repeated_texts(self) -> "Table":
        """A text under two origins would carry rows across the member boundary."""
        return self.without(pd.Series(self.texts).duplicated().to_numpy(), "repeated texts")

    def with_classes(self, classes: Sequence[str]) -> "Table":
        positions = np.array([list(classes).index(name) for name in self.classes])
        return replace(self, labels=positions[self.labels], classes=tuple(classes))


def wanted_columns(config: DataConfig) -> list[str]:
    names = (config.label, config.text, config.origin, config.client)
    return [name for name in names if name is not None]


def table_from_sheet(sheet: Sheet, config: DataConfig, group: str | None = None) -> Table:
    """`group` names the sensitive attribute's column."""
    cells.refuse_totals(sheet)
    names = cells.read_labels(sheet, config.label)
    classes = cells.sorted_classes(set(names.unique()))
    features = None
    if config.text is None:
        roles = {sheet.column(name).name for name in (*wanted_columns(config), *config.ignore)}
        rest = [name for name in sheet.cells.columns if name not in roles]
        if not rest:
            raise InputError(f"{sheet.name} has no columns to learn from besides the label.")
        features = _stacked(sheet, rest)
        if features is None:
            features = cells.read_features(sheet, rest, config.categorical, config.decimal)
    return Table(
        name=sheet.name,
        labels=pd.Index(classes).get_indexer(names),
        classes=tuple(classes),
        texts=None if config.text is None else cells.read_texts(sheet, config.text),
        features=features,
        origins=None if config.origin is None else cells.read_ids(sheet, config.origin),
        clients=None if config.client is None else cells.read_ids(sheet, config.client),
        groups=None if group is None else cells.read_labels(sheet, group).to_numpy(object),
        skipped=sheet.skipped,
    )


def _stacked(sheet: Sheet, names: list[str]) -> Array | None:
    """The features as one array, where each cell of their only column is a vector or an image."""
    nested = [name for name in names if isinstance(sheet.cells[name].iloc[0], list | np.ndarray)]
    if not nested:
        return None
    try:
        (name,) = names
        return np.stack([np.asarray(cell, np.float32) for cell in sheet.cells[name]])
    except ValueError as error:
        raise InputError(
            f"{sheet.name}: column {nested[0]!r} holds arrays, which must be numbers of one shape "
            "and the only feature. List other columns in data.ignore."
        ) from error
