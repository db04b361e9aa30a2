"""Shamir's threshold sharing of 32-byte secrets, over a prime field.

PyCryptodome's version works in GF(2**128) in pure Python, too slowly for a thousand clients.
"""

import math
import secrets
from collections.abc import Mapping
from functools import lru_cache

from fedinspect.secagg.keys import SECRET_BYTES

_PRIME = 2**256 + 297
SHARE_BYTES = SECRET_BYTES + 1


def split(secret: bytes, count: int, threshold: int) -> list[bytes]:
    """Shares for positions 0 to `count - 1`; any `threshold` of them give the secret."""
    coefficients = [
        *(secrets.randbelow(_PRIME) for _ in range(threshold - 1)),
        int.from_bytes(secret),
    ]
    shares = []
    for x in range(1, count + 1):
        y = 0
        for coefficient in coefficients:
            y = y * x + coefficient
        shares.append((y % _PRIME).to_bytes(SHARE_BYTES))
    return shares


def combine(shares: Mapping[int, bytes]) -> bytes:
    """The secret, from at least the threshold's number of shares, keyed by position."""
    pairs = zip(_weights(tuple(shares)), shares.values(), strict=True)
    secret = sum(weight * int.from_bytes(share) for weight, share in pairs) % _PRIME
    return secret.to_bytes(SHARE_BYTES)[1:]


@lru_cache(maxsize=64)
def _weights(positions: tuple[int, ...]) -> list[int]:
    xs = [position + 1 for position in positions]
    return [
        math.prod(xs) * pow(x * math.prod(other - x for other in xs if other != x), -1, _PRIME)
        for x in xs
    ]
