"""One round as a score sees it, and what a score gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.game import Game, coefficients
from fedinspect.contribution.objective import Objective

# A strategy averages, as far as scores go, if its step is the mean update to within rounding.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class Values:
    """A score's values in one round.

    Attributes:
        values: by participant. NaN means that it can't be known, and never becomes a number.
        variances: where the values are estimated.
        evaluations: how many models were evaluated for them.
        gap: their sum less the round's gain, for scores that should add up to it.
        unverified: by participant, whether a value rests on one node's word.
        note: why values are missing, to follow "<score> is".
        details: arrays that `Score.total` needs of this round.

    Example:
        >>> Values(np.array([0.2, np.nan]), note="missing where a client was silent").evaluations
        0
    """

    values: Array
    variances: Array | None = None
    evaluations: int = 0
    gap: float | None = None
    unverified: Array | None = None
    note: str | None = None
    details: Mapping[str, Array] = field(default_factory=dict)


class Participants(Protocol):
    """What a server can learn of a round's participants, each by its position."""

    def change(self, participant: int) -> Array:
        """Its trained model less the round's. Under secure aggregation only a simulator has it."""

    def reports(self, wanted: Sequence[str]) -> list[Mapping[str, float]] | None:
        """What each says of those evaluations, or None if they needn't be asked."""

    def known_reports(self) -> list[Mapping[str, float]]:
        """What each really found for its reports, where a simulator knows."""

    def mean_gradient(self, members: Array) -> Array | None:
        """Their mean gradient on their own rows, or None if too few are left to hide it."""

    def can_replay(self) -> bool:
        """Whether a copy of the strategy makes the round's model again, with no side effect."""

    def replayed(self, coalition: Array) -> Array:
        """What that copy makes of the members' updates."""


@dataclass
class Round:
    """One round, among the clients whose updates reached the model.

    Attributes:
        number: from 1.
        seed: for a score's random choices in this round.
        clients: each participant's number, which it keeps for the whole run.
        shares: each participant's share of the round's examples.
        start, end: the models `M0` and `M`, as flat vectors.
        previous: the `start` of the round before, for a score with `needs_last_step`.
        before, after: their values by the objective, or NaN without one.
        budget: the most coalitions that a score should evaluate.
        game: coalitions' values, from a boolean matrix with a coalition to a row.
        updates: `U_i`, a participant to a row. Under secure aggregation only a simulator has
            these two.

    Raises:
        InputError: from `game` and `updates`, on a server that can't see the updates.

    Example:
        >>> def update_length(round: Round):
        ...     return np.linalg.norm(round.updates, axis=1)
    """

    number: int
    seed: int
    clients: Array
    shares: Array
    start: Array
    end: Array
    previous: Array
    mean_change: Array
    before: float
    after: float
    budget: int
    renormalise: bool
    participants: Participants
    wanted_reports: Sequence[str]
    objective_or_none: Objective | None
    coalition_model: str = "summed"
    """How `game` made its models: "summed", "replayed", or "summed, with a remainder"."""

    @property
    def objective(self) -> Objective:
        assert self.objective_or_none is not None
        return self.objective_or_none

    @cached_property
    def updates(self) -> Array:
        return np.stack(
            [share * self.participants.change(at) for at, share in enumerate(self.shares)]
        )

    @cached_property
    def averaged(self) -> bool:
        """Whether the new model is the old one plus the mean update."""
        return is_close(self.start + self.mean_change, self.end)

    @cached_property
    def mean_step(self) -> tuple[Array, float]:
        """Where the mean update leads, which is what updates add up to, and the value there."""
        if self.averaged:
            return self.end, self.after
        end = self.start + self.mean_change.astype(self.start.dtype)
        return end, float(self.objective.values(end[None])[0])

    @cached_property
    def game(self) -> Game:
        count, objective = len(self.shares), self.objective
        if not self.averaged and self.participants.can_replay():
            self.coalition_model, size = "replayed", len(objective.part.take(self.start))

            def model_of(coalition: Array) -> Array:
                return objective.part.take(self.participants.replayed(coalition))

            game = Game(count, lambda rows: objective.values_of_each(rows, model_of, size))
            game.learn(self._ends, np.array([self.before, self.after]))
            return game
        self.coalition_model += "" if self.averaged else ", with a remainder"
        game = Game(count, self._summed)
        game.learn(self._ends, np.array([self.before, self.after]))
        # What clients truly found for their own coalitions needn't be evaluated again.
        for member, found in zip(
            np.eye(count, dtype=bool), self.participants.known_reports(), strict=True
        ):
            for name, coalition in (("shared.alone", member), ("shared.without", ~member)):
                if name in found:
                    game.learn(coalition[None], np.array([found[name]]))
        return game

    def reported(self, name: str) -> Array:
        """What each participant says of an evaluation that the score declared; NaN if silent."""
        if name not in self.wanted_reports:
            raise ValueError(f"A score must declare the report {name!r} in its `reports`.")
        if self._reports is not None:
            return np.array([said.get(name, np.nan) for said in self._reports], float)
        members = np.eye(len(self.shares), dtype=bool)
        if self.averaged:
            return self.game(members if name == "shared.alone" else ~members)
        changes = (self.participants.change(at) for at in range(len(members)))
        how = name.partition(".")[2], self.start, self.end
        pairs = zip(changes, self.shares, strict=True)
        models = (report_model(*how, change, share, self.renormalise) for change, share in pairs)
        return np.concatenate([self.objective.values(model[None]) for model in models])

    @cached_property
    def _reports(self) -> list[Mapping[str, float]] | None:
        return self.participants.reports(self.wanted_reports)

    @property
    def _ends(self) -> Array:
        return np.array([[False], [True]]).repeat(len(self.shares), axis=1)

    def _summed(self, coalitions: Array) -> Array:
        return self._values_of_sums(coefficients(coalitions, self.shares, self.renormalise))

    @cached_property
    def _values_of_sums(self) -> Callable[[Array], Array]:
        take = self.objective.part.take
        changes = [take(self.participants.change(at)) for at in range(len(self.shares))]
        return self.objective.values_of_sums(
            take(self.start), np.stack(changes, dtype=self.start.dtype)
        )


def report_model(
    which: str, before: Array, after: Array, change: Array, share: float, renormalise: bool
) -> Array:
    """A model that a client can build from `M0`, `M` and its own `change` to the weights."""
    if which in ("before", "after"):
        return before if which == "before" else after
    if which == "alone":
        return before + (change if renormalise else float(share) * change)
    without = after - float(share) * change
    if renormalise:
        return before + (without - before) / float(1 - share) if share < 1 else before
    return without


def is_close(model: Array, other: Array) -> bool:
    """Whether two models are the same but for rounding."""
    return bool(np.allclose(model, other, rtol=_ROUNDING, atol=_ROUNDING / 100))
