"""Every private Flower name that we rely on. They are why Flower's version is bounded."""

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.compat.common import recorddict_compat as legacy_records
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1
FIRST_NODE = SUPERLINK_NODE_ID + 1

__all__ = ["FIRST_NODE", "RUN_ID", "Run", "legacy_records"]


def act_as_server() -> None:
    """A `Message` can't be made until the process knows whose it is."""
    TaskIdentity.run_id, TaskIdentity.task_id = RUN_ID, RUN_ID
    TaskIdentity.node_id = SUPERLINK_NODE_ID


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def is_legacy_app(app: object) -> bool:
    """Whether a ClientApp was made from a `client_fn`."""
    return getattr(app, "_call", None) is not None
