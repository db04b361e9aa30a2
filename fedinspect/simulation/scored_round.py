"""One round as the scores see it. Each thing is fetched when first needed, and once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedinspect import plugins
from fedinspect.arrays import Array, Layout
from fedinspect.contribution import peer
from fedinspect.contribution.game import Game, coefficients
from fedinspect.contribution.path import path_direction
from fedinspect.contribution.round import Values
from fedinspect.federation.grid import SimulationGrid
from fedinspect.federation.protocol import TRUE_REPORT, UPDATE
from fedinspect.federation.records import to_record, views
from fedinspect.simulation.coalitions import Bench, Rehearsal
from fedinspect.simulation.score_plan import ScorePlan

# A strategy averages, as far as scores go, if its step is the mean update to within rounding.
_ROUNDING = 1e-5


@dataclass
class ScoredRound:
    plan: ScorePlan
    bench: Bench
    grid: SimulationGrid
    secure: Any
    rehearsal: Rehearsal | None
    nodes: list[int]
    shares: Array
    start: Array
    end: Array
    before: float
    after: float
    seed: int

    def __post_init__(self) -> None:
        self.budget = self.plan.budget
        self.disputes: list[tuple[int, int]] = []
        self.replayed = False
        self._layout: Layout = self.bench.judge.evaluator.network.layout

    @cached_property
    def updates(self) -> Array:
        return np.stack(
            [
                share * self._change(node)
                for node, share in zip(self.nodes, self.shares, strict=True)
            ]
        )

    @cached_property
    def game(self) -> Game:
        part, count = self.bench.part, len(self.nodes)
        if self.rehearsal is not None and not self._averaged:
            self.replayed = True
            size = len(part.take(self.start))
            game = Game(count, lambda rows: self.bench.values(rows, self._replayed_model, size))
        else:
            changes = np.stack(
                [part.take(self._change(node)) for node in self.nodes], dtype=np.float32
            )
            values = self.bench.values_of_sums(part.take(self.start), changes)
            game = Game(
                count, lambda rows: values(coefficients(rows, self.shares, self.plan.renormalise))
            )
        game.learn(np.array([[False] * count, [True] * count]), np.array([self.before, self.after]))
        if self.plan.reports and not self.replayed:
            self._learn_from_clients(game)
        return game

    def reported(self, name: str) -> Array:
        if name not in self.plan.reports:
            raise ValueError(f"A score must declare the report {name!r} with About(reports=...).")
        return np.array(
            [self._reports.get(node, {}).get(name, np.nan) for node in self.nodes], float
        )

    def projected(self, name: str) -> Values:
        return self._projections[name]

    def _change(self, node: int) -> Array:
        """The simulator's own look into a client's state: it never passes through a message."""
        return views(self.grid.states[node].array_records[UPDATE])[0]

    @cached_property
    def _mean_change(self) -> Array:
        if self.secure is not None:
            return self.secure.mean_update
        pairs = zip(self.nodes, self.shares.tolist(), strict=True)
        return sum(share * self._change(node) for node, share in pairs)  # type: ignore[return-value]

    @cached_property
    def _averaged(self) -> bool:
        return np.allclose(
            self.start + self._mean_change, self.end, rtol=_ROUNDING, atol=_ROUNDING / 100
        )

    @cached_property
    def _queries(self) -> Any:
        ends = (to_record(self._layout.split(weights)) for weights in (self.start, self.end))
        return plugins.load("protocols", "score-queries")(self.grid, self.grid.round, *ends)

    @cached_property
    def _reports(self) -> dict[int, Any]:
        shares = dict(zip(self.nodes, self.shares.tolist(), strict=True))
        return self._queries.reports(shares, self.plan.reports)

    def _learn_from_clients(self, game: Game) -> None:
        """What clients truly found for their own coalitions needn't be evaluated again."""
        for member, node in zip(np.eye(len(self.nodes), dtype=bool), self.nodes, strict=True):
            found: Any = (
                self.grid.states[node].get(TRUE_REPORT, {}) if node in self._reports else {}
            )
            for name, coalition in (("shared.alone", member), ("shared.without", ~member)):
                if name in found:
                    game.learn(coalition[None], np.array([found[name]]))

    def _replayed_model(self, coalition: Array) -> Array:
        assert self.rehearsal is not None
        # Flower's clipping divides by an update's length, so "unchanged" is off by a hair.
        unchanged = self.start.copy()
        unchanged[0] += max(abs(np.spacing(unchanged[0])), 1e-12)
        sent = {
            node: self._layout.split(self.start + self._change(node) if inside else unchanged)
            for node, inside in zip(self.nodes, coalition, strict=True)
            if inside or not self.plan.renormalise
        }
        made = self.rehearsal.model(sent)
        return self.bench.part.take(self.start if made is None else made)

    @cached_property
    def _projections(self) -> dict[str, Values]:
        """Clients answer one request for projections a round, so all scores share it."""
        count, directions, passes = len(self.nodes), [], 0
        if "path" in self.plan.projections:
            direction, passes = self._path_direction()
            directions.append(direction)
        folds = peer.draw_folds(count, self.seed)
        gradients = self._fold_gradients(folds) if "peer" in self.plan.projections else []
        products, unverified = self._project([*directions, *gradients])
        found = {}
        if directions:
            gap = products[0].sum() - (self.after - self.before)
            found["path"] = Values(
                products[0], None, passes, None if np.isnan(gap) else gap, unverified
            )
        if gradients:
            values = peer.judged_by_others(products[len(directions) :], folds)
            found["peer"] = Values(values, evaluations=3 * count, unverified=unverified)
        else:
            note = "missing in a round that had too few clients left to hide their gradients"
            found["peer"] = Values(np.full(count, np.nan), note=note)
        return found

    def _path_direction(self) -> tuple[Array, int]:
        part = self.bench.part
        start, end, after = part.take(self.start), part.take(self.end), self.after
        if not self._averaged:  # the updates add up to their mean, not to the strategy's step
            end = start + part.take(self._mean_change).astype(np.float32)
            after = float(self.bench.judge.values(end[None])[0])
        gradient, passes = path_direction(self.bench.gradients, start, end, after - self.before)
        return part.put(gradient, np.zeros_like(self.start)), passes

    def _fold_gradients(self, folds: Array) -> list[Array]:
        if len(self.nodes) < peer.FEWEST_CLIENTS:
            return []
        members = (np.array(self.nodes)[folds == fold].tolist() for fold in range(peer.FOLDS))
        gradients = [self._queries.fold_gradient(nodes, self._layout.size) for nodes in members]
        return [] if any(gradient is None for gradient in gradients) else gradients

    def _project(self, directions: list[Array]) -> tuple[Array, Array | None]:
        """Products by (direction, participant), and who is unverified."""
        if not directions:
            return np.empty((0, len(self.nodes))), None
        stack = np.stack(directions, dtype=np.float64)
        if self.secure is None:
            products = [np.einsum("dp,p->d", stack, self._change(node)) for node in self.nodes]
            return np.transpose(products) * self.shares, None
        projection = self.secure.project(stack)
        self.disputes = projection.disputes
        unknown = np.full(len(stack), np.nan)
        products = [projection.values.get(node, unknown) for node in self.nodes]
        return np.transpose(products), np.isin(self.nodes, list(projection.unverified))
