"""Which rows each client trains on, which validate, and which an inspector is given."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import Config
from fedinspect.data import partitions
from fedinspect.data.origins import OriginSplit, split_origins
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.limits import MOST_CLIENTS
from fedinspect.seeds import generator

_DEFAULT_CLIENTS = 5
_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_TEXTS = 1000
_MOST_VALIDATION_ROWS = 2000


@dataclass(frozen=True)
class Split:
    table: Table
    """Less the rows that were left out."""
    train: Array
    """Row numbers, client after client."""
    sizes: Array
    names: list[str]
    validation: Array
    origins: OriginSplit | None


def split_table(table: Table, config: Config) -> Split:
    if len(table.classes) < 2:
        raise InputError(
            f"{table.name}: every row of column {config.data.label!r} has the label "
            f"{table.classes[0]!r}. Training needs two or more classes."
        )
    random = generator(config.seed, "split")
    if table.texts is not None and (config.inspection or table.name == "imdb"):
        table = table.without_repeated_texts()
    if config.data.rows is not None:
        table = table.without(
            random.permutation(len(table)) >= config.data.rows, "rows beyond data.rows"
        )
    origins = None
    if table.validates is not None:
        if config.inspection is not None:
            raise InputError("With [inspection], the validation rows come from the non-members.")
        validation, train = np.flatnonzero(table.validates), np.flatnonzero(~table.validates)
    elif config.inspection is None:
        order = _stratified_order(table, random)
        count = _validation_rows(table, config.data.validation, len(table))
        validation, train = order[:count], order[count:]
    else:
        if table.origins is None or table.texts is None:
            raise InputError("Inspection needs texts with origins: set data.text and data.origin.")
        wish = config.inspection
        origins = split_origins(table.origins, wish.origins, wish.shown, wish.min_rows, config.seed)
        size = config.data.validation or _MOST_VALIDATION_TEXTS
        count = round(size * len(origins.train)) if size < 1 else int(size)
        validation, train = origins.held_out[: max(1, count)], origins.train
    owners, names = _owners(table[train], config, random)
    order = np.argsort(owners, kind="stable")
    return Split(table, train[order], np.bincount(owners), names, validation, origins)


def _validation_rows(table: Table, wish: float | None, rows: int) -> int:
    most = _MOST_VALIDATION_ROWS if table.texts is None else _MOST_VALIDATION_TEXTS
    if wish is None:
        wish = min(most, max(1, round(_VALIDATION_SHARE * rows)))
    count = max(1, round(wish * rows)) if wish < 1 else int(wish)
    clients = 1 if table.clients is None else len(set(table.clients))
    if count > rows - clients:
        raise InputError(
            f"{table.name} has {rows} rows, too few to validate on {count} and train on the rest."
        )
    return count


def _stratified_order(table: Table, random: np.random.Generator) -> Array:
    """An order whose every beginning has the classes in proportion.

    One row of each natural client comes last, so that it keeps a row to train on.
    """
    order = random.permutation(len(table))
    labels = table.labels[order]
    turn = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    place = (turn + 0.5) / np.bincount(labels)[labels]
    if table.clients is not None:
        place[~pd.Series(table.clients[order]).duplicated(keep="last").to_numpy()] = 2
    return order[np.argsort(place, kind="stable")]


def _owners(table: Table, config: Config, random: np.random.Generator) -> tuple[Array, list[str]]:
    federation = config.federation
    kind = federation.partition or ("even" if table.clients is None else "column")
    if kind == "column":
        if table.clients is None:
            raise InputError('federation.partition = "column" needs the column in data.client.')
        owners, names = partitions.by_column(table.clients)
        if len(names) > MOST_CLIENTS:
            raise InputError(
                f"{table.name} names {len(names):,} clients; the limit is {MOST_CLIENTS:,}."
            )
        if federation.clients not in (None, len(names)):
            raise InputError(
                f"federation.clients is {federation.clients}, but {table.name} names "
                f"{len(names)} clients. Remove the setting."
            )
        return owners, names
    count = federation.clients or _DEFAULT_CLIENTS
    if kind == "origin":
        if table.origins is None:
            raise InputError('federation.partition = "origin" needs the column in data.origin.')
        owners = partitions.by_origin(table.origins, count, random)
    elif kind == "dirichlet":
        owners = partitions.dirichlet(table.labels, count, federation.alpha, random)
    else:
        owners = partitions.even(len(table), count, random)
    return owners, [f"client-{client}" for client in range(count)]
