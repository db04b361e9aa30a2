"""Dealing rows out to clients. No client is left empty."""

import heapq

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.errors import InputError


def even(rows: int, clients: int, random: np.random.Generator) -> Array:
    """Each row's client, as from every function here."""
    _check(rows, "training rows", clients)
    return random.permutation(rows) % clients


def dirichlet(labels: Array, clients: int, alpha: float, random: np.random.Generator) -> Array:
    """Each class is shared out in proportions from a Dirichlet: small `alpha`, strong skew."""
    _check(len(labels), "training rows", clients)
    owners = np.empty(len(labels), int)
    for label in np.unique(labels):
        # In logarithms, since at small alpha every gamma draw can round to zero.
        logs = (
            np.log(random.gamma(alpha + 1, size=clients)) - random.exponential(size=clients) / alpha
        )
        shares = np.exp(logs - logs.max())
        rows = labels == label
        owners[rows] = random.choice(clients, rows.sum(), p=shares / shares.sum())
    owners[random.choice(len(labels), clients, replace=False)] = np.arange(clients)
    return owners


def by_classes(labels: Array, clients: int, each: int, random: np.random.Generator) -> Array:
    """Each client has just `each` classes, and a class's rows are shared evenly by its clients."""
    classes = np.unique(labels)
    if not len(classes) / clients <= each <= len(classes):
        raise InputError(
            f"federation.classes must be from {-(-len(classes) // clients)} to {len(classes)}, "
            f"for {clients} clients to hold all {len(classes)} classes."
        )
    held, counts = np.empty(clients * each, int), np.zeros(len(classes))
    for own in held.reshape(clients, each):
        chosen = np.argsort(counts + random.random(len(classes)) / 2)[:each]
        own[:], counts[chosen] = classes[chosen], counts[chosen] + 1
    owners = np.empty(len(labels), int)
    for label in classes:
        rows, holders = np.flatnonzero(labels == label), np.flatnonzero(held == label) // each
        owners[rows] = holders[even(len(rows), len(holders), random)]
    return owners


def by_size(rows: int, sizes: Array, random: np.random.Generator) -> Array:
    """Rows at random, in proportion to `sizes` once each client has one."""
    _check(rows, "training rows", len(sizes))
    ends = np.rint(np.cumsum(sizes) / sizes.sum() * (rows - len(sizes))).astype(int)
    return random.permutation(np.repeat(np.arange(len(sizes)), np.diff(ends, prepend=0) + 1))


def by_origin(origins: Array, clients: int, random: np.random.Generator) -> Array:
    """An origin's rows stay together; each goes to the client with the fewest rows so far."""
    codes, names = pd.factorize(origins, sort=True)
    _check(len(names), "origins", clients)
    sizes = np.bincount(codes)
    loads = [(0, client) for client in range(clients)]
    owners = np.empty(len(names), int)
    for origin in random.permutation(len(names)):
        load, owners[origin] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[origin]), loads[0][1]))
    by_row: Array = owners[codes]
    return by_row


def by_column(ids: Array) -> tuple[Array, list[str]]:
    """Clients come in the order of their names, with numbers in order of size."""
    names = sorted(set(ids), key=lambda name: (len(name) if name.isdecimal() else np.inf, name))
    return pd.Index(names).get_indexer(ids), names


def _check(count: int, what: str, clients: int) -> None:
    if count < clients:
        raise InputError(f"{clients} clients can't share {count} {what}. Lower federation.clients.")
