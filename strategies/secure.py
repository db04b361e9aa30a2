"""Secure aggregation around any Flower strategy that needs only the clients' weighted mean."""

import logging
import math
from collections.abc import Iterable, Mapping

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedinspect.arrays import Array, Layout
from fedinspect.federation.protocol import ARRAYS, EXAMPLES
from fedinspect.federation.records import only, views, wrap
from fedinspect.secagg.unmasking import Projection, RoundFailedError

from .secure_sum import SecureSum
from .sum_only import CLIENT_SIDE_CLIPPING, check_sum_only, layers
from .wrapper import Aggregate, Wrapper

_log = logging.getLogger("flwr")


class SecureAggregation(Wrapper):
    """Clients need `fedinspect.clients.secure_mod`.

    Args:
        strategy: is handed the clients' mean as if one client had sent it.
        sum_only: vouches that a strategy of your own needs no more than that.
        quorum: the share of a round's clients that must stay; by default, a majority.
        rows: each node's number of examples, fixed at enrolment. Other claims are rejected.
        keep_uploads: keeps the masked uploads until `project` is called.
        timeout: the seconds to wait for each step's replies.
    """

    def __init__(
        self,
        strategy: Strategy,
        *,
        sum_only: bool = False,
        quorum: float | None = None,
        rows: Mapping[int, int] | None = None,
        keep_uploads: bool = False,
        timeout: float | None = 3600,
    ) -> None:
        check_sum_only(strategy, sum_only)
        super().__init__(strategy)
        self._quorum, self._rows = quorum, rows
        self.keep_uploads, self._timeout = keep_uploads, timeout
        self._weighted_by = getattr(layers(strategy)[-1], "weighted_by_key", EXAMPLES)
        self.failure: str | None = None
        """Why the last round made no model, if it didn't."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._start = arrays.copy()
        self.sum = SecureSum(
            grid,
            server_round,
            weighted_by=self._weighted_by,
            keep_uploads=self.keep_uploads,
            timeout=self._timeout,
        )
        messages = list(super().configure_train(server_round, arrays, config, grid))
        sent = [[a.data for a in only(m.content, ArrayRecord)[1].values()] for m in messages]
        if any(model != sent[0] for model in sent):
            raise ValueError("Secure aggregation needs every client to start from the same model.")
        if messages:
            self._start = only(messages[0].content, ArrayRecord)[1].copy()
        return self.sum.opening(messages)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        start = views(self._start)
        layout, invited = Layout.of(start), self.sum.invited
        quorum = invited // 2 + 1 if self._quorum is None else math.ceil(self._quorum * invited)
        try:
            mean = self.sum.mean(replies, layout.size, max(2, quorum), self._rows)
        except RoundFailedError as error:
            self.failure = str(error)
            _log.warning(
                "Round %s keeps the old model: %s. %s", server_round, error, self.sum.rejected
            )
            return None, None
        self.failure = None
        self.mean_update = mean
        arrays = ArrayRecord()
        for key, old, change in zip(self._start, start, layout.split(mean), strict=True):
            new = np.empty_like(old if old.dtype.kind == "f" else change, order="C")
            arrays[key] = wrap(np.add(old, change, out=new))
        return super().aggregate_train(server_round, self._as_replies(arrays))

    def project(self, directions: Array) -> Projection:
        """`<g, U_i>` by node, for each row `g`: flat like the model's arrays laid end to end."""
        return self.sum.project(directions)

    def _as_replies(self, arrays: ArrayRecord) -> list[Message]:
        replies = list(self.sum.replies.values())
        # Clipping strategies count replies, so they get the mean from every client.
        if not any(isinstance(layer, CLIENT_SIDE_CLIPPING) for layer in layers(self.strategy)):
            contents = [reply.content for reply in replies]
            key = only(contents[0], MetricRecord)[0]
            total = sum(content[key][self._weighted_by] for content in contents)  # type: ignore[misc]
            metrics = aggregate_metricrecords(contents, self._weighted_by)
            metrics[self._weighted_by] = total
            replies = replies[:1]
            replies[0].content = RecordDict({**contents[0], key: metrics})
        for reply in replies:
            reply.content[ARRAYS] = arrays.copy()
        return replies
