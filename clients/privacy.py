"""Local differential privacy: a node clips its update and adds noise, within its own budget."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MessageType, MetricRecord, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedinspect.arrays import Layout
from fedinspect.messages.local_steps import trains
from fedinspect.messages.names import EXAMPLES, METRICS, QUERY, SECURE, SPENT
from fedinspect.messages.records import metrics_of, to_flat, to_record
from fedinspect.messages.updates import difference, in_order, model_key, model_of
from fedinspect.privacy import clipping
from fedinspect.privacy.accounting import DELTA, Budget, cost_of

from .refusal import refusal

_RARELY = 0.1


class PrivacyMod:
    """A mod that makes a node's updates differentially private, even against the server.

    Put it after `secure_mod` and `ScoreMod`. The guarantee is for any change to the node's rows
    that keeps their number. Its metrics are withheld, and it refuses to evaluate on its rows.

    Args:
        clipping_norm: the greatest length of an update before noise.
        total_epsilon: for the whole run, which has at most so many `rounds`.
        epsilon: for each round, in place of those two.
        delta: for either.
        fraction: the node's chance of being drawn for a round.
        frozen: the arrays that it doesn't train, which get no noise.
        public: the metrics that it gives nevertheless.

    Returns:
        When called by Flower, its app's reply with the noised model, or a refusal.

    Raises:
        ValueError: unless it gets exactly one kind of budget.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[secure_mod, PrivacyMod(1.0, total_epsilon=8.0, rounds=20)])
    """

    def __init__(
        self,
        clipping_norm: float,
        *,
        total_epsilon: float | None = None,
        rounds: int | None = None,
        epsilon: float | None = None,
        delta: float = DELTA,
        fraction: float = 1.0,
        frozen: Sequence[str] = (),
        public: Sequence[str] = (EXAMPLES,),
    ) -> None:
        if (total_epsilon is None) == (epsilon is None) or (epsilon is None) == (rounds is None):
            raise ValueError("give total_epsilon and rounds, or epsilon for each round")
        if not clipping_norm > 0:
            raise ValueError(f"clipping_norm must be above 0, not {clipping_norm}")
        self._norm, self._delta, self._fraction = clipping_norm, delta, fraction
        self._frozen, self._public = frozenset(frozen), public
        self._cost, self._rounds = cost_of(total_epsilon or epsilon or 0, delta), rounds

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        account: Any = context.state.setdefault(SPENT, ConfigRecord({"cost": 0.0, "times": 0}))
        if message.metadata.message_type.partition(".")[0] == MessageType.EVALUATE:
            return refusal(message, "an evaluation on its rows would bypass its privacy noise")
        if not trains(message):
            return call_next(message, context)
        if SECURE in message.content or QUERY in message.content:
            return refusal(message, "its PrivacyMod must come after secure_mod and ScoreMod")
        cost = self._cost
        if self._rounds is not None:
            number = int(message.metadata.group_id or account["times"] + 1)
            budget = Budget(self._cost, self._rounds)
            cost = budget.allowance(account["cost"], number, self._fraction, _RARELY)
        if not cost:
            return refusal(message, f"its privacy budget, for {self._rounds} rounds, is spent")
        reply = self._noised(message, context, call_next, cost)
        if reply.has_content():
            account.update({"cost": account["cost"] + cost, "times": account["times"] + 1})
            given = metrics_of(reply)
            metrics = MetricRecord({key: given[key] for key in self._public if key in given})
            said = ConfigRecord({"cost": account["cost"], "delta": self._delta})
            content: Any = {**reply.content.array_records, METRICS: metrics, SPENT: said}
            reply.content = RecordDict(content)
        return reply

    def _noised(
        self, message: Message, context: Context, call_next: ClientAppCallable, cost: float
    ) -> Message:
        start = model_of(message.content).copy()
        reply = call_next(message, context)
        if reply.has_error():
            return reply
        key = model_key(reply.content, start)
        for other in reply.content.array_records.keys() - {key}:
            return refusal(message, f"its {other!r} record would bypass its privacy noise")
        trained = in_order(start, reply.content.array_records[key])
        layout, update = Layout.of(trained), difference(start, trained)
        clipping.check_frozen(update, layout, self._frozen)
        clipping.clip(update, layout, self._frozen, self._norm)
        # Two updates of the clipped length can differ by twice that length.
        deviation = 2 * self._norm / cost**0.5
        random = self._generator(message, context, f"{deviation:.6g}")
        noised = update + clipping.noise(layout, self._frozen, deviation, random)
        reply.content[key] = to_record(layout.named(to_flat(start) + noised))
        return reply

    def _generator(self, message: Message, context: Context, scale: str) -> np.random.Generator:
        return np.random.default_rng()
