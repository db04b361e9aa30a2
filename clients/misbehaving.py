"""Mods that make chosen clients drop out, cheat or fail."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Context, Error, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fedinspect.config import Misbehaviour
from fedinspect.federation.protocol import (
    ARRAYS,
    DROPPED_OUT,
    GRADIENT,
    METRICS,
    REPORT,
    SECURE,
    Stage,
)
from fedinspect.federation.records import only, to_record, view, views, wrap
from fedinspect.seeds import generator

from .local_data import client_of
from .update import arrays_of

_LAST_MODEL = "replay.last-model"
_DEFAULT_FACTORS = {"sign-flip": 1.0, "scale": 3.0, "false-gradient": 1.0, "liar": 0.1}
_STAGES = list(Stage)


class DropoutMod:
    """Each round a client leaves with some probability, at any step, for the rest of the round."""

    def __init__(self, probability: float, seed: int) -> None:
        self._probability, self._seed = probability, seed

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        random = generator(self._seed, "dropout", message.metadata.group_id, client_of(context))
        if random.random() < self._probability:
            step: Any = message.content.get(SECURE)
            early = message.metadata.message_type == MessageType.TRAIN and step is not None
            if not early or _STAGES.index(step["stage"]) >= random.integers(len(_STAGES)):
                return Message(Error(ErrorCode.NODE_UNAVAILABLE, DROPPED_OUT), reply_to=message)
        return call_next(message, context)


class CheatingMod:
    """Changes what a client's app answers, before secure aggregation masks it."""

    def __init__(self, plans: Mapping[int, list[Misbehaviour]]) -> None:
        self._plans = plans

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        plans = self._plans.get(client_of(context), [])
        kind = message.metadata.message_type
        start = arrays_of(message).copy() if plans and kind == MessageType.TRAIN else None
        reply = call_next(message, context)
        for plan in plans if reply.has_content() else []:
            factor = plan.factor or _DEFAULT_FACTORS.get(plan.kind, 1.0)
            if start is not None:
                _change_update(plan.kind, factor, start, reply, context)
            elif (kind, plan.kind) == (GRADIENT, "false-gradient"):
                reply.content[ARRAYS] = to_record([-factor * views(arrays_of(reply))[0]])
            elif (kind, plan.kind) == (REPORT, "liar"):
                said: Any = reply.content[METRICS]
                # Its model alone looks better, and the model without it worse.
                for name in said:
                    said[name] += factor * {"alone": 1, "without": -1}.get(name.split(".")[1], 0)
        return reply


class FalseMasksMod:
    """Misreports a mask's product, to raise the client's own projected score."""

    def __init__(self, clients: set[int]) -> None:
        self._clients = clients

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        step: Any = message.content.get(SECURE, {})
        lies = step.get("stage") == Stage.PROJECT and client_of(context) in self._clients
        reply = call_next(message, context)
        if lies and reply.has_content():
            reply.content[ARRAYS] = to_record([views(arrays_of(reply))[0] - np.uint64(2**45)])
        return reply


def _change_update(
    kind: str, factor: float, start: ArrayRecord, reply: Message, context: Context
) -> None:
    if kind == "crash":
        raise RuntimeError("crashed, as the config asks")
    trained: ArrayRecord = only(reply.content, ArrayRecord)[1]
    if kind == "replay":
        last = context.state.array_records.get(_LAST_MODEL, start)
        context.state[_LAST_MODEL] = start
        for key, old, older in zip(trained, views(start), views(last), strict=True):
            trained[key] = wrap(old + factor * (old - older))
        return
    scale = {"free-rider": 0.0, "sign-flip": -factor, "scale": factor, "nan": np.nan}.get(kind)
    if scale is not None:
        for key, old in zip(trained, views(start), strict=True):
            trained[key] = wrap(old + scale * (view(trained[key]) - old))
