"""The cores and kernels that this process may use, and how it gets its memory."""

import os
import platform
from functools import cache

_LARGEST_REUSED = 31 * 2**20
FASTEST_KERNELS = (
    {"TF_ENABLE_ONEDNN_OPTS": "1"} if platform.machine() in ("x86_64", "AMD64") else {}
)
"""The environment for TensorFlow's import. It would leave oneDNN off without AVX-512."""


def cores() -> int:
    return os.process_cpu_count() or 1


@cache
def reuse_freed_memory() -> None:
    """Spare each training step the page faults of fresh memory.

    glibc keeps freed blocks up to the size of the largest that it has seen freed, below 32 MiB.
    """
    bytes(_LARGEST_REUSED)
