"""A secret vote on 32-bit words, which halve the work and the traffic and give the same sum.

They carry a mean of updates whose entries are all small. Each client sends zero if its own are,
or else a random number, under pairwise masks, so the server learns only whether all are.
"""

import hashlib
import secrets
from collections.abc import Iterable, Mapping

import numpy as np

from fedinspect.arrays import Array
from fedinspect.secagg.masks import pair_sign

LARGEST_ENTRY = 1.0
"""Half of what 32 bits carry, so that a mask that didn't cancel still shows."""
FEWEST_WORDS = 2**16
"""Below this there is nothing to gain."""
_RING = 2**64


def largest(values: Array) -> float:
    return float(np.maximum(values.max(initial=0), -values.min(initial=0)))


def fits(values: Array) -> bool:
    return largest(values) <= LARGEST_ENTRY


def vote(fitting: bool, node: int, pair_keys: Mapping[int, bytes]) -> bytes:
    """`pair_keys` are by neighbour, and must never be revealed."""
    total = 0 if fitting else 1 + secrets.randbelow(_RING - 1)
    for other, key in pair_keys.items():
        mask = hashlib.blake2s(key=key, digest_size=8, person=b"width-1").digest()
        total += pair_sign(node, other) * int.from_bytes(mask)
    return (total % _RING).to_bytes(8)


def all_fit(votes: Iterable[bytes]) -> bool:
    """A missing vote leaves its masks in the total, and so counts against."""
    return sum(map(int.from_bytes, votes)) % _RING == 0
