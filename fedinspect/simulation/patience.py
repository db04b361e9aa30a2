"""A user's ClientApp, called on a thread that is given up if it doesn't answer in time."""

import contextvars
import ctypes
import sys
import threading
from concurrent.futures import Future, wait
from queue import SimpleQueue
from typing import Any
from weakref import finalize

from flwr.app import ConfigRecord, Context, Error, Message
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from fedinspect.clients.local_data import client_of, hosted
from fedinspect.messages.names import SILENT, TRANSIENT

_HUNG = f"{TRANSIENT}hung"
_SECONDS_IN_SILENCE = 120


class Patience:
    """A ClientApp that answers for `app` within `seconds`, or the message's own time to live.

    A client that hangs has left for the rest of the round.
    """

    def __init__(self, app: ClientAppCallable, seconds: float) -> None:
        self._app, self._seconds = app, seconds
        self._thread: threading.Thread | None = None

    def __call__(self, message: Message, context: Context) -> Message:
        seconds = min(self._seconds, message.metadata.ttl)
        if _HUNG not in context.state:
            answer = self._begin(message, context)
            if (
                not wait([answer], min(seconds, _SECONDS_IN_SILENCE)).done
                and seconds > _SECONDS_IN_SILENCE
            ):
                print(
                    f"Waiting for client {client_of(context)}, for at most {seconds:g} s in all.",
                    file=sys.stderr,
                )
                wait([answer], seconds - _SECONDS_IN_SILENCE)
            if answer.done():
                return answer.result()
            self._give_up()
            context.state[_HUNG] = ConfigRecord()
        reason = f"{SILENT}, within {seconds:g} s"
        return Message(Error(ErrorCode.NODE_UNAVAILABLE, reason), reply_to=message)

    def _begin(self, message: Message, context: Context) -> Future[Message]:
        if self._thread is None:  # one for all calls, as frameworks keep their own for each
            self._calls: SimpleQueue[Any] = SimpleQueue()
            self._thread = threading.Thread(target=_serve, args=(self._calls,), daemon=True)
            self._thread.start()
            finalize(self, self._calls.put, None)
        answer: Future[Message] = Future()
        variables = contextvars.copy_context()
        variables.run(hosted.set, True)
        self._calls.put((answer, variables.run, self._app, message, context))
        return answer

    def _give_up(self) -> None:
        """Leave the thread, and end it at its next line of Python."""
        assert self._thread is not None
        self._calls.put(None)
        thread = ctypes.c_ulong(self._thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(SystemExit))
        self._thread = None


def _serve(calls: SimpleQueue[Any]) -> None:
    while (call := calls.get()) is not None:
        answer, function, *arguments = call
        try:
            answer.set_result(function(*arguments))
        except SystemExit as error:
            answer.set_exception(RuntimeError(f"it called sys.exit({error.code})"))
        except BaseException as error:
            answer.set_exception(error)
        del call, answer, function, arguments
