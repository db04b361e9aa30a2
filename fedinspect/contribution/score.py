"""What a score is: what it needs, its values in a round, and its total over a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.round import Round, Values
from fedinspect.errors import InputError
from fedinspect.results.rounds import RoundRecord, with_none
from fedinspect.results.run import Meaning, ScoreTotals

Z_95 = 1.96


@dataclass(frozen=True)
class Setting:
    """What a run can offer its scores.

    Attributes:
        clients: how many take part in a round.
        size: the model's number of weights.
        objective: the server's, if it has one.
        sees_updates: true without secure aggregation, and in the simulator.
        own_rows: whether clients may be able to evaluate on their own rows.
        directions: how many more the updates may be projected on in a round.
        budget: the most coalitions to evaluate in a round.
        can_retrain: whether whole federations can be trained again.
        noise: where privacy noise is added: "central", "local", both or neither.

    Example:
        >>> class Pairs(Score):
        ...     def check(self, setting: Setting) -> None:
        ...         if setting.clients % 2:
        ...             raise InputError("Pairs needs an even number of clients.")
    """

    clients: int
    size: int
    objective: Objective | None
    sees_updates: bool
    own_rows: bool
    directions: int
    budget: int
    can_retrain: bool
    noise: tuple[str, ...] = ()


class Score:
    """A way to credit clients. A plain function of a `Round` will also do.

    Attributes:
        name: under which its values are filed; by default, that which the config gave it.
        meaning: "step" for credit for each round's step, "worth" for what a client is worth to the
            final model, or "comparison" for a score that nobody should act on.
        computed_by: who can compute it under secure aggregation, in words.
        real: whether a real server can have it then.
        reports: the evaluations that it asks clients for, such as "shared.alone".
        most_directions: how many it projects the updates on in a round.

    Raises:
        InputError: from `check`, if the run can't give what it needs.

    Example:
        >>> class Alone(Score):
        ...     computed_by, real, reports = "each client", True, ("shared.alone",)
        ...
        ...     def values(self, round, products):
        ...         return Values(round.reported("shared.alone"))
    """

    name: str = ""
    meaning: Meaning = "step"
    computed_by: str = "the simulator only"
    real: bool = False
    reports: tuple[str, ...] = ()
    most_directions: int = 0
    by_class: bool = False
    """Whether its directions show which classes a client holds, and so need its consent."""
    needs_objective: bool = True
    needs_updates: bool = True
    """Whether it reads `Round.game` or `Round.updates`, or asks for reports."""
    needs_last_step: bool = False
    """Whether it reads `Round.previous`, which a checkpoint must then hold."""
    is_reference: bool = False
    """Whether the other scores of each round's step are compared with it."""

    @property
    def reads_own_rows(self) -> bool:
        return any(name.startswith("own") for name in self.reports)

    def check(self, setting: Setting) -> None:
        """Refuse, before any training, a run that can't give it what it needs."""
        if self.needs_objective and setting.objective is None:
            raise InputError(f"The {self.name} score needs an objective on the server.")
        if not self.real and not setting.sees_updates:
            raise InputError(
                f"The {self.name} score needs each update, which secure aggregation hides from a "
                "real server."
            )
        if not setting.own_rows and self.reads_own_rows:
            raise InputError(f"The {self.name} score needs an objective on each client's own rows.")
        if "central" in setting.noise and (self.real or not setting.can_retrain):
            raise InputError(
                f"The {self.name} score would bypass the server's privacy noise, since it reads "
                "the updates before that is added."
            )
        if setting.noise and self.reads_own_rows:
            raise InputError(
                f"The {self.name} score would bypass the privacy noise, since it reads the "
                "clients' own rows."
            )
        if self.most_directions > setting.directions:
            raise InputError(
                f"The {self.name} score would reveal too much of an update of only {setting.size} "
                "weights under secure aggregation."
            )

    def direction_count(self, number: int, seed: int) -> int:
        """How many directions it will give in that round. Clients are told before they upload."""
        return self.most_directions

    def directions(self, round: Round) -> Sequence[Array]:
        """The vectors on which each participant's `U_i` is to be projected."""
        return []

    def values(self, round: Round, products: Values | None) -> Values | Array | None:
        """Its values in a round, or None if it has none there.

        `products` holds `<direction, U_i>` by (direction, participant), if it gave directions.
        """
        raise NotImplementedError

    def total(self, rounds: Sequence[RoundRecord], rows: Array) -> ScoreTotals:
        """Its sum over the rounds, with zero for those that a client missed."""
        count = len(rows)
        table, variances = np.zeros((len(rounds), count)), np.zeros(count)
        present, unverified = np.zeros(count, int), np.zeros(count, int)
        found = [record.scores.get(self.name) for record in rounds]
        for row, record, score in zip(table, rounds, found, strict=True):
            row[record.clients] = np.nan if score is None else np.array(score.values, float)
            present[record.clients] += 1
            if score is not None:
                variances[record.clients] += score.variances or 0
                unverified[np.array(record.clients)[score.unverified]] += 1
        scored = [score for score in found if score is not None]
        missing = np.isnan(table).sum(axis=0)
        totals = np.where((missing == present) & (present > 0), np.nan, np.nansum(table, axis=0))
        margins = Z_95 * np.sqrt(variances)
        gaps = [None if score is None else score.gap for score in found]
        return self.totals(
            totals,
            margins if any(score.variances is not None for score in scored) else None,
            by_round=[with_none(row) for row in table],
            missing_rounds=missing.tolist(),
            unverified_rounds=unverified.tolist(),
            gaps=gaps if any(gap is not None for gap in gaps) else [],
            evaluations=sum(score.evaluations for score in scored),
            notes=sorted({score.note for score in scored if score.note}),
        )

    def totals(self, values: Array, margins: Array | None = None, **fields: Any) -> ScoreTotals:
        """A run's values as they are stored, with half the width of their intervals."""
        ends = None if margins is None else np.nan_to_num([values - margins, values + margins])
        usual = {
            "values": with_none(values),
            "intervals": None if ends is None else ends.T.tolist(),
            "estimated": margins is not None,
            "by_round": [],
            "missing_rounds": [0] * len(values),
            "unverified_rounds": [0] * len(values),
            "evaluations": 0,
        }
        about = {"computed_by": self.computed_by, "real": self.real, "meaning": self.meaning}
        return ScoreTotals.model_validate(usual | about | fields)


class FunctionScore(Score):
    """A score from a user's function of a round."""

    needs_objective = False

    def __init__(self, function: Callable[[Round], Values | Array]) -> None:
        self._function = function

    def values(self, round: Round, products: Values | None) -> Values | Array:
        return self._function(round)
