"""Mods that make chosen clients drop out, cheat or fail."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from flwr.app import Context, Error, Message
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fedinspect.arrays import Array
from fedinspect.config import Misbehaviour
from fedinspect.messages.checksum import CHECKSUM, checksum
from fedinspect.messages.local_steps import trains
from fedinspect.messages.names import ARRAYS, DROPPED_OUT, METRICS, QUERY, SECURE, Question, Stage
from fedinspect.messages.records import to_record, view, views, wrap
from fedinspect.messages.updates import model_key, model_of
from fedinspect.seeds import generator

from .local_data import client_of

Plans = Mapping[int, Sequence[Misbehaviour]]
_LAST_MODEL = "replay.last-model"
_DEFAULT_FACTORS = {"scale": 3.0, "liar": 0.1}
_STAGES: list[Stage] = [stage for stage in Stage if stage != Stage.END]
_FALSE_PRODUCT = np.uint64(2**45)


def factor_of(plan: Misbehaviour) -> float:
    return plan.factor or _DEFAULT_FACTORS.get(plan.kind, 1.0)


def tampered(plan: Misbehaviour, trained: Array, start: Array, previous: Array) -> Array:
    """What a client sends for its `trained` weights. `previous` is the model of its last round."""
    factor = factor_of(plan)
    if plan.kind == "replay":
        return start + factor * (start - previous)
    scale = {"free-rider": 0.0, "sign-flip": -factor, "scale": factor, "nan": np.nan}.get(plan.kind)
    return trained if scale is None else start + scale * (trained - start)


class DropoutMod:
    """Each round a client leaves with some probability, at any step, for the rest of the round.

    `as_if_secure` keeps in a plain round those who would have left a secure one after their upload.
    """

    def __init__(self, probability: float, seed: int, as_if_secure: bool = False) -> None:
        self._probability, self._seed, self._as_if_secure = probability, seed, as_if_secure

    def has_left(self, number: int | str, client: int, stage: Stage | None = None) -> bool:
        """Whether it is gone by that step of a secure sum, or else by the end of training."""
        random = generator(self._seed, "dropout", number, client)
        if random.random() >= self._probability:
            return False
        stage = stage or (Stage.UPLOAD if self._as_if_secure else Stage.PROJECT)
        return _STAGES.index(stage) >= int(random.integers(len(_STAGES)))

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        step: Any = message.content.get(SECURE, {})
        training = trains(message) and QUERY not in message.content
        stage = step.get("stage") if training else Stage.PROJECT
        stage = Stage.PROJECT if stage == Stage.END else stage
        if self.has_left(message.metadata.group_id, client_of(context), stage):
            return Message(Error(ErrorCode.NODE_UNAVAILABLE, DROPPED_OUT), reply_to=message)
        return call_next(message, context)


class CheatingMod:
    """Changes a client's update, before secure aggregation masks it."""

    def __init__(self, plans: Plans) -> None:
        self._plans = plans

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        plans = self._plans.get(client_of(context), [])
        if not plans or not trains(message):
            return call_next(message, context)
        start = model_of(message.content).copy()
        reply = call_next(message, context)
        previous = context.state.array_records.get(_LAST_MODEL, start)
        for plan in plans if reply.has_content() else []:
            if plan.kind == "crash":
                raise RuntimeError("crashed, as the config asks")
            if plan.kind == "replay":
                context.state[_LAST_MODEL] = start
            trained = reply.content.array_records[model_key(reply.content, start)]
            for key, old, older in zip(trained, views(start), views(previous), strict=True):
                trained[key] = wrap(tampered(plan, view(trained[key]), old, older))
        return reply


class LyingMod:
    """Changes what a client says of its update: its reports, and the products of its masks."""

    def __init__(self, plans: Plans) -> None:
        self._plans = plans

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        content: Any = message.content
        projects = content.get(SECURE, {}).get("stage") == Stage.PROJECT
        reports = content.get(QUERY, {}).get("question") == Question.REPORT
        reply = call_next(message, context)
        for plan in self._plans.get(client_of(context), []) if reply.has_content() else []:
            if projects and plan.kind == "false-masks":
                products = views(reply.content.array_records[ARRAYS])[0]
                reply.content[ARRAYS] = to_record([products - _FALSE_PRODUCT])
                reply.content[SECURE][CHECKSUM] = checksum(reply.content)  # type: ignore[assignment]
            elif reports and plan.kind == "liar":
                said: Any = reply.content[METRICS]
                # Its model alone looks better, and the model without it worse.
                for name in said:
                    sign = {"alone": 1, "without": -1}.get(name.split(".")[1], 0)
                    said[name] += factor_of(plan) * sign
        return reply


def false_gradient(plans: Plans, context: Context, reply: Message) -> Message:
    """A client's gradient for its fold, reversed if its plan says so."""
    for plan in plans.get(client_of(context), []):
        if plan.kind == "false-gradient":
            gradient = views(reply.content.array_records[ARRAYS])[0]
            reply.content[ARRAYS] = to_record([-factor_of(plan) * gradient])
    return reply
