"""Which rows each client trains on, which validate, and which an inspector is given."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import Config, DataConfig
from fedinspect.config.limits import MOST_CLIENTS
from fedinspect.data import partitions
from fedinspect.data.origins import OriginSplit, split_origins
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.seeds import generator

_DEFAULT_CLIENTS = 5
_VALIDATION_SHARE = 0.2
_MOST_VALIDATION_TEXTS = 1000
_MOST_VALIDATION_ROWS = 2000
_QUANTILES = 10


@dataclass(frozen=True)
class Split:
    """A table's rows by their use. No row has two."""

    table: Table
    """Less the rows that were left out."""
    train: Array
    """Row numbers, client after client."""
    sizes: Array
    names: list[str]
    validation: Array
    test: Array
    holders: Array
    """By row of the table: the client that it belongs to, or is held out for."""
    origins: OriginSplit | None


def split_table(table: Table, config: Config) -> Split:
    if table.task == "classification" and len(table.classes) < 2:
        raise InputError(
            f"{table.name}: every row has the label {table.classes[0]!r}. Training needs two or "
            "more classes."
        )
    random = generator(config.seed, "split")
    if table.texts is not None and (config.inspection or table.name == "imdb"):
        table = table.without_repeated_texts()
    if config.data.rows is not None:
        order = random.permutation(len(table))
        order[_given(table)] = -1
        beyond = np.argsort(np.argsort(order)) >= config.data.rows + _given(table).sum()
        table = table.without(beyond, "rows beyond data.rows")
    origins = None
    if config.inspection is None:
        train, validation, test = _at_random(table, config.data, random)
    else:
        if _given(table).any() or config.data.test is not None:
            raise InputError("With [inspection], the held-out rows come from the non-members.")
        if table.origins is None or table.texts is None or table.task != "classification":
            raise InputError(
                "Inspection needs texts with origins and classes: set data.text and data.origin."
            )
        wish = config.inspection
        origins = split_origins(table.origins, wish.origins, wish.shown, wish.min_rows, config.seed)
        size = config.data.validation or _MOST_VALIDATION_TEXTS
        count = round(size * len(origins.train)) if size < 1 else int(size)
        train, validation, test = origins.train, origins.held_out[: max(1, count)], np.empty(0, int)
    owners, names = _owners(table, train, config, random)
    holders = _holders(table, train, owners, names, config.seed)
    order = np.argsort(owners, kind="stable")
    return Split(
        table, train[order], np.bincount(owners), names, validation, test, holders, origins
    )


def _given(table: Table) -> Array:
    """Which rows the user held out."""
    roles = [rows for rows in (table.validates, table.tests) if rows is not None]
    return np.any([np.zeros(len(table), bool), *roles], axis=0)


def _at_random(
    table: Table, config: DataConfig, random: np.random.Generator
) -> tuple[Array, Array, Array]:
    """The rows for training, validation and the test."""
    for key, given in (("validation", table.validates), ("test", table.tests)):
        if given is not None and isinstance(getattr(config, key), float):
            raise InputError(f"The {key} rows are given, so remove data.{key}.")
    free, held_out = np.flatnonzero(~_given(table)), []
    rows, clients = len(free), 1 if table.clients is None else len(set(table.clients[free]))
    most = _MOST_VALIDATION_ROWS if table.texts is None else _MOST_VALIDATION_TEXTS
    usual = min(most, max(1, round(_VALIDATION_SHARE * rows)))
    shares = [0 if table.validates is not None else config.validation or usual]
    shares.append(config.test if isinstance(config.test, float) else 0)
    counts = [max(1, round(share * rows)) if 0 < share < 1 else int(share) for share in shares]
    if sum(counts) > rows - clients:
        raise InputError(
            f"{table.name} has {rows} rows, too few to hold out {sum(counts)} and still train."
        )
    if any(counts):
        free = free[_stratified_order(table, free, random)]
    for given, count in zip((table.validates, table.tests), counts, strict=True):
        held_out.append(free[:count] if given is None else np.flatnonzero(given))
        free = free[count:]
    return free, held_out[0], held_out[1]


def strata(table: Table) -> Array:
    """A class for each row: its own, its first label that is set, or its target's quantile."""
    if table.task == "classification":
        return table.labels
    if table.task == "multilabel":
        return table.labels[:, np.argsort(table.labels.sum(axis=0))].argmax(axis=1)
    target = table.labels[:, 0]
    return np.searchsorted(np.quantile(target, np.arange(1, _QUANTILES) / _QUANTILES), target)


def _stratified_order(table: Table, rows: Array, random: np.random.Generator) -> Array:
    """An order of `rows` whose every beginning has the classes in proportion.

    One row of each natural client comes last, so that it keeps a row to train on.
    """
    order = random.permutation(len(rows))
    labels = strata(table)[rows][order]
    turn = pd.Series(labels).groupby(labels).cumcount().to_numpy()
    place = (turn + 0.5) / np.bincount(labels)[labels]
    if table.clients is not None:
        place[~pd.Series(table.clients[rows][order]).duplicated(keep="last").to_numpy()] = 2
    return order[np.argsort(place, kind="stable")]


def _holders(table: Table, train: Array, owners: Array, names: list[str], seed: int) -> Array:
    """A held-out row goes to its own client, or else to that of a training row of its class."""
    random, classes = generator(seed, "holders"), strata(table)
    holders = random.choice(owners, len(table))
    for label in np.unique(classes[train]):
        rows = classes == label
        holders[rows] = random.choice(owners[classes[train] == label], rows.sum())
    if table.clients is not None:
        own = pd.Index(names).get_indexer(table.clients)
        holders = np.where(own >= 0, own, holders)
    holders[train] = owners
    return holders


def _owners(
    table: Table, train: Array, config: Config, random: np.random.Generator
) -> tuple[Array, list[str]]:
    federation = config.federation
    implied = [key for key in ("classes", "sizes") if getattr(federation, key)]
    kind = federation.partition or (*implied, "even" if table.clients is None else "column")[0]
    if unused := [key for key in implied if key != kind]:
        raise InputError(f'federation.{unused[0]} is for federation.partition = "{unused[0]}".')
    if kind == "column":
        if table.clients is None:
            raise InputError('federation.partition = "column" needs the column in data.client.')
        owners, names = partitions.by_column(table.clients[train])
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
    count = federation.clients or len(federation.sizes) or _DEFAULT_CLIENTS
    if len(federation.sizes) not in (0, count):
        raise InputError(f"federation.sizes must have a number for each of {count} clients.")
    if kind == "origin":
        if table.origins is None:
            raise InputError('federation.partition = "origin" needs the column in data.origin.')
        owners = partitions.by_origin(table.origins[train], count, random)
    elif kind == "dirichlet":
        owners = partitions.dirichlet(strata(table)[train], count, federation.alpha, random)
    elif kind == "classes":
        owners = partitions.by_classes(strata(table)[train], count, federation.classes or 2, random)
    elif kind == "sizes":
        sizes = federation.sizes or random.dirichlet([federation.alpha] * count)
        owners = partitions.by_size(len(train), np.array(sizes), random)
    else:
        owners = partitions.even(len(train), count, random)
    return owners, [f"client-{client}" for client in range(count)]
