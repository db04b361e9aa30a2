"""`worth`: an estimate of `retrained` from one run, by masked projection.

The validation rows are cut into strata: classes, or quantiles of the targets. In some rounds each
update is projected on two gradients for each stratum: that of its own rows, and that of all kinds
of rows given its labels. A client's update is then explained as a mix of these, which says how many
rows of each stratum it holds, and how many of its labels say nothing of their rows. A learning
curve turns any coalition's mix into an accuracy, and `worth` is the Shapley value of that game.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.special import expit, logit

from fedinspect.arrays import Array, Rows
from fedinspect.contribution.game import Game
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.rows_objective import RowsObjective
from fedinspect.contribution.score import Score, Setting
from fedinspect.contribution.shapley import MOST_PLAYERS, shapley_values
from fedinspect.errors import InputError
from fedinspect.models.tasks import LOSS, Classification
from fedinspect.results.rounds import RoundRecord
from fedinspect.results.run import ScoreTotals
from fedinspect.seeds import generator

FIRST_ROUNDS = 4
"""All of these are measured. Round `t` is with probability `FIRST_ROUNDS / t`, so none is safe."""
_MOST_STRATA, _QUANTILES, _ROWS_IN_STRATUM = 50, 4, 256
_MOST_DIRECTION_VALUES = 2**28
_RIDGE = 0.03
# An update that differs from a multiple of the last step by less than this part is a copy.
_COPY = 0.01
_RAREST = 0.003
_COALITIONS = 2**14

CURVE = np.array(
    [
        [1.76, 0.43, -0.29, 0.72, -0.03, 2.46, 1.23],
        [0.31, -0.33, 1.68, -0.3, 0.07, -0.15, -0.25],
        [-1.52, -0.17, 0.3, -0.29, 2.17, -2.47, 0.22],
    ]
)
"""The weights of `Mixes.features`, and last what a stratum gains from being guessed. The first row
always counts, the second with what is still to be learnt, and the third with few strata."""
# It was fitted on development seeds, and experiments/fit_worth.py fits it anew.


class Worth(Score):
    """What a client is worth to the final model, as a server can estimate it."""

    name, meaning, computed_by, real = "worth", "worth", "the server, by masked projection", True
    by_class, needs_updates, needs_last_step = True, False, True

    def check(self, setting: Setting) -> None:
        objective = setting.objective
        if not isinstance(objective, RowsObjective):
            raise InputError(
                "The worth score needs the server's validation rows and a model that it can "
                "differentiate. For a Flower app, name a contribution.objective."
            )
        if setting.clients > MOST_PLAYERS:
            raise InputError(f"The worth score is limited to {MOST_PLAYERS} clients.")
        if 4 * setting.size > _MOST_DIRECTION_VALUES:
            largest = _MOST_DIRECTION_VALUES // 4
            raise InputError(f"The worth score is limited to models of {largest:,} weights.")
        room = min(setting.directions, _MOST_DIRECTION_VALUES // setting.size) // 2
        self._objective = objective
        self._strata = strata_of(objective, max(2, min(room, _MOST_STRATA)))
        self.most_directions = 2 * (int(self._strata.max()) + 1)
        if self.most_directions < 4:
            raise InputError("The worth score needs validation rows with more than one label.")
        super().check(setting)

    def direction_count(self, number: int, seed: int) -> int:
        measured = generator(seed, "worth", number).random() < FIRST_ROUNDS / number
        return self.most_directions * measured

    def directions(self, round: Round) -> Sequence[Array]:
        middle = round.start + (round.mean_change / 2).astype(round.start.dtype)
        found = [self._objective.on(rows).gradient(middle) for rows in self._probes(round.seed)]
        last_step = round.start - round.previous
        # NumPy's own loop: BLAS would round differently with another number of threads.
        self._gram = np.array([[np.einsum("i,i", a, b, dtype=float) for a in found] for b in found])
        self._echo = np.array([np.einsum("i,i", one, last_step, dtype=float) for one in found])
        return found

    def values(self, round: Round, products: Values | None) -> Values | None:
        """A round has no values of its own, only what `total` needs."""
        if products is None or not (size := np.trace(self._gram)):
            return None
        found, echo = products.values / round.shares, self._echo
        new = found - np.outer(echo, echo @ found / (echo @ echo or 1))
        trained = np.linalg.norm(new, axis=0) > _COPY * np.linalg.norm(found, axis=0)
        details = {"products": found * trained / size, "gram": self._gram / size}
        unknown = np.full(len(round.shares), np.nan)
        return Values(unknown, None, len(found), None, products.unverified, products.note, details)

    def total(self, rounds: Sequence[RoundRecord], rows: Array) -> ScoreTotals:
        game = self.game(rounds, rows)
        scored = [record.scores[self.name] for record in rounds if self.name in record.scores]
        notes = sorted({score.note for score in scored if score.note})
        if isinstance(game, str):
            return self.totals(np.full(len(rows), np.nan), notes=notes or [game])
        values = shapley_values(Game(len(rows), game.values), budget=_COALITIONS).values
        if unseen := game.mixes.unseen.sum():
            notes.append(f"by rows alone for {unseen} clients, which were in no measured round")
        return self.totals(
            values * game.gain / values.sum(),
            estimated=True,
            unverified_rounds=super().total(rounds, rows).unverified_rounds,
            evaluations=sum(score.evaluations for score in scored),
            notes=notes,
        )

    def game(self, rounds: Sequence[RoundRecord], rows: Array) -> LearningCurve | str:
        """The game that the rounds suggest, or why there is none."""
        if len(rows) > MOST_PLAYERS:
            return f"missing, since it is limited to {MOST_PLAYERS} clients"
        mixes = mixes_of(rounds, self.name, rows, self.most_directions)
        if mixes is None:
            return "missing, since no round was measured"
        final, trivial = rounds[-1].summary, self._objective.trivial().metrics
        baseline = max(trivial[str(self._objective.headline)], 0)
        gain, sizes = (
            (final.headline or 0) - baseline,
            np.bincount(self._strata) / len(self._strata),
        )
        if gain <= 1e-9 or not mixes.rows.any():
            return "missing, since the final model is no better than guessing"
        accuracy = sizes.max() + (1 - sizes.max()) * gain / (1 - baseline)
        return LearningCurve(
            mixes, sizes, accuracy, min((final.loss or 0) / trivial[LOSS], 1), gain
        )

    def _probes(self, seed: int) -> list[Rows]:
        """Each stratum's rows, and then for each stratum any rows with its labels."""
        data, random = self._objective.data, np.random.default_rng(seed)
        order = random.permutation(len(data))
        members = [order[self._strata[order] == one] for one in range(self.most_directions // 2)]
        any_rows = data[order[:_ROWS_IN_STRATUM]]
        return [
            *(data[own[:_ROWS_IN_STRATUM]] for own in members),
            *(Rows(any_rows.x, data.y[random.choice(own, len(any_rows))]) for own in members),
        ]


def strata_of(objective: RowsObjective, most: int) -> Array:
    """Each validation row's stratum. Classes share one where there are too many."""
    labels = objective.data.y
    if isinstance(objective.task, Classification):
        return np.unique(labels, return_inverse=True)[1] % most
    centred = (labels - labels.mean(axis=0)) * objective.task.unit_weights(labels) ** 0.5
    along = centred @ np.linalg.svd(centred, full_matrices=False)[2][0]
    edges = np.quantile(along, np.linspace(0, 1, min(most, _QUANTILES) + 1)[1:-1])
    cuts = np.searchsorted(edges, along, "left" if edges[0] < along.max() else "right")
    return np.unique(cuts, return_inverse=True)[1]


@dataclass(frozen=True)
class Mixes:
    """What the clients seem to hold."""

    parts: Array
    """By (client, direction), the share of its rows: informative ones first, and then the rest."""
    rows: Array
    """Each client's, less the part of the rounds in which it was absent or didn't train."""
    gram: Array
    unseen: Array

    def features(self, coalitions: Array) -> tuple[Array, Array]:
        """Features by (coalition, stratum, feature), and the odds that a stratum is guessed."""
        count, gram, weights = len(self.gram) // 2, self.gram, coalitions * self.rows
        lengths = np.sqrt(np.diag(gram)[:count]).clip(1e-12)
        total = weights.sum(axis=1, keepdims=True).clip(1)
        held = weights @ self.parts
        labels = (held[:, :count] + held[:, count:]) / total + _RAREST
        squares = np.square(labels).sum(axis=1, keepdims=True)
        # A row teaches its own stratum, and in part those with a like gradient.
        near = (
            held[:, :count] @ np.maximum(gram[:count, :count] / np.outer(lengths, lengths), 0) ** 2
        )
        # FedAvg counts a large client twice, by its weight and by its steps.
        step = (weights * self.rows**0.5) @ self.parts
        pushes = step @ gram
        length = np.sqrt((pushes * step).sum(axis=1, keepdims=True)).clip(1e-12)
        features = np.broadcast_arrays(
            pushes[:, :count] / lengths / length,
            np.log(labels / np.sqrt((squares - labels**2) / (count - 1))),
            np.log(near + 1),
            np.log((weights @ self.rows)[:, None].clip(1) / total),
            np.log((held[:, :count].sum(axis=1, keepdims=True) + 1) / (total + 1)),
            np.log(near / total + _RAREST),
        )
        return np.stack(features, axis=-1), labels**2 / squares


def mixes_of(rounds: Sequence[RoundRecord], name: str, rows: Array, size: int) -> Mixes | None:
    """The mixes of gradients that best explain each client's products, by least squares."""
    products, gram = np.zeros((len(rows), size)), np.zeros((size, size))
    present, measured, trained = np.zeros((3, len(rows)))
    for record in rounds:
        present[record.clients] += 1
        details = record.scores[name].details if name in record.scores else {}
        if len(details.get("gram", [])) == size**2:
            found = np.array(details["products"], float).reshape(size, -1).T
            known = np.isfinite(found).all(axis=1)
            clients = np.array(record.clients)[known]
            products[clients] += found[known]
            measured[clients] += 1
            trained[clients] += found[known].any(axis=1)
            gram += np.reshape(np.array(details["gram"]), (size, size))
    if not measured.any():
        return None
    root = np.linalg.cholesky(gram + _RIDGE * np.trace(gram) / size * np.eye(size))
    targets = solve_triangular(root, products.T, lower=True).T
    parts = np.array([nnls(root.T, target)[0] for target in targets])
    # An update that no mix explains teaches nothing. Lengths are ignored, so scaling can't pay.
    parts[~parts.any(axis=1), size // 2 :] = 1
    parts /= parts.sum(axis=1, keepdims=True)
    unseen = measured == 0
    parts[unseen] = np.average(parts[~unseen], axis=0, weights=rows[~unseen] + 1)
    effort = present / present.max() * np.where(unseen, 1, trained / measured.clip(1))
    return Mixes(parts, rows * effort, gram, unseen & (present > 0))


@dataclass(frozen=True)
class LearningCurve:
    """A coalition's accuracy over the strata, from how its mix differs from that of all clients."""

    mixes: Mixes
    sizes: Array
    """Each stratum's share of the validation rows."""
    accuracy: float
    unlearnt: float
    """The final loss, over that of guessing."""
    gain: float
    """The final model's headline metric, less that of guessing."""
    curve: Array = field(default_factory=lambda: CURVE)

    def values(self, coalitions: Array) -> Array:
        features, guessed = self.mixes.features(
            np.vstack([coalitions, np.ones(len(self.mixes.rows))])
        )
        *weights, guessing = [1, self.unlearnt, 2 / len(self.sizes)] @ self.curve
        change = (features[:-1] - features[-1]) @ weights
        right = expit(logit(np.clip(self.accuracy, 0.03, 0.97)) + change)
        values = (right + (1 - right) * guessed[:-1] * guessing) @ self.sizes
        return np.where(coalitions @ self.mixes.rows > 0, values, self.sizes.max())
