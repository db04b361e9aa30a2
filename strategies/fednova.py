"""FedNova (Wang et al., 2020): a client that takes more steps doesn't count for more.

Its step is `(sum p a) (sum p / a)` times the mean of the updates weighted by `p / a`, where `p` is
a client's share of the rows and `a` its number of steps. So one weighted sum is enough.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp import Grid
from flwr.serverapp.strategy import FedAvg

from fedinspect.messages.local_steps import train_counting_steps, trains
from fedinspect.messages.names import EXAMPLES
from fedinspect.messages.records import metrics_of, named, to_record

from .replies import weight_of
from .wrapper import Aggregate

WEIGHT = "examples-a-step"


def fednova_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """The client's half: it says what its update should weigh."""
    if not trains(message):
        reply, steps = call_next(message, context), 1.0
    else:
        reply, steps, _ = train_counting_steps(message, context, call_next)
    metrics_of(reply)[WEIGHT] = metrics_of(reply)[EXAMPLES] / steps
    return reply


class FedNova(FedAvg):
    """FedNova, for clients that train by SGD, with momentum or without. It needs only the sum.

    Args:
        **options: FedAvg's.

    Raises:
        ValueError: on a client that doesn't train by SGD.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> strategy = FedNova()
        >>> client = ClientApp(mods=strategy.client_mods)  # the simulator adds them itself
    """

    sum_only = True
    client_mods = (fednova_mod,)

    def __init__(self, **options: Any) -> None:
        super().__init__(weighted_by_key=WEIGHT, **options)

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.start_arrays = arrays.copy()
        return super().configure_train(server_round, arrays, config, grid)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = list(replies)
        counts = [
            [weight_of(r, EXAMPLES), weight_of(r, WEIGHT)] for r in replies if r.has_content()
        ]
        mean, metrics = super().aggregate_train(server_round, replies)
        if mean is None:
            return None, metrics
        rows, weights = np.transpose(counts)
        factor = float((rows**2 / weights).sum() * weights.sum() / rows.sum() ** 2)
        start = named(self.start_arrays)
        new = {key: start[key] + factor * (one - start[key]) for key, one in named(mean).items()}
        return to_record(new), metrics
