"""A sound membership experiment: like origins, drawn at random, with equal bags."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.seeds import generator

_USUAL_MIN_ROWS = 20
_CALIBRATION_WANTED = 250
_CALIBRATION_ENOUGH = 200
_FEWEST_SPARE = 20


@dataclass(frozen=True)
class OriginSplit:
    """Row numbers. No row is in two parts."""

    train: Array
    """The members' rows that the inspector never sees."""
    shown: Array
    """The same number of rows of every candidate, member or not."""
    held_out: Array
    """The other rows of non-members: like the training rows, and from other origins."""
    calibration: Array
    """Rows of proxies drawn from the same pool as the candidates."""
    proxy: Array
    """The rows of all other origins."""


def split_origins(
    origins: Array, members: int, shown: int | None, min_rows: int | None, seed: int
) -> OriginSplit:
    random = generator(seed, "origins")
    codes, _ = pd.factorize(origins, sort=True)
    sizes = np.bincount(codes)
    min_rows = min_rows or (2 * shown if shown else _largest_workable(sizes, members))
    shown = shown or min_rows // 2
    if min_rows <= shown:
        raise InputError(
            "inspection.min_rows must exceed inspection.shown, to leave rows to train on."
        )
    pool = random.permutation(np.flatnonzero(sizes >= min_rows))
    spare = len(pool) - 2 * members
    if spare < _FEWEST_SPARE:
        raise InputError(
            f"inspection.origins = {members} needs {2 * members + _FEWEST_SPARE} origins of "
            f"{min_rows} or more rows (members, non-members and proxies), and the data has "
            f"{len(pool)}. Lower inspection.origins or inspection.shown."
        )
    # Shadows need origins too: smaller ones if there are enough, or else half of the spare ones.
    smaller = int(((sizes >= max(2, min_rows // 2)) & (sizes < min_rows)).sum())
    calibration = min(_CALIBRATION_WANTED, spare, max(_FEWEST_SPARE, (spare + smaller) // 2))

    order = random.permutation(len(codes))
    turn = pd.Series(codes[order]).groupby(codes[order]).cumcount().to_numpy()
    place = np.full(len(sizes), len(sizes) + 2 * members + calibration)
    place[pool] = np.arange(len(pool))
    place = place[codes[order]]
    candidate = place < 2 * members
    return OriginSplit(
        train=order[(place < members) & (turn >= shown)],
        shown=np.sort(order[candidate & (turn < shown)]),
        held_out=order[candidate & (place >= members) & (turn >= shown)],
        calibration=np.sort(order[~candidate & (place < 2 * members + calibration)]),
        proxy=np.sort(order[place >= 2 * members + calibration]),
    )


def _largest_workable(sizes: Array, members: int) -> int:
    for spare in (_CALIBRATION_ENOUGH, 2 * _FEWEST_SPARE):
        for min_rows in range(_USUAL_MIN_ROWS, 1, -1):
            if np.count_nonzero(sizes >= min_rows) >= 2 * members + spare:
                return min_rows
    return 2
