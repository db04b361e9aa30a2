"""How the proxies are shared between calibration and shadows, and how large the bags are."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import AuditConfig
from fedinspect.data.audit_tables import AuditTables
from fedinspect.data.table import Table
from fedinspect.seeds import generator

_LADDER = np.array([1, 2, 3, 4, 5, 7, 10, 14, 20, 30, 50])
_MOST_EXACT_SIZES = 3
_CALIBRATION = 250
_CALIBRATION_FOR_SIZE = 100
_LEFT_FOR_SHADOWS = 10
_PROXIES_FOR_SHADOWS = 150
_STEADY = 5  # times the proxies that a rate needs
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
    practice: list[Array]
    practice_shown: int
    """The same for the origins, those of the calibration too, on whose texts `drift` learns."""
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


def sampled(texts: Array | None, most: int) -> Array:
    """The places of so many texts, which don't depend on their order."""
    return np.argsort(pd.util.hash_array(np.asarray(texts), categorize=False))[:most]


def has_own_evidence(config: AuditConfig) -> bool:
    return config.evidence != AuditConfig().evidence


def has_proxies_for_shadows(tables: AuditTables) -> bool:
    """With fewer, all are better spent on calibration."""
    return pd.Index(tables.proxies.origins).nunique() >= _PROXIES_FOR_SHADOWS


def reach(tables: AuditTables, config: AuditConfig, exact: bool) -> str:
    """What the proxies can show, and how many more would show more."""
    if tables.proxy is None:
        return (
            "Without proxies, rows can be cleared but none can be called a member. For that, give "
            "a few hundred rows like them that can't have been used, such as unpublished ones."
        )
    if exact:
        return (
            f"With {len(tables.proxy):,} unused rows to compare with, rows can be cleared or "
            "called members."
        ) + " A few hundred would show more." * (len(tables.proxy) < _CALIBRATION)
    count, rate = pd.Index(tables.proxy.origins).nunique(), config.rate
    needed, asked = calibration_needed(rate), pd.Index(tables.candidates.origins).nunique()
    said = f"These {count:,} proxy origins can give no p-value below 1 in {count + 1:,}."
    if count < needed:
        return f"{said} A verdict at a rate of {100 * rate:.3g}% needs {needed - count:,} more."
    said += f" That allows verdicts at a rate of {100 * rate:.3g}% for each candidate."
    if (alone := calibration_needed(rate / asked)) > count and config.false_discoveries:
        said += f" For a lone member to stand out of the list takes {alone - count:,} more."
    elif count < _STEADY * needed:
        said += f" {_STEADY * needed - count:,} more would make that rate steady."
    return said


def make_plan(tables: AuditTables, config: AuditConfig, seed: int, shadows: bool) -> Plan:
    """Without `shadows`, all proxies that are large enough may calibrate."""
    candidates = rows_by_origin(tables.candidates, seed)
    proxies = rows_by_origin(tables.proxies, seed)
    names = generator(seed, "proxies").permutation(np.array(sorted(proxies), object))
    counts = np.array([len(proxies[name]) for name in names], int)
    asked = np.array([len(rows) for rows in candidates.values()])

    needed = calibration_needed(config.rate)
    wanted = max(_CALIBRATION, _STEADY * needed) * (4 if config.false_discoveries else 1)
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
    elif shadows:
        chosen = fitting[: min(count, max(enough, 2 * len(fitting) // 3))]
    else:
        chosen = fitting[: 2 * wanted]
    rest = np.setdiff1d(np.arange(len(names)), chosen)
    shadow, others, shown = _with_rows_to_spare(rest, counts, sizes.max())
    practice, _, practice_shown = _with_rows_to_spare(np.arange(len(names)), counts, sizes.max())
    others = np.setdiff1d(others if shadows else np.arange(len(names)), [] if shadows else practice)
    filler = [proxies[names[at]][:_MOST_ROWS_OF_ORIGIN] for at in others.astype(int)]
    return Plan(
        names=list(candidates),
        candidates=[rows[:size] for rows, size in zip(candidates.values(), sizes, strict=True)],
        sizes=sizes,
        calibration=[proxies[names[at]][: sizes.max()] for at in chosen],
        shadow=[proxies[names[at]][:_MOST_ROWS_OF_ORIGIN] for at in shadow if shadows],
        shown=shown,
        practice=[proxies[names[at]][:_MOST_ROWS_OF_ORIGIN] for at in practice],
        practice_shown=practice_shown,
        filler=np.concatenate([np.empty(0, int), *filler])[:_MOST_FILLER_ROWS],
    )


def _with_rows_to_spare(origins: Array, counts: Array, size: int) -> tuple[Array, Array, int]:
    """Those that keep about as many rows as they show, the others, and how many they show."""
    origins = origins[np.argsort(-counts[origins], kind="stable")]
    typical = counts[origins[: _MOST_SHADOW_ORIGINS // 2]]
    shown = int(min(size, max(1, np.median(typical) * 0.6))) if len(origins) else 1
    usable = int((counts[origins] >= shown + max(1, shown // 3)).sum())
    large, others = np.split(origins, [min(usable, _MOST_SHADOW_ORIGINS)])
    return np.sort(large), others, shown
