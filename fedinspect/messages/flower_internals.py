"""Every private Flower name that we rely on. They are why Flower's version is bounded."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from flwr.app import Message
from flwr.clientapp.mod.utils import make_ffn as with_mods
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.compat.common import recorddict_compat as legacy_records
from flwr.serverapp.strategy.strategy_utils import send_and_receive
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

RUN_ID = 1
FIRST_NODE = SUPERLINK_NODE_ID + 1
LEGACY_LOOP = "flwr.serverapp.server_app.start_grid"
"""What a ServerApp that has a `server_fn` calls to run its rounds."""

__all__ = ["FIRST_NODE", "RUN_ID", "Run", "legacy_records", "send_and_receive", "with_mods"]

_counting, _users = threading.Lock(), 0
_before: tuple[Any, Any, Any]


@contextmanager
def acting_as_server() -> Iterator[None]:
    """The process as a simulation's server: Flower makes no `Message` without an identity."""
    global _users, _before
    with _counting:  # threads may come and go in any order
        if not _users:
            _before = TaskIdentity._run_id, TaskIdentity._task_id, TaskIdentity._node_id
            TaskIdentity.run_id, TaskIdentity.task_id = RUN_ID, RUN_ID
            TaskIdentity.node_id = SUPERLINK_NODE_ID
        _users += 1
    try:
        yield
    finally:
        with _counting:
            _users -= 1
            if not _users:
                TaskIdentity._run_id, TaskIdentity._task_id, TaskIdentity._node_id = _before


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def is_legacy_app(app: object) -> bool:
    """Whether a ClientApp was made from a `client_fn`."""
    return getattr(app, "_call", None) is not None


def mods_of(app: object) -> list[Any]:
    """Those that a ClientApp was made with."""
    return list(getattr(app, "_mods", ()))
