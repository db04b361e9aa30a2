"""Where work runs: on this process's threads, or on Ray. A pool knows no algorithm."""

from collections.abc import Iterator
from contextlib import contextmanager

from fedinspect.workers.pool import LocalPool, Pool

__all__ = ["LocalPool", "Pool", "open_pool"]


@contextmanager
def open_pool(
    backend: str, workers: int | None, address: str | None = None, keras: bool = True
) -> Iterator[Pool]:
    """With `keras`, Ray's workers import it while this process does."""
    if backend == "local":
        yield LocalPool(workers)
        return
    from fedinspect.workers.ray_pool import RayPool
    from fedinspect.workers.ray_session import ray_session

    with ray_session(address, workers):
        yield RayPool(workers, ["fedinspect.models.keras.runtime"] * keras)
