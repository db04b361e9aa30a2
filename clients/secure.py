"""The client's half of secure aggregation, as a Flower mod."""

import json
import logging
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fedinspect.arrays import Array, flatten
from fedinspect.messages.local_steps import trains
from fedinspect.messages.names import (
    ANSWER,
    ARRAYS,
    CONSENT,
    NUMBERS_GIVEN,
    QUERY,
    SECURE,
    TRANSIENT,
    UPDATE,
    VERSION,
    WRAPPED,
    Stage,
    check_version,
)
from fedinspect.messages.records import named, to_record, views
from fedinspect.messages.updates import BadUpdateError, in_order, model_key, update_of
from fedinspect.secagg import fixed_point
from fedinspect.secagg.participant import (
    PLAIN_PROJECTIONS,
    Participant,
    RefusedError,
    projections_allowed,
)

from . import vault
from .local_data import hosted

SECRETS = f"{TRANSIENT}secrets"
_log = logging.getLogger("flwr")


class SecureMod:
    """A mod that masks a node's updates for `SecureAggregation`, and never sends one in the clear.

    Put it before any mod that clips or adds noise, so that it masks what they give. It covers
    `train` and `train.<action>` messages, and every `ArrayRecord` in the reply. `secure_mod` is
    one with the defaults.

    Args:
        largest_in_state: the bytes of an update that may wait in the node's state. A larger one
            waits, encrypted, in a temporary file.

    Returns:
        When called by Flower, the reply to a step of the protocol. What the node refuses, and
        what its app raises, becomes an error reply that names the cause.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[secure_mod])
    """

    def __init__(self, *, largest_in_state: float = vault.LARGEST_IN_STATE) -> None:
        self._largest_in_state = largest_in_state

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if not trains(message) or hosted.get():
            return call_next(message, context)
        if QUERY in message.content and ANSWER not in message.content:
            reply = call_next(message, context)
            if reply.has_error() or ANSWER in reply.content:
                return reply
            return refusal(message, "it was asked about scores, and has no ScoreMod")
        return self.take_part(message, context, call_next, SECRETS, UPDATE)

    def take_part(
        self,
        message: Message,
        context: Context,
        source: ClientAppCallable,
        secrets: str,
        vector: str,
    ) -> Message:
        """One step of a secure sum of what `source` replies, with the state under those keys."""
        state = context.state
        try:
            if SECURE not in message.content:
                raise RefusedError("it was asked for its update in the clear")
            step: Any = message.content.pop(SECURE)
            if mismatch := check_version(step, "the server"):
                raise RefusedError(mismatch)
            if step["stage"] == Stage.KEYS:
                reply = self._begin(step, message, context, source, secrets, vector)
            elif secrets not in state:
                raise RefusedError("it has no secure sum under way")
            else:
                me = Participant(**state.pop(secrets))
                reply = Message(self._answer(me, step, message, state, vector), reply_to=message)
                if step["stage"] != Stage.PROJECT and not step.get("last"):
                    state[secrets] = ConfigRecord(vars(me))
        except (RefusedError, BadUpdateError, fixed_point.NotRepresentableError) as error:
            reply = refusal(message, str(error))
        except Exception as error:  # the server then knows that this mod is there
            _log.exception("The ClientApp failed")
            reply = refusal(message, f"{type(error).__name__}: {error}")
        if reply.has_error():
            vault.drop(state, secrets)
            if not _keeps(state, vector):
                vault.drop(state, vector)
        return reply

    def _begin(
        self,
        step: Any,
        message: Message,
        context: Context,
        source: ClientAppCallable,
        secrets: str,
        vector: str,
    ) -> Message:
        """Train, keep the update, and send keys in its place."""
        state, content = context.state, message.content
        message.content = RecordDict({k.removeprefix(WRAPPED): r for k, r in content.items()})
        start = message.content.array_records[step["model"]].copy() if "model" in step else None
        me = Participant(message.metadata.dst_node_id)
        vault.drop(state, vector)
        state[secrets] = ConfigRecord()  # tells ScoreMod that the update is kept here
        reply = source(message, context)
        if reply.has_error():
            return refusal(message, reply.error.reason or "failed")
        parts, layout = [], {}
        if start is not None:
            key = model_key(reply.content, start, step["model"])
            trained: Any = reply.content.pop(key)
            parts.append(update_of(start, trained))
            layout[key] = _described(in_order(start, trained))
        for key in sorted(reply.content.array_records):
            arrays = named(reply.content.pop(key))  # type: ignore[arg-type]
            parts.append(flatten(list(arrays.values()), np.float64))
            layout[key] = _described(arrays)
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        fixed_point.check(values)
        vault.keep(state, vector, values, self._largest_in_state)
        me.directions = _granted(step, state, len(parts[0]))
        state[secrets] = ConfigRecord(vars(me))
        answer = {"keys": me.public_keys(), "layout": json.dumps(layout)}
        reply.content[SECURE] = _record(directions=me.directions, **answer)
        return reply

    def _answer(
        self, me: Participant, step: Any, message: Message, state: RecordDict, vector: str
    ) -> RecordDict:
        if step["stage"] == Stage.SHARES:
            # Its neighbours' products are made of its own, so it keeps to their limits too.
            me.directions = min(me.directions, *step["directions"])
            shares = me.share(step["neighbourhood"], step["keys"], step["threshold"])
            return RecordDict({SECURE: _record(shares=shares)})
        if step["stage"] == Stage.UPLOAD:
            if not 0 < step["share"] <= 1:
                raise RefusedError(f"its share of the examples can't be {step['share']}")
            words = fixed_point.encode(vault.read(state, vector), step["share"])
            if not _keeps(state, vector):
                vault.drop(state, vector)
            me.mask(words, step["shares"])
            return RecordDict({SECURE: _record(), ARRAYS: to_record([words])})
        if step["stage"] == Stage.UNMASK:
            return RecordDict({SECURE: _record(shares=me.reveal(step["uploaded"]))})
        products = me.project(views(message.content.array_records[WRAPPED + ARRAYS])[0])
        return RecordDict({SECURE: _record(), ARRAYS: to_record([products])})


def refusal(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)


def _keeps(state: Any, vector: str) -> bool:
    """Whether `ScoreMod` needs the update after its upload."""
    return vector == UPDATE and bool(state.get(CONSENT, {}).get("keep"))


def _granted(step: Any, state: Any, size: int) -> int:
    """The directions that the node allows in this round. Those by class need its consent."""
    plain, by_class = min(step["directions"], PLAIN_PROJECTIONS), step["by-class"]
    given = state.get(NUMBERS_GIVEN, {}).get("count", 0) + by_class
    if by_class <= 0 or given > state.get(CONSENT, {}).get("most-numbers", 0):
        return min(plain, projections_allowed(size))
    state[NUMBERS_GIVEN] = ConfigRecord({"count": given})
    return min(plain + by_class, projections_allowed(size))


def _described(arrays: dict[str, Array]) -> dict[str, Any]:
    return {key: [array.shape, array.dtype.str] for key, array in arrays.items()}


def _record(**fields: Any) -> ConfigRecord:
    return ConfigRecord({"version": VERSION, **fields})


secure_mod = SecureMod()
