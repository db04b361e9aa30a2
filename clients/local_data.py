"""How a user's own ClientApp gets at the rows that the simulator dealt it."""

from collections.abc import Callable
from contextvars import ContextVar

from flwr.app import Context

from fedinspect.arrays import Array, Rows

partitions: ContextVar[Callable[[int], Rows]] = ContextVar("partitions")
hosted = ContextVar("hosted", default=False)
"""True inside a user's app on a simulated node, which masks its updates already."""


def client_of(context: Context) -> int:
    return int(context.node_config["partition-id"])


def local_rows(context: Context) -> tuple[Array, Array]:
    """The rows that a simulated run dealt to this client.

    Args:
        context: the one that Flower gives the client.

    Returns:
        Copies of its model inputs and of its labels, with classes as their numbers.

    Raises:
        LookupError: outside a run that was given data.

    Example:
        >>> def train(message, context):
        ...     x, y = local_rows(context)
    """
    rows = partitions.get()(client_of(context))
    return rows.x.copy(), rows.y.copy()
