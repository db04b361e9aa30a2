"""The pool interface, and the pool of threads. TensorFlow and NumPy release the GIL."""

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Protocol

from threadpoolctl import threadpool_limits

from fedinspect.machine import cores

_MOST_DEFAULT_THREADS = 16


class Pool(Protocol):
    size: int

    def share(self, value: Any) -> Any:
        """A handle on a value that many tasks need, so that it travels once."""

    def map[T](
        self, function: Callable[..., T], items: Iterable[Any], *shared: Any, threads: bool = True
    ) -> Iterator[T]:
        """`function(*shared values, item)` for each item, in order.

        `threads=False` is for work that must not share a process with other work.
        """


def side_thread() -> ThreadPoolExecutor:
    """For work beside the pool's. It keeps to one core, as OpenMP's idle threads would spin."""
    return ThreadPoolExecutor(1, initializer=threadpool_limits, initargs=(1, "openmp"))


class LocalPool:
    def __init__(self, workers: int | None = None) -> None:
        self.size = workers or min(cores(), _MOST_DEFAULT_THREADS)
        self._most = workers or 2 * self.size - 1
        # A new thread would copy the model, and plan its convolutions, all over again. So the
        # executor of the usual size is kept, and the last of any other.
        self._idle: dict[int, ThreadPoolExecutor] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": {}}

    def share(self, value: Any) -> Any:
        return value

    def map[T](
        self, function: Callable[..., T], items: Iterable[Any], *shared: Any, threads: bool = True
    ) -> Iterator[T]:
        if self.size == 1 or not threads:
            yield from (function(*shared, item) for item in items)
            return
        count = self._threads(operator.length_hint(items))
        executor = self._idle.pop(count, None) or ThreadPoolExecutor(count)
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
            if pending:
                executor.shutdown(wait=False, cancel_futures=True)
            else:
                if count != self.size:
                    self._idle = {n: one for n, one in self._idle.items() if n == self.size}
                self._idle[count] = executor

    def _threads(self, tasks: int) -> int:
        """A few more than the cores, where the last tasks would otherwise leave cores idle."""
        counts = range(self.size, self._most + 1)
        return next((count for count in counts if not 0 < tasks % count < self.size), self.size)
