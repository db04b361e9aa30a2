"""The client's half of the scores, as a Flower mod."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedinspect.arrays import Array
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.peer import own_gradient
from fedinspect.contribution.round import report_model
from fedinspect.messages.local_steps import trains
from fedinspect.messages.names import (
    AFTER,
    ANSWER,
    ARRAYS,
    BEFORE,
    CONSENT,
    EXAMPLES,
    GRADIENT,
    METRICS,
    QUERY,
    SECURE,
    SPENT,
    TRANSIENT,
    TRUE_REPORT,
    UPDATE,
    VERSION,
    Question,
    check_version,
)
from fedinspect.messages.records import metrics_of, to_flat, to_record
from fedinspect.messages.updates import BadUpdateError, model_key, model_of, update_of

from . import allowance, vault
from .local_data import hosted
from .refusal import refusal
from .secure import SecureMod, secrets_of

_TRAINED = f"{TRANSIENT}metrics"
Source = Objective | Callable[[Context], Objective] | None


class ScoreMod:
    """A mod that lets a node answer `Scored`, within limits that the node sets itself.

    It may stand before or after `secure_mod`. With no arguments it gives the node's name (the
    `name` or `partition-id` of its node config) and allows `worth`.

    Args:
        shared: an objective on the server's validation rows, or a function from the context to
            one. `i1i`, `l1o` and `fp` need it under secure aggregation.
        own: the same on the node's own rows, for `eee`, `ee` and `peer`.
        most_numbers: how many numbers about its rows the server may learn in the whole run:
            metrics, reports and projections. Beyond that it gives its app's metrics alone.
        by_class: allows projections on the gradient of one class, which `worth` needs. They show
            which classes the node holds.
        largest_in_state: as for `SecureMod`.

    Returns:
        When called by Flower, its app's reply or the answer to a question. What it can't answer
        is named in the answer, and never raised.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> from fedinspect.clients import secure_mod
        >>> app = ClientApp(mods=[secure_mod, ScoreMod(most_numbers=200)])
    """

    def __init__(
        self,
        shared: Source = None,
        own: Source = None,
        *,
        most_numbers: float = allowance.MOST_NUMBERS,
        by_class: bool = True,
        largest_in_state: float = vault.LARGEST_IN_STATE,
    ) -> None:
        self._sources = {"shared": shared, "own": own}
        self._consent = {"most-numbers": most_numbers, "by-class": by_class}
        self._largest_in_state = largest_in_state
        self.keeps_update = shared is not None or own is not None

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if not trains(message):
            return call_next(message, context)
        if QUERY not in message.content:
            reply, config = self._train(message, context, call_next), context.node_config
            if reply.has_content():
                name = str(config.get("name", config.get("partition-id", "")))
                reply.content[ANSWER] = ConfigRecord({"version": VERSION, "name": name})
                if self._sources["own"] is not None:
                    context.state[_TRAINED] = metrics_of(reply).copy()
            return reply
        query: Any = message.content[QUERY]
        if mismatch := check_version(query, "the server"):
            return refusal(message, mismatch)
        answer = ConfigRecord({"version": VERSION})
        if query["question"] != Question.GRADIENT:
            reply = Message(self._report(query, message, context, answer), reply_to=message)
        elif SECURE in message.content:  # no SecureMod has come first
            mod = SecureMod(largest_in_state=self._largest_in_state)
            reply = mod.take_part(message, context, self.gradient, GRADIENT)
        elif secrets_of(GRADIENT) in context.state and not context.state[secrets_of(GRADIENT)]:
            reply = self.gradient(message, context)
        else:
            reply = refusal(message, "it was asked for its gradient in the clear")
        if reply.has_content():
            reply.content[ANSWER] = answer
        return reply

    def gradient(self, message: Message, context: Context) -> Message:
        """This node's mean gradient along the round's step, for its fold's secure sum."""
        objective = self._objective("own", context)
        slope = own_gradient(objective, *_ends(message))
        rows = MetricRecord({EXAMPLES: context.state[_TRAINED].get(EXAMPLES, 1)})  # type: ignore[dict-item]
        return Message(RecordDict({ARRAYS: to_record([slope]), METRICS: rows}), reply_to=message)

    def _train(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        state = context.state
        # A simulated node has a ScoreMod of its own, which needs the update.
        keep = self.keeps_update or (hosted.get() and state[CONSENT]["keep"])
        state[CONSENT] = ConfigRecord({"keep": keep, **self._consent})  # type: ignore[dict-item]
        if SECURE in message.content or secrets_of(UPDATE) in state or not self.keeps_update:
            return call_next(message, context)
        start = model_of(message.content).copy()
        reply = call_next(message, context)
        vault.drop(state, UPDATE)
        with suppress(BadUpdateError):  # the server names such a reply
            if reply.has_content():
                trained = reply.content.array_records[model_key(reply.content, start)]
                vault.keep(state, UPDATE, update_of(start, trained), self._largest_in_state)
        return reply

    def _report(
        self, query: Any, message: Message, context: Context, answer: ConfigRecord
    ) -> RecordDict:
        """Evaluations of models that only this node can build. One that fails spoils no other."""
        report, (before, after) = MetricRecord(), _ends(message)
        for rows in self._sources:
            if not (wanted := [name for name in query["wanted"] if name.startswith(rows)]):
                continue
            try:
                if len(report) + len(wanted) > allowance.left(context.state):
                    raise PermissionError("it has given all the numbers that its ScoreMod allows")
                objective = self._objective(rows, context)
                update = vault.read(context.state, UPDATE)[: len(before)]
                start, end, change = map(objective.part.take, (before, after, update))
                given = start, end, change, query["share"], query["renormalise"]
                models = [report_model(name.partition(".")[2], *given) for name in wanted]
                values = objective.part_values(np.stack(models)).tolist()
                report.update(
                    {n: v for n, v in zip(wanted, values, strict=True) if math.isfinite(v)}
                )
            except Exception as error:  # whatever a user's objective raises
                answer["failure"] = f"on its {rows} rows, {type(error).__name__}: {error}"
        allowance.give(context.state, len(report))
        context.state[TRUE_REPORT] = report.copy()
        return RecordDict({METRICS: report})

    def _objective(self, rows: str, context: Context) -> Objective:
        source = self._sources[rows]
        if source is None:
            raise LookupError(f"its ScoreMod has no `{rows}` objective")
        if rows == "own" and SPENT in context.state:
            raise PermissionError("anything of its own rows would bypass its privacy noise")
        return source if isinstance(source, Objective) else source(context)


def _ends(message: Message) -> tuple[Array, Array]:
    records = message.content.array_records
    return to_flat(records[BEFORE]), to_flat(records[AFTER])
