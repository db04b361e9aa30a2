"""The client's half of secure aggregation, as a Flower mod."""

from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Error, Message, MessageType, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fedinspect.arrays import Array
from fedinspect.federation.protocol import ARRAYS, GRADIENT, SECURE, TRANSIENT, UPDATE, Stage
from fedinspect.federation.records import filled_record, only, to_flat, to_record, views
from fedinspect.secagg import fixed_point, width
from fedinspect.secagg.participant import Participant, RefusedError

from .update import BadUpdateError, arrays_of, keep_update


class SecureMod:
    """Put it first among the mods, so that it masks what the others have clipped or noised.

    `keep_update` leaves the client's update in its state after the upload, for scores.
    """

    def __init__(self, *, keep_update: bool = False) -> None:
        self._keep_update = keep_update

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        kind = message.metadata.message_type
        trains = kind.partition(".")[0] == MessageType.TRAIN
        if not trains and kind != GRADIENT:
            return call_next(message, context)
        secrets, vector = f"{TRANSIENT}{kind}.secrets", UPDATE if trains else f"{TRANSIENT}gradient"
        try:
            if SECURE not in message.content:
                raise RefusedError("it was asked for its update in the clear")
            step: Any = message.content.pop(SECURE)
            if step["stage"] == Stage.KEYS:
                start = arrays_of(message).copy() if trains else None
                reply = call_next(message, context)
                if reply.has_error():
                    return reply
                if start is None:
                    context.state[vector] = to_record([to_flat(arrays_of(reply))])
                else:
                    keep_update(start, reply, context)
                del reply.content[only(reply.content, ArrayRecord)[0]]
                fits = width.fits(views(context.state.array_records[vector])[0])
                me = Participant(message.metadata.dst_node_id, fits)
                reply.content[SECURE] = ConfigRecord({"keys": me.public_keys()})
            else:
                if secrets not in context.state:
                    raise RefusedError("it has no secure sum under way")
                me = Participant(**context.state.pop(secrets))
                reply = Message(self._answer(me, step, message, context, vector), reply_to=message)
        except (RefusedError, BadUpdateError, fixed_point.NotRepresentableError) as error:
            return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, str(error)), reply_to=message)
        if step["stage"] != Stage.PROJECT and not step.get("last"):
            context.state[secrets] = ConfigRecord(vars(me))
        return reply

    def _answer(
        self, me: Participant, step: Any, message: Message, context: Context, vector: str
    ) -> RecordDict:
        if step["stage"] == Stage.SHARES:
            answer = ConfigRecord(
                {"shares": me.share(step["circle"], step["keys"], step["threshold"])}
            )
            if step["vote"]:
                answer["vote"] = me.vote()
            return RecordDict({SECURE: answer})
        if step["stage"] == Stage.UPLOAD:
            values = views(context.state.array_records[vector])[0]

            def mask(words: Array) -> None:
                me.mask(fixed_point.encode(values, step["share"], words), step["shares"])

            upload = filled_record(len(values), step["words"], mask)
            if not (self._keep_update and vector == UPDATE):
                del context.state[vector]
            return RecordDict({ARRAYS: upload})
        if step["stage"] == Stage.UNMASK:
            return RecordDict({SECURE: ConfigRecord({"shares": me.reveal(step["uploaded"])})})
        return RecordDict({ARRAYS: to_record([me.project(views(arrays_of(message))[0])])})


secure_mod = SecureMod()
