"""How a user's own ClientApp gets at the rows that the simulator dealt it."""

from collections.abc import Callable
from contextvars import ContextVar

from flwr.app import Context

from fedinspect.arrays import Array, Rows

partitions: ContextVar[Callable[[int], Rows]] = ContextVar("partitions")


def client_of(context: Context) -> int:
    return int(context.node_config["partition-id"])


def local_rows(context: Context) -> tuple[Array, Array]:
    """This client's model inputs and class numbers, inside a simulated run."""
    rows = partitions.get()(client_of(context))
    return rows.x.copy(), rows.y.copy()
