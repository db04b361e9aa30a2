"""Masks from AES-256 in counter mode, made a cache-sized block at a time."""

import threading
import timeit
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fedinspect.arrays import Array
from fedinspect.machine import cores

_ZEROS = memoryview(bytes(393_216))  # a block
_WORD_BYTES = 8
_MOST_THREADS = 16
type Mode = modes.CTR | modes.GCM
# Each seed is used for one mask only, so the nonce can be zero. The two give the same stream, since
# GCM encrypts by counter mode from a count of 2; its tag is never computed.
_MODES: list[Mode] = [modes.CTR((2).to_bytes(16)), modes.GCM(bytes(12))]


def pair_sign(own: int, other: int) -> int:
    """The lower node adds the pair's mask and the higher one subtracts it."""
    return 1 if own < other else -1


def apply_masks(
    words: Array, masks: Iterable[tuple[bytes, int]], side_by_side: bool = False
) -> None:
    """Add (+1) or subtract (-1) each seed's mask, in place, wrapping around."""
    signs = dict(masks)
    locks = {start: threading.Lock() for start in _block_starts(len(words))}

    def apply(seeds: list[bytes]) -> None:
        operations = [np.add if signs[seed] > 0 else np.subtract for seed in seeds]
        for span, index, mask in _blocks(seeds, len(words)):
            with locks[span.start]:
                operations[index](words[span], mask, out=words[span])

    if not side_by_side or len(locks) == 1:
        apply(list(signs))
        return
    count = min(cores(), _MOST_THREADS)
    with ThreadPoolExecutor(count) as threads:
        list(threads.map(apply, [list(signs)[at::count] for at in range(count)]))


def mask_products(seeds: list[bytes], directions: Array) -> Array:
    """Each mask's inner product with each row of `directions`, modulo 2**64."""
    products = np.zeros((len(seeds), len(directions)), np.uint64)
    block = directions
    for span, index, mask in _blocks(seeds, directions.shape[1]):
        if index == 0:
            block = _as_words(directions[:, span])
        products[index] += np.einsum("ij,j->i", block, mask)
    return products


def upload_products(upload: Array, directions: Array) -> Array:
    """An upload's inner product with each row of `directions`, modulo 2**64."""
    starts = _block_starts(directions.shape[1])
    spans = [slice(start, min(start + starts.step, starts.stop)) for start in starts]
    blocks = [np.einsum("ij,j->i", _as_words(directions[:, span]), upload[span]) for span in spans]
    return np.add.reduce(blocks, dtype=np.uint64)


def _as_words(integers: Array) -> Array:
    return integers.astype(np.int64).view(np.uint64)


def _block_starts(size: int) -> range:
    return range(0, size, len(_ZEROS) // _WORD_BYTES)


@cache
def _faster_mode() -> Mode:
    """OpenSSL's code for either may be twice as fast as the other's, by the processor."""

    def seconds(mode: Mode) -> float:
        stream = Cipher(algorithms.AES(bytes(32)), mode).encryptor()
        encrypt = partial(stream.update_into, _ZEROS, bytearray(len(_ZEROS) + 16))
        return min(timeit.repeat(encrypt, number=1))

    return min(_MODES, key=seconds)


def _blocks(seeds: list[bytes], size: int) -> Iterator[tuple[slice, int, Array]]:
    """(where, which seed, that stretch of its mask), in one reused buffer."""
    streams = [Cipher(algorithms.AES(seed), _faster_mode()).encryptor() for seed in seeds]
    starts = _block_starts(size)
    buffer = bytearray(_WORD_BYTES * min(size, starts.step) + 16)
    for start in starts:
        count = min(starts.step, size - start)
        zeros, mask = _ZEROS[: _WORD_BYTES * count], np.frombuffer(buffer, "<u8", count)
        for index, stream in enumerate(streams):
            stream.update_into(zeros, buffer)
            yield slice(start, start + count), index, mask
