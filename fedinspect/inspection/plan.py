"""How the proxies are shared between calibration and shadows, and how large the bags are."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.data.audit_tables import AuditTables
from fedinspect.data.table import Table
from fedinspect.seeds import generator

_LADDER = np.array([1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 50])
_MOST_EXACT_SIZES = 3
_CALIBRATION = 250
_CALIBRATION_FOR_SIZE = 100
_LEFT_FOR_SHADOWS = 10
_MOST_SHADOW_ORIGINS = 600
_MOST_ROWS_OF_ORIGIN = 100
_MOST_FILLER_ROWS = 15_000


@dataclass(frozen=True)
class Plan:
    """Each origin's rows in a random order, by their numbers in its table."""

    names: list[str]
    candidates: list[Array]
    sizes: Array
    """The rows of each candidate that are used. It is ranked among bags of just that size."""
    calibration: list[Array]
    shadow: list[Array]
    shown: int
    """The first rows of a shadow origin make its bag, and the others can be trained on."""
    filler: Array
    """Rows of the remaining proxies, to crowd the shadows as the target was crowded."""


def calibration_needed(rate: float) -> int:
    return math.ceil(1 / rate - 1e-9) - 1


def rows_by_origin(table: Table, seed: int) -> dict[str, Array]:
    """In the order of first appearance. The shuffle depends on the texts, not on their order."""
    assert table.texts is not None
    luck = pd.util.hash_array(table.texts, hash_key=f"{seed % 10**16:016d}", categorize=False)
    codes, names = pd.factorize(table.origins)
    order = np.lexsort((luck, codes))
    return dict(zip(names, np.split(order, np.cumsum(np.bincount(codes))[:-1]), strict=False))


def make_plan(tables: AuditTables, rate: float, false_discoveries: bool, seed: int) -> Plan:
    candidates, proxies = (
        rows_by_origin(tables.candidates, seed),
        rows_by_origin(tables.proxy, seed),
    )
    names = generator(seed, "proxies").permutation(np.array(sorted(proxies), object))
    counts = np.array([len(proxies[name]) for name in names], int)
    asked = np.array([len(rows) for rows in candidates.values()])

    needed = calibration_needed(rate)
    wanted = max(_CALIBRATION, 5 * needed) * (4 if false_discoveries else 1)
    count = min(wanted, max(len(names) // 2, min(needed, len(names) - _LEFT_FOR_SHADOWS)))
    # Bags are cut down to a size that enough proxies can match.
    enough = min(count, max(_CALIBRATION_FOR_SIZE, needed))
    largest = np.sort(counts)[-max(1, min(len(counts), enough + enough // 2))] if len(counts) else 1
    sizes = np.minimum(asked, min(largest, _LADDER[-1]))
    if len(np.unique(sizes)) > _MOST_EXACT_SIZES:
        sizes = _LADDER[np.searchsorted(_LADDER, sizes, "right") - 1]

    fitting = np.flatnonzero(counts >= sizes.max())
    if tables.preferred is not None:
        chosen = fitting[np.isin(names[fitting], tables.preferred)]
    else:
        chosen = fitting[: min(count, max(enough, 2 * len(fitting) // 3))]
    rest = np.setdiff1d(np.arange(len(names)), chosen)
    rest = rest[np.argsort(-counts[rest], kind="stable")]

    # A shadow origin should keep about as many rows to train on as it shows.
    typical = counts[rest[: _MOST_SHADOW_ORIGINS // 2]]
    shown = int(min(sizes.max(), max(1, np.median(typical) * 0.6))) if len(rest) else 1
    usable = int((counts[rest] >= shown + max(1, shown // 3)).sum())
    shadow, others = np.split(rest, [min(usable, _MOST_SHADOW_ORIGINS)])
    filler = [proxies[names[at]][:_MOST_ROWS_OF_ORIGIN] for at in np.sort(others)]
    return Plan(
        names=list(candidates),
        candidates=[rows[:size] for rows, size in zip(candidates.values(), sizes, strict=True)],
        sizes=sizes,
        calibration=[proxies[names[at]][: sizes.max()] for at in chosen],
        shadow=[proxies[names[at]][:_MOST_ROWS_OF_ORIGIN] for at in np.sort(shadow)],
        shown=shown,
        filler=np.concatenate([np.empty(0, int), *filler])[:_MOST_FILLER_ROWS],
    )
