"""A pool on Ray's long-lived worker processes. Ray replaces a dead one and redoes its task."""

import gc
import importlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import ray

from fedinspect import plugins
from fedinspect.errors import InputError
from fedinspect.machine import reuse_freed_memory

_RETRIES = 5
_VALUES_KEPT = 6
_WORKERS_PER_GPU = 4

_kept: OrderedDict[str, Any] = OrderedDict()


class RayPool:
    """A `Pool` whose workers begin by importing `modules`."""

    def __init__(self, workers: int | None = None, modules: Sequence[str] = ()) -> None:
        resources = ray.cluster_resources()
        cpus, gpus = int(resources.get("CPU", 1)), int(resources.get("GPU", 0))
        self.size = max(1, workers or (min(cpus, gpus * _WORKERS_PER_GPU) if gpus else cpus))
        self._task: Any = ray.remote(
            num_cpus=1,
            num_gpus=1 / -(-self.size // gpus) if gpus else 0,
            max_retries=_RETRIES,
            max_calls=0,  # by default Ray ends a GPU worker after each task
        )(_run)
        self._warming = [self._task.remote(_import, [], list(modules)) for _ in range(self.size)]

    def share(self, value: Any) -> Any:
        _send_user_code_by_value()
        return ray.put(value)

    def map[T](
        self, function: Callable[..., T], items: Iterable[Any], *shared: Any, threads: bool = True
    ) -> Iterator[T]:
        _send_user_code_by_value()
        ordered: list[Any] = []
        running: list[Any] = []
        try:
            for item in items:
                if len(running) >= self.size:
                    _, running = ray.wait(running, fetch_local=False)
                running.append(self._task.remote(function, list(shared), item))
                ordered.append(running[-1])
                while ordered[0] not in running:
                    yield ray.get(ordered.pop(0))
            while ordered:
                yield ray.get(ordered.pop(0))
        except ray.exceptions.RayTaskError as error:
            raise error.cause if isinstance(error.cause, InputError) else error from None


def _run[T](function: Callable[..., T], references: list[Any], item: Any) -> T:
    """On a worker, which keeps the values it used last: its data, and its model with them."""
    reuse_freed_memory()
    for reference in references:
        if reference.hex() not in _kept:
            _kept[reference.hex()] = ray.get(reference)
        _kept.move_to_end(reference.hex())
    values = [_kept[reference.hex()] for reference in references]
    while len(_kept) > _VALUES_KEPT:
        _kept.popitem(last=False)
    return function(*values, item)


def _import(modules: list[str]) -> None:
    for name in modules:
        importlib.import_module(name)
    gc.freeze()  # or each full collection would walk all of TensorFlow


def _send_user_code_by_value() -> None:
    """A module that isn't installed exists on this machine's disk only, as do those beside it."""
    for module in plugins.local_modules(plugins.user_modules):
        if module.__name__ != "__main__":
            ray.cloudpickle.register_pickle_by_value(module)
