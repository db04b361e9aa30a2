"""All that the simulated clients need. It travels to each worker once."""

from dataclasses import dataclass
from typing import Any

from fedinspect.arrays import Array, Rows
from fedinspect.config import Misbehaviour, PrivacyConfig
from fedinspect.contribution.metrics import Metric
from fedinspect.models.network import Network
from fedinspect.models.training import Recipe


@dataclass(frozen=True)
class ClientSetup:
    network: Network
    recipe: Recipe
    rows: Rows
    """Every client's rows, one client after the other."""
    starts: Array
    validation: Rows
    seed: int
    secure: bool
    keep_updates: bool
    dropout: float
    misbehaviour: dict[int, list[Misbehaviour]]
    privacy: PrivacyConfig | None
    metric: Metric
    renormalise: bool
    app: Any
    """The user's own, if there is one."""
    mods: list[Any]

    def rows_of(self, client: int) -> Rows:
        return self.rows[self.starts[client] : self.starts[client + 1]]
