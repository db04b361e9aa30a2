"""The process-wide settings that a run borrows and then gives back."""

import gc
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from threadpoolctl import threadpool_limits


@contextmanager
def quiet_and_steady() -> Iterator[None]:
    # This imports Flower, which then sets its logger's level.
    from fedinspect.federation.records import free_spare_buffers

    logger = logging.getLogger("flwr")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    # Otherwise each collection walks all of TensorFlow, and Flower asks for many.
    gc.freeze()
    try:
        # Our own workers use the cores, and BLAS rounds differently with more threads.
        with threadpool_limits(1, "blas"):
            yield
    finally:
        free_spare_buffers()
        gc.unfreeze()
        logger.setLevel(level)
