"""What a score is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from fedinspect.arrays import Array
from fedinspect.contribution.game import Game

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Values:
    values: Array
    """By participant. NaN means that it can't be known, and is never turned into a number."""
    variances: Array | None = None
    """Where the values are estimated."""
    evaluations: int = 0
    gap: float | None = None
    """The values' sum less the round's gain, for scores that should add up to it."""
    unverified: Array | None = None
    note: str | None = None


class Round(Protocol):
    """One round, among the clients whose updates reached the model."""

    seed: int
    shares: Array
    """Each participant's share of the round's examples."""
    before: float
    """`eval(M0)` on the validation rows."""
    after: float
    """`eval(M)`."""
    budget: int
    """The most coalitions that a score should evaluate."""

    @property
    def game(self) -> Game:
        """Coalitions' values. Only a simulator has this under secure aggregation."""

    @property
    def updates(self) -> Array:
        """`U_i`, a participant to a row. Only a simulator has this under secure aggregation."""

    def reported(self, name: str) -> Array:
        """What each participant says of an evaluation that the score declared; NaN if silent."""

    def projected(self, name: str) -> Values:
        """`<g, U_i>` for the direction of "path" or of "peer"."""


@dataclass(frozen=True)
class About:
    """Who can compute a score under secure aggregation, and what it needs."""

    computed_by: str = "the simulator only"
    real: bool = False
    """Whether a real server could have it."""
    reports: tuple[str, ...] = field(default=())
    projection: str | None = None
    needs_updates: bool = True

    def __call__(self, score: F) -> F:
        score.about = self  # type: ignore[attr-defined]
        return score


def about(score: Any) -> About:
    return getattr(score, "about", About())
