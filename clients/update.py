"""A client's own update: checked, and kept in its state for the rest of the round."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp.typing import ClientAppCallable

from fedinspect.arrays import Array, Layout
from fedinspect.federation.protocol import UPDATE
from fedinspect.federation.records import filled_record, only, view, views


class BadUpdateError(Exception):
    """The reply must not reach the model."""


def arrays_of(message: Message) -> ArrayRecord:
    record: ArrayRecord = only(message.content, ArrayRecord)[1]
    return record


def checked(start: ArrayRecord, reply: Message) -> list[Array]:
    """The reply's arrays in the order of the model's, if they fit it and are finite."""
    trained = arrays_of(reply)
    order = start if start.keys() == trained.keys() else trained
    arrays = [view(trained[key]) for key in order]
    if [array.shape for array in arrays] != [array.shape for array in views(start)]:
        raise BadUpdateError("its arrays don't have the shapes of the model's")
    if not all(np.isfinite(array).all() for array in arrays):
        raise BadUpdateError("its update holds NaN or infinite values")
    return arrays


def keep_update(start: ArrayRecord, reply: Message, context: Context) -> None:
    trained = checked(start, reply)
    layout = Layout.of(trained)

    def subtract(update: Array) -> None:
        for new, old, change in zip(trained, views(start), layout.split(update), strict=True):
            np.subtract(new, old, out=change, dtype=update.dtype)

    dtype = np.result_type(np.float32, *trained)
    context.state[UPDATE] = filled_record(layout.size, dtype, subtract)


def kept_update(context: Context) -> Array:
    return views(context.state.array_records[UPDATE])[0]


class PlainUpdateMod:
    """Without secure aggregation: stops a bad update, and keeps a good one if scores need it."""

    def __init__(self, keep: bool) -> None:
        self._keep = keep

    def __call__(self, message: Message, context: Context, call_next: ClientAppCallable) -> Message:
        start = arrays_of(message).copy()
        reply = call_next(message, context)
        if reply.has_content():
            if self._keep:
                keep_update(start, reply, context)
            else:
                checked(start, reply)
        return reply
