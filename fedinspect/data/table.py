"""Labelled rows, of text or of features, with their origins and clients."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.arrays import Array, Inputs
from fedinspect.config import DataConfig
from fedinspect.config.settings import TaskName
from fedinspect.data.files import cells
from fedinspect.data.files.features import read_features
from fedinspect.data.files.sheet import Sheet
from fedinspect.data.labels import Labels, class_names, labels_from_sheet
from fedinspect.errors import InputError


@dataclass(frozen=True)
class Table:
    """Rows as they were read, before any model's encoding."""

    name: str
    labels: Array
    """Positions in `classes`; for regression and multi-label tasks, values by (row, target)."""
    classes: tuple[str, ...]
    """The names of the classes, or of the targets."""
    task: TaskName = "classification"
    one_hot: bool = False
    """Whether the classes were given so, which is how a user's own loss must get them."""
    texts: Array | None = None
    features: pd.DataFrame | Inputs | None = None
    """A DataFrame still has to be encoded; anything else goes to the model as it is."""
    origins: Array | None = None
    clients: Array | None = None
    groups: Array | None = None
    """The sensitive attribute's column, as text."""
    validates: Array | None = None
    """Which rows the user gave for validation."""
    tests: Array | None = None
    """Which rows the user gave for the test."""
    images: bool = False
    """Whether the features are a data set's images, and so have no scale yet."""
    generated: bool = False
    readings: dict[str, str] = field(default_factory=dict)
    """How each column was read, in words."""
    decimal: str | None = None
    skipped: dict[str, int] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Array) -> Table:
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
            tests=pick(self.tests),
        )

    def without(self, unwanted: Array, reason: str) -> Table:
        if not unwanted.any():
            return self
        return replace(self[~unwanted], skipped={**self.skipped, reason: int(unwanted.sum())})

    def without_repeated_texts(self) -> Table:
        """Each text once: under two origins it would carry rows across the member boundary."""
        return self.without(pd.Series(self.texts).duplicated().to_numpy(), "repeated texts")

    def with_classes(self, classes: Sequence[str]) -> Table:
        positions = np.array([list(classes).index(name) for name in self.classes])
        return replace(self, labels=positions[self.labels], classes=tuple(classes))


def wanted_columns(config: DataConfig) -> list[str]:
    names = (*config.labels, config.text, config.origin, config.client)
    return [name for name in names if name is not None]


def table_from_sheet(
    sheet: Sheet, config: DataConfig, group: str | None = None, labels: Labels | None = None
) -> Table:
    """A table of a sheet. `group` is the sensitive column, and `labels` replace a column."""
    cells.refuse_totals(sheet)
    if config.header and not labels:
        cells.refuse_repeated_header(sheet, config.labels[0])
    roles: dict[str, Sequence[str | None]] = {
        "ignored": config.ignore,
        "the label": [] if labels else config.labels,
        "the text": [config.text],
        "the origin": [config.origin],
        "the client": [config.client],
    }
    readings = {sheet.spelled(n): role for role, names in roles.items() for n in names if n}
    rest = [name for name in sheet.cells.columns if name not in readings]
    decimal: str | None = config.decimal
    features = None
    if config.text is not None:
        readings |= dict.fromkeys(rest, "not used")
        readings |= {sheet.spelled(group): "the sensitive attribute"} if group else {}
    elif (features := stacked_cells(sheet, rest)) is not None:
        readings[rest[0]] = "arrays"
    else:
        found = read_features(sheet, rest, config)
        features, readings, decimal = found.frame, readings | found.readings, found.decimal
        if features.empty:
            raise InputError(f"{sheet.name} has no columns to learn from besides the label.")
    # A point is also what is assumed where nothing shows the mark.
    labels = labels or labels_from_sheet(sheet, config, "," if decimal == "," else config.decimal)
    return Table(
        name=sheet.name,
        labels=labels.values,
        classes=labels.names,
        task=labels.task,
        one_hot=labels.one_hot,
        texts=None if config.text is None else cells.read_texts(sheet, config.text),
        features=features,
        origins=None if config.origin is None else cells.read_ids(sheet, config.origin),
        clients=None if config.client is None else cells.read_ids(sheet, config.client),
        groups=None if group is None else class_names(cells.Written(sheet, group)).to_numpy(object),
        readings={name: readings[name] for name in sheet.cells.columns},
        decimal=decimal,
        skipped=sheet.skipped,
    )


def table_from_parts(
    name: str,
    parts: dict[str, Sheet],
    held_out: dict[str, Sheet],
    config: DataConfig,
    group: str | None = None,
    labels: Labels | None = None,
) -> Table:
    """One table from a sheet for each client (or one named ""), and from those `held_out`.

    Those are under "validates" and "tests", and needn't say whose each row is.
    """
    by_client = list(parts) != [""]
    if by_client and config.client is not None:
        raise InputError("The data comes in a part for each client already. Remove data.client.")
    sheets = [*parts.values(), *held_out.values()]
    if len(sheets) == 1 and not by_client:
        return table_from_sheet(sheets[0], config, group, labels)
    for sheet in parts.values():
        cells.refuse_totals(sheet)
    for sheet in held_out.values():
        if config.client is not None and not sheet.has(config.client):
            sheet.add(config.client, "the server")
    optional = list(config.ignore)
    if config.text is not None:
        wanted = {s.spelled(n) for s in sheets for n in wanted_columns(config) if s.has(n)}
        optional = [n for s in sheets for n in s.cells.columns if n not in wanted | {group}]
    table = table_from_sheet(Sheet.stacked(name, sheets, optional), config, group, labels)
    return with_parts(table, list(parts), list(held_out), [len(s.cells) for s in sheets])


def with_parts(table: Table, clients: list[str], held_out: list[str], sizes: list[int]) -> Table:
    """The table with each row's client and role, from the sizes of the parts that it joins."""
    part = np.repeat(np.arange(len(sizes)), sizes)
    roles: dict[str, Any] = {role: part == at for at, role in enumerate(held_out, len(clients))}
    if clients != [""]:
        roles["clients"] = np.array([*clients, *["the server"] * len(held_out)], object)[part]
    return replace(table, **roles)


def stacked_cells(sheet: Sheet, names: list[str]) -> Array | None:
    """The features as one array, where each cell of their only column is a vector or an image."""
    nested = [
        name
        for name in names
        if (column := sheet.cells[name]).dtype == object
        and isinstance(column.iloc[0], list | np.ndarray)
    ]
    if not nested:
        return None
    try:
        (name,) = names
        stacked: Array = np.stack([np.asarray(cell) for cell in sheet.cells[name]])
        return stacked if stacked.dtype == np.uint8 else stacked.astype(np.float32)
    except ValueError as error:
        raise InputError(
            f"{sheet.name}: column {nested[0]!r} holds arrays, which must be numbers of one shape "
            "and the only feature. List other columns in data.ignore."
        ) from error
