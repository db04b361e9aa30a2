"""The reply by which a mod declines a message."""

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode


def refusal(message: Message, reason: str) -> Message:
    return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
