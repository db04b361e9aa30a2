"""Masks from AES-256 in counter mode, made a cache-sized block at a time."""

import threading
from collections.abc import Iterable, Iterator

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedinspect.arrays import Array
from fedinspect.workers.local import LocalPool

_ZEROS = memoryview(bytes(393_216))  # a block


def pair_sign(own: int, other: int) -> int:
    """The lower node adds the pair's mask and the higher one subtracts it."""
    return 1 if own < other else -1


def apply_masks(words: Array, masks: Iterable[tuple[bytes, int]], threads: int = 1) -> None:
    """Add (+1) or subtract (-1) each seed's mask, in place, wrapping around."""
    signs = dict(masks)
    locks = {start: threading.Lock() for start in _block_starts(len(words), words.itemsize)}

    def apply(seeds: list[bytes]) -> None:
        operations = [np.add if signs[seed] > 0 else np.subtract for seed in seeds]
        for span, index, mask in _blocks(seeds, len(words), words.itemsize):
            with locks[span.start]:
                operations[index](words[span], mask, out=words[span])

    pool = LocalPool(threads if len(locks) > 1 else 1)
    list(pool.map(apply, [list(signs)[at :: pool.size] for at in range(pool.size)]))


def mask_products(seeds: list[bytes], directions: Array) -> Array:
    """Each mask's inner product with each row of `directions`, modulo 2**64."""
    products = np.zeros((len(seeds), len(directions)), np.uint64)
    block = directions
    for span, index, mask in _blocks(seeds, directions.shape[1]):
        if index == 0:
            block = as_words(directions[:, span])
        products[index] += np.einsum("ij,j->i", block, mask)
    return products


def as_words(integers: Array) -> Array:
    return integers.astype(np.int64).view(np.uint64)


def _block_starts(size: int, width: int) -> range:
    return range(0, size, len(_ZEROS) // width)


def _blocks(seeds: list[bytes], size: int, width: int = 8) -> Iterator[tuple[slice, int, Array]]:
    """(where, which seed, that stretch of its mask), in one reused buffer."""
    # Each seed is used for one mask only, so the nonce can be zero. GCM encrypts by counter mode
    # too, and OpenSSL's code for it is nearly three times as fast; its tag is never computed.
    streams = [Cipher(algorithms.AES(seed), modes.GCM(bytes(12))).encryptor() for seed in seeds]
    starts = _block_starts(size, width)
    buffer = bytearray(width * min(size, starts.step) + 16)
    for start in starts:
        count = min(starts.step, size - start)
        zeros, mask = _ZEROS[: width * count], np.frombuffer(buffer, f"<u{width}", count)
        for index, stream in enumerate(streams):
            stream.update_into(zeros, buffer)
            yield slice(start, start + count), index, mask
