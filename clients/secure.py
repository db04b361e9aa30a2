"""The client's half of secure aggregation, as a Flower mod."""

import hashlib
import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable

from fedinspect.arrays import Array, Layout, flatten
from fedinspect.messages.checksum import CHECKSUM, checksum
from fedinspect.messages.local_steps import trains
from fedinspect.messages.names import (
    ANSWER,
    ARRAYS,
    CONSENT,
    GRADIENT,
    QUERY,
    SECURE,
    TRANSIENT,
    UPDATE,
    VERSION,
    WAS_CLIPPED,
    WRAPPED,
    Question,
    Stage,
    check_version,
)
from fedinspect.messages.records import metrics_of, named, to_record, views
from fedinspect.messages.updates import BadUpdateError, difference, in_order, model_key
from fedinspect.privacy import clipping
from fedinspect.secagg import fixed_point
from fedinspect.secagg.participant import (
    PLAIN_PROJECTIONS,
    Limits,
    Participant,
    RefusedError,
    projections_allowed,
)
from fedinspect.secagg.roster import Roster

from . import allowance, vault
from .local_data import hosted
from .refusal import refusal

_ANSWERED = f"{TRANSIENT}answered"
_ROUNDS_REMEMBERED, _BYTES_COMPARED = 256, 2**14
_log = logging.getLogger("flwr")


class SecureMod:
    """A mod that masks a node's updates for `SecureAggregation`, and never sends one in the clear.

    Put it before any mod that clips or adds noise, so that it masks what they give. It covers
    `train` and `train.<action>` messages, and every `ArrayRecord` in the reply. `secure_mod` is
    one with the defaults. If the node config names the files `signing-key` and `roster`, the node
    masks only with members of that roster.

    Args:
        fewest: the fewest clients, itself included, that it will be summed with. Where its
            neighbourhood or its roster has three, it asks for three.
        colluding: the share of its neighbours that may side with the server.
        overweight: how many times more than its neighbours' rows its own may count.
        largest_in_state: the bytes of an update that may wait in the node's state. A larger one
            waits, encrypted, in a temporary file.

    Returns:
        When called by Flower, the reply to a step of the protocol. What the node refuses, and
        what its app raises, becomes an error reply that names the cause.

    Example:
        >>> from flwr.clientapp import ClientApp
        >>> app = ClientApp(mods=[SecureMod(fewest=5)])
    """

    def __init__(
        self,
        *,
        fewest: int = Limits.fewest,
        colluding: float = Limits.colluding,
        overweight: float = Limits.overweight,
        largest_in_state: float = vault.LARGEST_IN_STATE,
    ) -> None:
        self._limits = Limits(fewest, colluding, overweight)
        self._largest_in_state = largest_in_state

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        if hosted.get():
            return call_next(message, context)
        if not trains(message):
            reply = call_next(message, context)
            allowance.count_metrics(context.state, reply)
            return reply
        if QUERY not in message.content:
            return self.take_part(message, context, call_next, UPDATE)

        def asked(question: Message, own: Context) -> Message:
            reply = call_next(question, own)
            if reply.has_error() or ANSWER in reply.content:
                return reply
            return refusal(question, "it was asked about scores, and has no ScoreMod")

        if message.content[QUERY].get("question") == Question.GRADIENT:
            return self.take_part(message, context, asked, GRADIENT)
        return asked(message, context)

    def take_part(
        self, message: Message, context: Context, source: ClientAppCallable, vector: str
    ) -> Message:
        """One step of a secure sum of what `source` replies, which waits under the key `vector`."""
        state, secrets = context.state, secrets_of(vector)
        try:
            if SECURE not in message.content:
                raise RefusedError("it was asked for its update in the clear")
            step: Any = message.content.pop(SECURE)
            if mismatch := check_version(step, "the server"):
                raise RefusedError(mismatch)
            if step["stage"] == Stage.KEYS:
                reply = self._begin(step, message, context, source, vector)
            elif step["stage"] == Stage.END:
                _forget(state, vector)
                reply = Message(RecordDict({SECURE: ConfigRecord()}), reply_to=message)
            elif secrets not in state:
                raise RefusedError("it has no secure sum under way")
            else:
                me = Participant(**state.pop(secrets))
                reply = Message(self._answer(me, step, message, context, vector), reply_to=message)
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
        answer: Any = reply.content[SECURE]
        answer.update(version=VERSION, holds=secrets in state or vector in state)
        answer[CHECKSUM] = checksum(reply.content)
        return reply

    def _begin(
        self, step: Any, message: Message, context: Context, source: ClientAppCallable, vector: str
    ) -> Message:
        """Train, keep the update, and send keys in its place."""
        state, content, roster = context.state, message.content, _roster(context)
        message.content = RecordDict({k.removeprefix(WRAPPED): r for k, r in content.items()})
        start = message.content.array_records[step["model"]].copy() if "model" in step else None
        for stale in {vector, GRADIENT}:
            _forget(state, stale)
        _refuse_repeat(message, state, _occasion(message, vector))
        state[secrets_of(vector)] = ConfigRecord()  # tells ScoreMod that the update is kept here
        reply = source(message, context)
        if reply.has_error():
            return refusal(message, reply.error.reason or "failed")
        metrics = metrics_of(reply)
        parts, layouts = [], {}
        if start is not None:
            key = model_key(reply.content, start, step["model"])
            trained = in_order(start, reply.content.pop(key))  # type: ignore[arg-type]
            parts.append(difference(start, trained))
            layouts[key] = layout = Layout.of(trained)
            if "clip" in step:
                clipping.check_frozen(parts[0], layout, step["frozen"])
                was_longer = clipping.clip(parts[0], layout, step["frozen"], step["clip"])
                if step["tell-clipped"]:
                    metrics[WAS_CLIPPED] = int(was_longer or metrics.get(WAS_CLIPPED, 0))
        for key in sorted(reply.content.array_records):
            arrays = named(reply.content.pop(key))  # type: ignore[arg-type]
            parts.append(flatten(list(arrays.values()), np.float64))
            layouts[key] = Layout.of(arrays)
        values = parts[0] if len(parts) == 1 else np.concatenate(parts)
        fixed_point.check(values)
        vault.keep(state, vector, values, self._largest_in_state)
        allowance.count_metrics(state, reply)
        weight = metrics.get(step["weighted-by"])
        me = Participant(
            message.metadata.dst_node_id,
            weight=float(weight) if isinstance(weight, int | float) else 0.0,
            directions=_granted(step, state, len(parts[0])),
        )
        state[secrets_of(vector)], keys = ConfigRecord(vars(me)), me.public_keys()
        answer = {"keys": keys, "layout": _described(layouts)}
        if roster:
            answer["signature"] = roster.sign(_occasion(message, vector), me.node, keys)
        reply.content[SECURE] = _record(directions=me.directions, weight=me.weight, **answer)
        return reply

    def _answer(
        self, me: Participant, step: Any, message: Message, context: Context, vector: str
    ) -> RecordDict:
        state = context.state
        if step["stage"] == Stage.SHARES:
            # Its neighbours' products are made of its own, so it keeps to their limits too.
            me.directions = min(me.directions, *step["directions"])
            nodes, keys, limits = step["neighbourhood"], step["keys"], self._limits
            known = [True] * len(nodes)
            if roster := _roster(context):
                signatures = step.get("signatures", [b""] * len(nodes))
                known = roster.vouches(_occasion(message, vector), nodes, keys, signatures)
                limits = replace(limits, fewest=max(limits.fewest, min(3, len(roster))))
            asked = step["threshold"], step["share"], step["weighted-by"]
            return RecordDict({SECURE: _record(shares=me.deal(nodes, keys, known, *asked, limits))})
        if step["stage"] == Stage.CHECK:
            return RecordDict({SECURE: _record(sound=me.open(step["shares"]))})
        if step["stage"] == Stage.UPLOAD:
            words: Array = fixed_point.encode(vault.read(state, vector), me.share)
            if not _keeps(state, vector):
                vault.drop(state, vector)
            me.mask(words, step["present"], self._limits)
            return RecordDict({SECURE: _record(), ARRAYS: to_record([words], copy=False)})
        if step["stage"] == Stage.UNMASK:
            return RecordDict({SECURE: _record(shares=me.reveal(step["uploaded"]))})
        products = me.project(views(message.content.array_records[WRAPPED + ARRAYS])[0])
        return RecordDict({SECURE: _record(), ARRAYS: to_record([products])})


def secrets_of(vector: str) -> str:
    """The key in a node's state of its secrets for the sum of that vector."""
    return f"{vector}.secrets"


def _forget(state: RecordDict, vector: str) -> None:
    vault.drop(state, secrets_of(vector))
    vault.drop(state, vector)


def _keeps(state: Any, vector: str) -> bool:
    """Whether `ScoreMod` needs the update after its upload."""
    return vector == UPDATE and bool(state.get(CONSENT, {}).get("keep"))


def _occasion(message: Message, vector: str) -> str:
    return f"{message.metadata.run_id}/{message.metadata.group_id}/{vector}"


def _refuse_repeat(message: Message, state: Any, occasion: str) -> None:
    """One update in two sums shows in their difference. Another `start` has another model."""
    digest = hashlib.blake2s(occasion.encode(), digest_size=8)
    for record in message.content.array_records.values():
        for array in record.values():
            digest.update(array.data[:_BYTES_COMPARED])
    earlier = state.get(_ANSWERED, {}).get("digests", [])
    if digest.digest() in earlier:
        raise RefusedError(f"it has taken part in round {message.metadata.group_id} already")
    state[_ANSWERED] = ConfigRecord({"digests": [digest.digest(), *earlier][:_ROUNDS_REMEMBERED]})


def _roster(context: Context) -> Roster | None:
    files = [context.node_config.get(key) for key in ("signing-key", "roster")]
    if any(files) and not all(files):
        raise RefusedError("its node config must name both a signing-key and a roster")
    return Roster(*(Path(str(file)).expanduser() for file in files)) if all(files) else None


def _granted(step: Any, state: Any, size: int) -> int:
    """The directions that the node allows in this round. Those by class need its consent."""
    plain = min(step["directions"], PLAIN_PROJECTIONS)
    by_class = step["by-class"] if state.get(CONSENT, {}).get("by-class") else 0
    most = allowance.left(state)
    count = next((one for one in (plain + by_class, plain) if one <= most), 0)
    count = max(0, min(count, projections_allowed(size)))
    allowance.give(state, count)
    return count


def _described(layouts: dict[str, Layout]) -> str:
    return json.dumps(
        {
            key: {n: [s, d.str] for n, s, d in zip(one.names, one.shapes, one.dtypes, strict=True)}
            for key, one in layouts.items()
        }
    )


def _record(**fields: Any) -> ConfigRecord:
    return ConfigRecord(fields)


secure_mod = SecureMod()
