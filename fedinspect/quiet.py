"""The process-wide settings that a run borrows and then gives back."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from fedinspect.machine import reuse_freed_memory


@contextmanager
def quiet_and_steady(one_thread: bool = True) -> Iterator[None]:
    """The process as a simulation needs it. Without `one_thread`, libraries keep their threads."""
    # This imports Flower, which then sets its logger's level.
    from fedinspect.messages.flower_internals import acting_as_server

    with ExitStack() as undo:
        undo.enter_context(acting_as_server())
        for name, level in (("flwr", logging.CRITICAL), ("tensorflow", logging.ERROR)):
            logger = logging.getLogger(name)
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(level)
        if not gc.get_freeze_count():
            # Otherwise each collection walks all of TensorFlow, and Flower asks for many.
            gc.freeze()
            undo.callback(gc.unfreeze)
            undo.callback(gc.collect)  # or the next run would freeze this one's garbage
        if one_thread:  # our workers use the cores, and more threads round differently
            undo.enter_context(threadpool_limits(1, "blas"))
            if (torch := sys.modules.get("torch")) is not None:
                undo.callback(torch.set_num_threads, torch.get_num_threads())
                torch.set_num_threads(1)
        reuse_freed_memory()
        yield
