"""What an algorithm's mod may ask of the client that it wraps. The built-in client answers."""

from typing import Any

from flwr.app import ConfigRecord, Context, Message, MessageType
from flwr.clientapp.typing import ClientAppCallable

CORRECTION = "correction"
"""An ArrayRecord with one flat vector, to be added to every step's gradient."""
STEPS = "local-steps"
"""A ConfigRecord that the client sends back with `steps`, as momentum weighs them, and `rate`."""


def trains(message: Message) -> bool:
    """Whether it is `train`, or `train.<action>`."""
    return message.metadata.message_type.partition(".")[0] == MessageType.TRAIN


def train_counting_steps(
    message: Message, context: Context, call_next: ClientAppCallable
) -> tuple[Message, float, float]:
    """The client's reply, its number of SGD steps and their learning rate."""
    message.content[STEPS] = ConfigRecord()
    reply = call_next(message, context)
    if reply.has_error() or STEPS not in reply.content:
        raise ValueError(
            reply.error.reason
            if reply.has_error()
            else f"the strategy needs a ConfigRecord {STEPS!r} with `steps` and `rate` in the reply"
        )
    said: Any = reply.content.pop(STEPS)
    return reply, float(said["steps"]), float(said["rate"])
