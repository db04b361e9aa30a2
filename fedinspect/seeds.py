"""Random streams that depend on what they are for, never on the order of the work."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def derive(*keys: int | str) -> int:
    """A 31-bit seed from keys such as (run seed, "train", round, client)."""
    text = "/".join(map(str, keys))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=4).digest()) >> 1


def generator(*keys: int | str) -> np.random.Generator:
    return np.random.default_rng(derive(*keys))


@contextmanager
def seeded_globals(*keys: int | str) -> Iterator[None]:
    """Seed the global generators, which Flower draws from, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(derive(*keys))
    np.random.seed(derive(*keys))
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
