"""The pool interface, and the pool of threads. TensorFlow and NumPy release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
_MOST_DEFAULT_THREADS = 16


class Pool(Protocol):
    size: int

    def share(self, value: Any) -> Any:
        """A handle on a value that many tasks need, so that it travels once."""

    def map(
        self, function: Callable[..., T], items: Iterable[Any], *shared: Any, threads: bool = True
    ) -> Iterator[T]:
        """`function(*shared values, item)` for each item, in order.

        `threads=False` is for work that must not share a process with other work.
        """


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class LocalPool:
    def __init__(self, workers: int | None = None) -> None:
        self.size = workers or min(cores(), _MOST_DEFAULT_THREADS)

    def share(self, value: Any) -> Any:
        return value

    def map(
        self, function: Callable[..., T], items: Iterable[Any], *shared: Any, threads: bool = True
    ) -> Iterator[T]:
        if self.size == 1 or not threads:
            yield from (function(*shared, item) for item in items)
            return
        executor = ThreadPoolExecutor(self.size)
        pending: deque[Future[T]] = deque()
        try:
            for item in items:
                pending.append(executor.submit(function, *shared, item))
                # Submitting only a little ahead keeps unread results from piling up.
                if len(pending) > 2 * self.size:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
