"""The cores that this process may use, and how it gets its memory."""

import os
from functools import cache

_LARGEST_REUSED = 31 * 2**20


def cores() -> int:
    return os.process_cpu_count() or 1


@cache
def reuse_freed_memory() -> None:
    """Spare each training step the page faults of fresh memory.

    glibc keeps freed blocks up to the size of the largest that it has seen freed, below 32 MiB.
    """
    bytes(_LARGEST_REUSED)
