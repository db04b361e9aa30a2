"""Whole federations trained again with some of their clients, for the `retrained` score."""

import contextlib
import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord

from fedinspect.arrays import Array, Layout
from fedinspect.config import ContributionConfig
from fedinspect.contribution.objective import Objective, Outcomes
from fedinspect.contribution.retrained import (
    ASSUMED_ROWS,
    FEWEST_REPEATS,
    Retrained,
    federations_needed,
)
from fedinspect.contribution.summary import add_retraining
from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import acting_as_server
from fedinspect.messages.records import named, to_flat, to_record
from fedinspect.progress import Progress
from fedinspect.results.folder import replacing
from fedinspect.results.run import RunRecord
from fedinspect.seeds import derive
from fedinspect.simulation.blueprint import Blueprint, evaluate_round, train_round
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.nodes import Nodes
from fedinspect.simulation.side_effects import files_restored
from fedinspect.simulation.stack import can_stack, train_stack
from fedinspect.strategies import ScoreAware, Scored
from fedinspect.strategies.copies import copied, is_repeatable, stand_in
from fedinspect.strategies.wrapper import layers, name_of
from fedinspect.workers import LocalPool, Pool

# Time is counted in multiplications, so that a result doesn't depend on the machine. These were
# measured on two cores, with the built-in models.
_MULTIPLICATIONS_A_SECOND = 8e10
_COST_OF_A_MESSAGE, _COST_OF_A_STEP, _COST_OF_A_STACKED_STEP = 1e8, 2e7, 2e5
_COST_OF_A_WEIGHT = 40
_QUICK_SECONDS, _MOST_SECONDS = 10, 60
_MOST_FEDERATIONS = 4096
_WEIGHTS_IN_STACK, _USUAL_STACK, _LARGEST_STACK = 4_000_000, 128, 512
# Of the whole run's movement. Secure aggregation's rounding can grow to this over many rounds.
_SAME_MODEL = 0.02

Task = tuple[Array, int, Array]


class Retraining:
    """A run's federations, each trained once and kept in `folder` against a kill."""

    def __init__(
        self,
        blueprint: Blueprint,
        objective: Objective,
        pool: Pool,
        folder: Path | None,
        progress: Progress,
    ) -> None:
        setup = replace(blueprint.nodes, secure=False, as_if_secure=blueprint.nodes.secure)
        self._start_for = blueprint.start_for
        self._blueprint = replace(blueprint, nodes=setup, start_for=None)
        self._objective, self._pool, self._folder, self._progress = (
            objective,
            pool,
            folder,
            progress,
        )
        self._known: dict[tuple[int, bytes], Array] = {}
        """By (repeat, coalition): its value, its loss and its values on resampled rows."""
        self._own_code = False

    def add_to(
        self, result: RunRecord, score: Retrained, config: ContributionConfig, final: Array
    ) -> None:
        """Put the score and its findings into `result`. `final` is the run's own model."""
        count, asked = len(self._blueprint.members), config.scores is not None
        budget = config.federations or self._default_budget(result, config.repeats)
        if asked and config.federations is None:
            budget = max(budget, federations_needed(count, config.repeats, True))
        reason = (
            self._choose_strategy(final, asked)
            if budget >= (fewest := federations_needed(count, FEWEST_REPEATS, False))
            else (
                f"It needs {fewest} federations to be trained again, and the budget is {budget}. "
                "Set contribution.federations, or name it in contribution.scores."
            )
        )
        if reason is not None:
            del result.contribution[score.name]
            result.seconds.pop(score.name, None)
            result.notes.append(f"The {score.name} score was left out. {reason}")
            return
        self._restore()
        rows = config.validation_rows or self._objective.rows
        with (
            files_restored()
            if self._own_code or self._blueprint.nodes.app
            else contextlib.nullcontext()
        ):
            found = score.retrain(
                self,
                count,
                budget,
                config.repeats,
                rows or ASSUMED_ROWS,
                self._blueprint.nodes.seed,
            )
        trivial = self._objective.trivial()
        add_retraining(
            result, found, trivial.metrics.get("loss") if trivial else result.rounds[0].loss
        )
        result.config["contribution"] = {"federations": budget}
        if rows is None:
            result.notes.append(
                f"The evaluation doesn't say how many rows it is of, so the intervals take them to "
                f"be only {ASSUMED_ROWS}. Set contribution.validation_rows."
            )
        if self._own_code:
            result.notes.append(
                f"Retraining ran {name_of(self._blueprint.strategy)}'s own code again."
            )

    def train(self, wanted: Mapping[int, Array]) -> None:
        new = {
            repeat: [
                row for row in rows if row.any() and (repeat, row.tobytes()) not in self._known
            ]
            for repeat, rows in wanted.items()
        }
        for repeat, rows, weights in self._train(new):
            table = _table(self._objective.outcomes(weights))
            self._learn(repeat, rows, table)
            self._save(repeat, rows, table)

    def outcomes(self, coalitions: Array, repeat: int) -> Outcomes:
        self.train({repeat: coalitions})
        found = np.array(
            [self._known[repeat, row.tobytes()] if row.any() else self._empty for row in coalitions]
        )
        return Outcomes(found[:, 0], found[:, 2:], found[:, 1])

    @cached_property
    def _empty(self) -> Array:
        trivial = None if self._objective.trivial() else to_flat(self._blueprint.start)[None]
        return _table(self._objective.outcomes(trivial))[0]

    def _choose_strategy(self, final: Array, asked: bool) -> str | None:
        """Settle on code that is safe to run again and makes the run's model, or say why not."""
        blueprint, given = self._blueprint, self._blueprint.strategy
        if (twin := stand_in(given)) is not None:
            self._blueprint = replace(blueprint, strategy=twin)
            if is_repeatable(given):
                return None
            ((_, _, (again,)),) = self._train({0: [np.ones(len(blueprint.members), bool)]})
            moved = np.linalg.norm(final - to_flat(blueprint.start))
            if np.linalg.norm(again - final) <= _SAME_MODEL * moved:
                return None
        if not asked:
            return (
                f"It would run {name_of(given)}'s own code again, and with it any side effects. If "
                "that does no harm, give the class `repeatable = True`, or name the score in "
                "contribution.scores."
            )
        self._blueprint, self._own_code = (
            replace(blueprint, strategy=stand_in(given, own_code=True) or given),
            True,
        )
        return None

    def _train(self, wanted: Mapping[int, list[Array]]) -> Iterator[tuple[int, Array, Array]]:
        """Some of a repeat's coalitions at a time, with their final weights."""
        blueprint, repeats, tasks = self._blueprint, [], []
        for repeat, coalitions in wanted.items():
            if not coalitions:
                continue
            seed = (
                derive(blueprint.nodes.seed, "repeat", repeat) if repeat else blueprint.nodes.seed
            )
            start = (
                self._start_for(seed) if repeat and self._start_for else to_flat(blueprint.start)
            )
            # Larger stacks spread each call's cost wider, but leave fewer tasks for the workers.
            size = min(max(_USUAL_STACK, len(coalitions) // 4), _LARGEST_STACK)
            size = max(1, min(size, _WEIGHTS_IN_STACK // len(start)))
            count = math.ceil(len(coalitions) / (size if can_stack(blueprint) else 1))
            tasks += [(piece, seed, start) for piece in np.array_split(np.array(coalitions), count)]
            repeats += [repeat] * count
        if not tasks:
            return
        aware = any(isinstance(layer, ScoreAware) for layer in layers(blueprint.strategy))
        trained = self._pool.map(
            _train_piece,
            tasks,
            self._pool.share((blueprint, self._objective if aware else None, self._own_code)),
            # Users' code, and a strategy's objective, may not bear being run side by side.
            threads=blueprint.nodes.app is None and not (aware or self._own_code),
        )
        shown = self._progress(trained, "Retraining", len(tasks))
        yield from zip(repeats, (piece for piece, _, _ in tasks), shown, strict=True)

    def _default_budget(self, result: RunRecord, repeats: int) -> int:
        """All federations if that is quick; else enough for estimates, within about a minute."""
        count, seconds = len(self._blueprint.members), max(self._seconds_for_one(result), 1e-6)
        enough = 2 * federations_needed(count, repeats, True)
        wanted = min(max(enough, _QUICK_SECONDS / seconds), _MOST_SECONDS / seconds)
        exact = 2 ** min(count, 62) - 1 + (count + 1) * (repeats - 1)
        return int(min(wanted, exact, max(enough, _MOST_FEDERATIONS)))

    def _seconds_for_one(self, result: RunRecord) -> float:
        """Of a federation with three quarters of the clients."""
        blueprint, data = self._blueprint, self._blueprint.nodes.data
        if data is None or blueprint.nodes.app is not None:  # only the clock knows a user's client
            return 0.75 * result.seconds["training"]
        messages = sum(summary.participants for summary in result.rounds)
        rows = len(data.training.rows) / len(blueprint.names)
        steps = data.recipe.epochs * math.ceil(rows / data.recipe.batch_size)
        evaluator = data.model.evaluator(data.validation)
        size = len(evaluator.part.take(data.model.initial))
        stacked = can_stack(
            replace(blueprint, strategy=stand_in(blueprint.strategy) or blueprint.strategy)
        )
        step = _COST_OF_A_WEIGHT * size + (_COST_OF_A_STACKED_STEP if stacked else _COST_OF_A_STEP)
        passes = 3 * data.recipe.epochs * rows * evaluator.cost / len(data.validation)
        message = 0 if stacked else _COST_OF_A_MESSAGE + _COST_OF_A_WEIGHT * data.model.layout.size
        total = 0.75 * messages * (steps * step + passes + message) + (self._objective.cost or 0)
        return total / _MULTIPLICATIONS_A_SECOND

    def _learn(self, repeat: int, coalitions: Array, table: Array) -> None:
        self._known |= {
            (repeat, c.tobytes()): row for c, row in zip(coalitions, table, strict=True)
        }

    def _save(self, repeat: int, coalitions: Array, table: Array) -> None:
        if self._folder is not None:
            self._folder.mkdir(exist_ok=True)
            name = f"{repeat}-{derive(np.packbits(coalitions).tobytes().hex()):08x}.npz"
            with replacing(self._folder / name) as partial:
                np.savez(partial, repeat=repeat, coalitions=coalitions, table=table)

    def _restore(self) -> None:
        for path in sorted(self._folder.glob("[0-9]*.npz")) if self._folder else ():
            # A damaged file fails its checksum, and its federations are trained again.
            with (
                contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
                np.load(path, allow_pickle=False) as stored,
            ):
                self._learn(int(stored["repeat"]), stored["coalitions"], stored["table"])


def _table(outcomes: Outcomes) -> Array:
    return np.column_stack([outcomes.values, outcomes.losses, outcomes.resampled])


def _train_piece(shared: tuple[Blueprint, Objective | None, bool], task: Task) -> Array:
    (blueprint, objective, evaluates), (coalitions, seed, start) = shared, task
    among_all = np.zeros((len(coalitions), len(blueprint.names)), bool)
    among_all[:, blueprint.members] = coalitions
    with acting_as_server():
        if can_stack(blueprint):
            return train_stack(blueprint, among_all, seed, start)
        arrays = to_record(Layout.of(named(blueprint.start)).named(start))
        return np.stack(
            [_train_one(blueprint, row, seed, arrays, objective, evaluates) for row in among_all]
        )


def _train_one(
    blueprint: Blueprint,
    coalition: Array,
    seed: int,
    arrays: ArrayRecord,
    objective: Objective | None,
    evaluates: bool,
) -> Array:
    """One coalition's final weights, by the run's own strategy and clients."""
    if blueprint.frozen:
        blueprint = replace(
            blueprint, frozen=ArrayRecord({key: arrays[key] for key in blueprint.frozen})
        )
    steered = blueprint.steered(
        copied(blueprint.strategy), np.flatnonzero(coalition).tolist(), seed
    )
    strategy = Scored(steered, objective, scores=[], seed=seed)
    nodes = Nodes(replace(blueprint.nodes, seed=seed))
    grid = SimulationGrid(nodes, len(coalition), LocalPool(1), blueprint.run_config)
    configs: Any = [
        ConfigRecord(dict(one)) for one in (blueprint.train_config, blueprint.evaluate_config)
    ]
    # It may diverge, or have too few clients for its strategy: it then keeps its last model.
    with contextlib.suppress(InputError, IndexError, ValueError), np.errstate(all="ignore"):
        for number in range(1, blueprint.rounds + 1):
            train_round(strategy, grid, number, strategy.arrays or arrays, configs[0])
            if evaluates:
                evaluate_round(strategy, grid, number, strategy.arrays, configs[1])
    return to_flat(strategy.arrays or arrays)
