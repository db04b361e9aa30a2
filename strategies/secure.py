"""Secure aggregation around any Flower strategy that needs only the clients' weighted mean."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Error, Message, MetricRecord
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.messages.records import HeldArray, metrics_of, views
from fedinspect.messages.updates import model_key
from fedinspect.secagg.graph import COLLUDING
from fedinspect.secagg.participant import PLAIN_PROJECTIONS
from fedinspect.secagg.unmasking import Projection, RoundFailedError

from .flower_privacy import accounted
from .privacy import CentralPrivacy
from .replies import without_partial_metrics
from .secure_sum import SecureSum
from .sum_only import check_sum_only, hand_on, weighted_by
from .wrapper import Aggregate, Wrapper, layers

TIMEOUT = 3600.0
_log = logging.getLogger("flwr")


class SecureAggregation(Wrapper):
    """A strategy that gives another the clients' weighted mean, and sees no single update.

    Clients need `fedinspect.clients.secure_mod`. A node that is silent, outdated or without the
    mod is left out of the round, and named in `sum.rejected`.

    Args:
        strategy: gets each client's reply with its own metrics, and the mean as its arrays.
        sum_only: vouches that a strategy of your own needs no more than that.
        quorum: the share of a round's clients that must stay; by default, a majority. It is
            never under three where three are asked.
        colluding: the share of them that may side with the server.
        rows: each node's number of examples, fixed at enrolment. Other claims are rejected.
        keep_uploads: keeps the masked uploads until `project` or `close` is called.
        timeout: the seconds to wait for each step's replies.

    Raises:
        InputError: if the strategy needs each update, or sends clients different models.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> strategy = SecureAggregation(FedAvg(), quorum=0.75)
    """

    def __init__(
        self,
        strategy: Strategy,
        *,
        sum_only: bool = False,
        quorum: float | None = None,
        colluding: float = COLLUDING,
        rows: Mapping[int, int] | None = None,
        keep_uploads: bool = False,
        timeout: float | None = TIMEOUT,
    ) -> None:
        super().__init__(accounted(strategy, sum_only))
        check_sum_only(self.strategy, sum_only)
        self._quorum, self._rows, self.timeout = quorum, rows, timeout
        self.keep_uploads, self.colluding = keep_uploads, colluding
        self.factors: Mapping[int, float] = {}
        """What multiplies each node's weight. A node with 0 is not asked."""
        self.stays_open = keep_uploads
        """Whether a round goes on after its mean is known, until `close` or the next one."""
        self.sum: SecureSum = None  # type: ignore[assignment]
        self.failure: str | None = None
        """Why the last round made no model, if it didn't."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self.close()
        self.sum = SecureSum(
            grid,
            server_round,
            weighted_by=weighted_by(self.strategy),
            directions=PLAIN_PROJECTIONS * self.keep_uploads,
            timeout=self.timeout,
            colluding=self.colluding,
        )
        given = arrays.copy()  # some strategies empty the record
        chosen = super().configure_train(server_round, arrays, config, grid)
        messages = [one for one in chosen if self.factors.get(one.metadata.dst_node_id, 1)]
        if not messages:
            return []
        key = model_key(messages[0].content, given)
        self._start = messages[0].content.array_records[key].copy()
        sent = [[a.data for a in m.content.array_records.get(key, {}).values()] for m in messages]
        if any(model != sent[0] for model in sent):
            raise InputError(
                "Secure aggregation needs every client to start from the same model, and this "
                "strategy sends them different ones. Set federation.secure = false."
            )
        for private in (one for one in layers(self) if isinstance(one, CentralPrivacy)):
            self.sum.clip(private.clipping_norm, private.frozen, private.adaptive is not None)
        self._asked = {one.metadata.dst_node_id: one for one in messages}
        return self.sum.opening(messages, key)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        self.failure, invited = None, len(self.sum.invited)
        if not invited:
            return None, None
        quorum = invited // 2 + 1 if self._quorum is None else math.ceil(self._quorum * invited)
        # Of two, each would learn the other's update.
        quorum = max(quorum, 3 if invited > 2 else 2)
        try:
            mean = self.sum.mean(replies, quorum, self._rows, self.factors)
        except RoundFailedError as error:
            self.failure = str(error)
            _log.warning(
                "Round %s keeps the old model: %s. %s", server_round, error, self.sum.rejected
            )
            self.close()
            return None, None
        if not self.stays_open:
            self.close()
        self.mean_update = mean[: next(iter(self.sum.layouts.values())).size]
        key, answered = weighted_by(self.strategy), list(self.sum.replies.values())
        for node, reply in self.sum.replies.items():
            metrics_of(reply)[key] = self.sum.weights[node]
        partial = without_partial_metrics(answered, key)
        failed = [
            Message(Error(ErrorCode.UNKNOWN, self.sum.rejected.get(node, "left")), reply_to=asked)
            for node, asked in self._asked.items()
            if node not in self.sum.replies
        ]
        records = self._records(mean)
        arrays, metrics = hand_on(self.strategy, server_round, answered, records, failed)
        return arrays, MetricRecord({**partial, **(metrics or {})}) if partial else metrics

    def project(self, directions: Array) -> Projection:
        """`<g, U_i>` by node, for each row `g`: flat like the model's arrays laid end to end."""
        return self.sum.project(directions)

    def close(self) -> None:
        """End a round that `keep_uploads` left open and `project` didn't end."""
        if self.sum is not None:
            self.sum.close()

    def _records(self, mean: Array) -> dict[str, ArrayRecord]:
        """The mean as the records that the clients replied with, of which the model is first."""
        records: dict[str, ArrayRecord] = {}
        at = 0
        for key, layout in self.sum.layouts.items():
            starts: list[Any] = [0] * len(layout.names) if records else views(self._start)
            records[key] = record = ArrayRecord()
            changes = layout.split(mean[at : at + layout.size])
            for name, dtype, old, change in zip(
                layout.names, layout.dtypes, starts, changes, strict=True
            ):
                # As in Flower, the mean of whole numbers is a float.
                new = np.empty(change.shape, dtype if dtype.kind == "f" else float)
                record[name] = HeldArray(np.add(old, change, out=new))
            at += layout.size
        return records
