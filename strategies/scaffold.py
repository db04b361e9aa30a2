"""SCAFFOLD (Karimireddy et al., 2020, with option II): control variates against client drift."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedinspect.arrays import Array
from fedinspect.messages.local_steps import CORRECTION, train_counting_steps, trains
from fedinspect.messages.records import to_flat
from fedinspect.messages.updates import model_of, update_of

from .replies import weight_of
from .wrapper import Aggregate

CONTROL = "control"


def scaffold_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """The client's half. Its control variate `c_i` is kept in its state."""
    if not trains(message):
        return call_next(message, context)
    shared = to_flat(message.content.array_records.pop(CONTROL))
    own = to_flat(context.state.array_records[CONTROL]) if CONTROL in context.state else 0 * shared
    start = model_of(message.content).copy()
    message.content[CORRECTION] = ArrayRecord([shared - own])
    reply, steps, rate = train_counting_steps(message, context, call_next)
    change = -shared - update_of(start, model_of(reply.content)) / (steps * rate)
    context.state[CONTROL] = ArrayRecord([own + change])
    reply.content[CONTROL] = ArrayRecord([change])
    return reply


class Scaffold(FedAvg):
    """SCAFFOLD, with clients weighted by their rows. It needs only the sum.

    Args:
        **options: FedAvg's.

    Raises:
        ValueError: on a client that doesn't train by SGD.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> strategy = Scaffold()
        >>> client = ClientApp(mods=strategy.client_mods)  # the simulator adds them itself
    """

    sum_only = True
    client_mods = (scaffold_mod,)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.rows: dict[int, float] = {}
        self.total: Array = np.zeros(1)
        """The sum of all clients' control variates, each times its rows."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        # A client that has yet to be drawn has a variate of zero, and is taken to be of usual size.
        clients = len(list(grid.get_node_ids())) if self.fraction_train < 1 else len(self.rows)
        rows = clients * np.mean(list(self.rows.values())) if self.rows else 1
        control = np.zeros_like(to_flat(arrays))
        control += self.total / rows
        messages = list(super().configure_train(server_round, arrays, config, grid))
        shared = ArrayRecord([control])
        for message in messages:
            message.content[CONTROL] = shared
        return messages

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = list(replies)
        for reply in filter(Message.has_content, replies):
            rows = self.rows[reply.metadata.src_node_id] = weight_of(reply, self.weighted_by_key)
            self.total = self.total + rows * to_flat(reply.content.array_records.pop(CONTROL))
        return super().aggregate_train(server_round, replies)
