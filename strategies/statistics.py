"""Keeps a server's optimiser or noise from breaking state that has no gradient."""

from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import Message
from flwr.serverapp.strategy import Strategy

from fedinspect.messages.records import view, wrap
from fedinspect.messages.updates import model_of

from .wrapper import Aggregate, Wrapper


class SoundStatistics(Wrapper):
    """A wrapper that holds `bounded` arrays within what clients sent, and `variances` from zero.

    FedAdam, say, takes BatchNorm's variance for a weight and can step it below zero.
    """

    sum_only = True

    def __init__(
        self, strategy: Strategy, bounded: Sequence[str], variances: Sequence[str]
    ) -> None:
        super().__init__(strategy)
        self._bounded, self._variances = list(bounded), list(variances)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies = list(replies)
        sent = [model_of(reply.content) for reply in replies if reply.has_content()]
        values = {key: [view(record[key]) for record in sent] for key in self._bounded}
        arrays, metrics = super().aggregate_train(server_round, replies)
        if arrays is not None and sent:
            for key, seen in values.items():
                arrays[key] = wrap(np.clip(view(arrays[key]), np.min(seen, 0), np.max(seen, 0)))
            for key in self._variances:
                arrays[key] = wrap(np.maximum(view(arrays[key]), 0))
        return arrays, metrics
