"""A run's strategy, with what the simulator has to know about it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from flwr.app import ArrayRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy


@dataclass(frozen=True)
class Server:
    name: str
    strategy: Strategy
    """Without secure aggregation. It holds all state that outlasts a round."""
    secure: Any
    """The `SecureAggregation` around it, or None."""
    per_round: int
    averages: bool
    """Whether its new model is just the clients' weighted mean."""
    weighted_by: str
    client_mods: list[Any]
    """The clipping that it counts on clients to do."""
    initial_arrays: Callable[[Grid], ArrayRecord | None]
    """A legacy strategy may bring its own first model."""
