"""Catching the moment at which an unchanged ServerApp starts its strategy."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest.mock import patch

from flwr.app import ArrayRecord
from flwr.server import Server, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import LEGACY_LOOP
from fedinspect.strategies import LegacyAdapter
from fedinspect.strategies.secure import TIMEOUT

_STEPS = ("configure_train", "aggregate_train", "configure_evaluate", "aggregate_evaluate")
_ARGUMENTS = list(inspect.signature(Strategy.start).parameters)[1:]


@dataclass(frozen=True)
class Start:
    """A call of a strategy's `start`."""

    strategy: Strategy
    arguments: dict[str, Any]
    """By the names that Flower's own `start` gives them."""
    proceed: Callable[..., Any]
    """Goes on with the call. It takes the strategy that is to play each step in place of the app's
    own, and any arguments that are to change."""


@contextmanager
def starts_caught(handle: Callable[[Start], Any]) -> Iterator[None]:
    """Meanwhile `handle` gets each call of a strategy's `start`, and each legacy server's loop."""
    running = False

    def catching(original: Callable[..., Any]) -> Callable[..., Any]:
        def start(strategy: Strategy, *arguments: Any, **named: Any) -> Any:
            nonlocal running
            if running:  # a subclass calls its parent's
                return original(strategy, *arguments, **named)
            given = _by_name(original, strategy, arguments, named)
            running = True
            try:
                return handle(Start(strategy, given, partial(_proceed, original, strategy, given)))
            finally:
                running = False

        return start

    with ExitStack() as undo:
        for kind in _family(Strategy):
            if "start" in vars(kind):
                undo.enter_context(patch.object(kind, "start", catching(vars(kind)["start"])))
        undo.enter_context(patch(LEGACY_LOOP, _legacy_loop))
        yield


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))


def _by_name(
    start: Callable[..., Any], strategy: Strategy, arguments: tuple[Any, ...], named: dict[str, Any]
) -> dict[str, Any]:
    signature = inspect.signature(start)
    bound = signature.bind(strategy, *arguments, **named)
    bound.apply_defaults()
    given: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        kind = signature.parameters[name].kind
        if kind is inspect.Parameter.VAR_POSITIONAL:  # to be passed on to Flower's own
            free = [key for key in _ARGUMENTS if key not in given]
            given |= dict(zip(free, value, strict=False))
        else:
            given |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    if not isinstance(given.get("initial_arrays"), ArrayRecord):
        raise InputError(
            f"{type(strategy).__name__}.start must take the model as `initial_arrays`."
        )
    return given


def _proceed(
    start: Callable[..., Any],
    strategy: Strategy,
    given: dict[str, Any],
    player: Any,
    **changes: Any,
) -> Any:
    """The app's own loop, on a double of its strategy that shares its state and passes steps on."""
    steps = {name: staticmethod(getattr(player, name)) for name in _STEPS}
    double: Any = object.__new__(type(type(strategy).__name__, (type(strategy),), steps))
    double.__dict__ = vars(strategy)
    return start(double, **given | changes)


def _legacy_loop(
    *,
    grid: Grid,
    server: Server | None = None,
    config: ServerConfig | None = None,
    strategy: Any = None,
    client_manager: Any = None,
) -> None:
    """A `server_fn`'s strategy in the message API's loop."""
    if server is not None:
        if type(server) is not Server:
            raise InputError(
                f"The app has a {type(server).__name__} of its own, which is not supported."
            )
        strategy, client_manager = server.strategy, server.client_manager()
    config, adapter = config or ServerConfig(), LegacyAdapter(strategy or FedAvg(), client_manager)
    try:
        arrays = adapter.initial_arrays(grid, ask=True)
    except ValueError as error:
        raise InputError(f"The app's first model can't be had from a client: {error}") from error
    if not arrays:
        raise InputError("The app has no first model. Give its strategy initial_parameters.")
    adapter.start(grid, arrays, config.num_rounds, config.round_timeout or TIMEOUT)
