"""A simulated federation: a strategy within `Scored`, with what only a simulator knows."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array
from fedinspect.clients import allowance
from fedinspect.clients.trainer import unused
from fedinspect.config import Config, ContributionConfig
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.retrained import Retrained
from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.messages.names import EXAMPLES, TRUE_REPORT, UPDATE
from fedinspect.messages.records import to_flat, views
from fedinspect.progress import Progress
from fedinspect.report.result import Result
from fedinspect.report.wording import listed
from fedinspect.results.rounds import RoundRecord
from fedinspect.simulation import behaviour
from fedinspect.simulation.blueprint import Blueprint, evaluate_round
from fedinspect.simulation.direct import can_skip_messages, train_directly
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.nodes import Nodes
from fedinspect.simulation.privacy import add_what_is_not_covered
from fedinspect.simulation.retraining import Retraining
from fedinspect.simulation.strategy import clients_a_round
from fedinspect.strategies import Scored, SecureAggregation
from fedinspect.strategies.participants import Oracle
from fedinspect.strategies.sum_only import weighted_by
from fedinspect.workers import Pool


class Federation:
    """Building it checks every setting, so nothing is refused once training has begun.

    `strategy` is the one to run, in the state of the blueprint's. A Flower app has its `grid`, and
    may have its own `secure` wrapper.
    """

    def __init__(
        self,
        config: Config,
        blueprint: Blueprint,
        strategy: Strategy,
        objective: Objective | None,
        pool: Pool,
        grid: SimulationGrid | None = None,
        secure: SecureAggregation | None = None,
    ) -> None:
        self._config, self.blueprint, self.strategy, self._pool = config, blueprint, strategy, pool
        settings, setup = config.contribution or ContributionConfig(), blueprint.nodes
        self._steered = blueprint.steered(strategy, blueprint.members, config.seed)
        count = min(len(blueprint.members), clients_a_round(strategy, len(blueprint.names)))
        oracle = Oracle(
            names={FIRST_NODE + client: blueprint.names[client] for client in blueprint.members},
            update_of=self._update_of,
            found_by=self._found_by,
            own_rows=setup.data is not None,
            can_retrain=True,
            local_noise=setup.privacy is not None,
        )
        self.scored = Scored(
            self._secured(count, secure) if setup.secure else self._steered,
            objective,
            scores=settings.scores if config.contribution else [],
            renormalise=settings.renormalise,
            budget=settings.budget,
            seed=config.seed,
            timeout=config.federation.timeout,
            oracle=oracle,
        )
        self.scored.arrays = blueprint.start
        self._count = count
        self.grid = grid or SimulationGrid(
            Nodes(setup), len(blueprint.names), pool, blueprint.run_config
        )
        self._prepare()
        self.train_config = ConfigRecord(dict(blueprint.train_config))
        self.evaluate_config = ConfigRecord(dict(blueprint.evaluate_config))
        self.notes: list[str] = []

    @property
    def weights(self) -> Array:
        return to_flat(self.scored.arrays)

    @property
    def has_stalled(self) -> bool:
        """Whether `federation.patience` rounds have passed since the best model so far."""
        history, patience = self.scored.history, self._config.federation.patience
        return bool(patience and history and len(history) - 1 - self._best_round >= patience)

    @property
    def _best_round(self) -> int:
        return max(self.scored.history, key=lambda one: one.summary.eval or 0).summary.round

    def keep_scores_of(self, history: Sequence[RoundRecord]) -> None:
        """Go on with the scores of stored rounds, should the defaults have changed since."""
        settings, scores = self._config.contribution, self.plan.scores
        stored = {name: None for record in history for name in record.scores}
        if settings and settings.scores is None and stored and stored.keys() - scores.keys():
            whole_run = [score for score in scores.values() if isinstance(score, Retrained)]
            self.scored.wanted = [*whole_run, *stored]
            self._prepare()

    def play(self) -> None:
        """The next round. The first call only evaluates the untrained model."""
        scored = self.scored
        if number := len(scored.history):
            self._train(number)
            self.check_round()
        else:
            scored.begin(scored.arrays)
        if evaluate := scored.recording(None):
            evaluate(number, scored.arrays)
        if number:
            evaluate_round(scored, self.grid, number, scored.arrays, self.evaluate_config)
        self.grid.end_round()

    def _train(self, number: int) -> None:
        scored, grid = self.scored, self.grid
        asked = list(scored.configure_train(number, scored.arrays.copy(), self.train_config, grid))
        unread = all(isinstance(score, Retrained) for score in self.plan.scores.values())
        skips = asked and unread and can_skip_messages(self.blueprint)
        if skips and (found := train_directly(self.blueprint, grid, asked, scored.arrays)):
            arrays, rows, loss = found
            scored.take_mean(number, arrays, rows, {"train_loss": loss})
        else:
            scored.aggregate_train(number, grid.send_and_receive(asked))

    def check_round(self) -> None:
        """Stop a run in which every client failed, which is a fault of its code or its settings."""
        record = self.scored.history[-1]
        summary, asked = record.summary, len(self.scored.asked)
        if summary.failure and len(summary.faults) == asked > summary.dropouts:
            name, why = next(iter(summary.faults.items()))
            hint = " A config's keys are set in federation.run_config and train_config."
            hint *= why.startswith("KeyError") and self.blueprint.nodes.data is not None
            raise InputError(f"Every client failed in round {summary.round}. {name}: {why}.{hint}")
        self._note_numbers(record)
        keys = self._steered.config_keys | self.blueprint.run_config.keys()
        if self.blueprint.nodes.app is None and (names := ", ".join(map(repr, unused(keys)))):
            note = f"The built-in client has no use for {names}, which it was sent in a config."
            record.notes += [note] * all(note not in one.notes for one in self.scored.history)

    def result(self, folder: Path | None, progress: Progress) -> Result:
        """What the rounds found, and what retraining adds. `folder` keeps its progress."""
        result, played = self.scored.result(), len(self.scored.history) - 1
        if played < self.blueprint.rounds:
            self.blueprint = replace(self.blueprint, rounds=played)  # so coalitions train as long
            why = "the app ended it"
            if self.has_stalled:
                best = self._best_round
                why = f"on the validation rows none was better than that of round {best}"
            result.notes.append(f"Training stopped early, with the model of round {played}: {why}.")
            if result.privacy:
                result.privacy.not_covered.append("the decision to stop early")
        blueprint = self.blueprint
        plans = blueprint.nodes.misbehaviour
        for client, at in zip(result.clients, blueprint.members, strict=True):
            client.behaviour = behaviour.describe(self._config.federation, plans, at)
            if blueprint.nodes.data and not client.rows:  # it was never drawn
                client.rows = len(blueprint.nodes.data.training(at))
        result.notes += self.notes
        if left_out := sorted(set(range(len(blueprint.names))) - set(blueprint.members)):
            names = ", ".join(blueprint.names[at] for at in left_out)
            result.notes.append(f"federation.exclude left out {names}, all else being equal.")
        score = next((s for s in self.plan.scores.values() if isinstance(s, Retrained)), None)
        if score is not None:
            began, objective = time.perf_counter(), self.scored.objective
            assert objective is not None
            assert self._config.contribution is not None
            retraining = Retraining(blueprint, objective, self._pool, folder, progress)
            retraining.add_to(result, score, self._config.contribution, self.weights)
            if score.name in result.contribution:
                result.seconds[score.name] = time.perf_counter() - began
        add_what_is_not_covered(result, self._config.federation.baselines)
        return result

    def _note_numbers(self, record: RoundRecord) -> None:
        """Say in which round a deployed node would first have refused to tell more."""
        start = "A deployed node gives at most"
        if not (self.blueprint.nodes.secure and any(s.real for s in self.plan.scores.values())):
            return
        counts = {
            node: allowance.given(self.grid.states.get(node, {})) for node in self.scored.asked
        }
        over = [self.scored.names[n] for n in sorted(counts) if counts[n] > allowance.MOST_NUMBERS]
        if over and not any(n.startswith(start) for one in self.scored.history for n in one.notes):
            record.notes.append(
                f"{start} {allowance.MOST_NUMBERS:,} numbers in a run, unless its ScoreMod allows "
                f"more. From round {record.summary.round}, {listed(over)} would have refused."
            )

    def _prepare(self) -> None:
        """Settle the scores, and have the nodes keep their updates if those need them."""
        setup = self.blueprint.nodes
        self.plan = self.scored.prepare(self._count, len(to_flat(self.blueprint.start)))
        keep = any(score.needs_updates for score in self.plan.scores.values())
        asked = bool(self.plan.reports) and setup.data is not None
        self.grid.attach(Nodes(replace(setup, keep_updates=keep if setup.secure else asked)))

    def _secured(self, count: int, own: SecureAggregation | None) -> SecureAggregation:
        federation, setup = self._config.federation, self.blueprint.nodes
        if count < 2:
            raise InputError(
                "Secure aggregation needs two clients a round. Set federation.secure = false."
            )
        if own is not None:
            own.strategy = self._steered
            return own
        rows = None
        if setup.data and setup.app is None and weighted_by(self.strategy) == EXAMPLES:
            rows = setup.data.rows_by_node
        return SecureAggregation(
            self._steered,
            sum_only=federation.sum_only,
            quorum=federation.quorum,
            colluding=federation.colluding,
            rows=rows,
            timeout=federation.timeout,
        )

    def _update_of(self, node: int) -> Array:
        """The simulator's own look into a client's state: it never passes through a message."""
        size = sum(math.prod(array.shape) for array in self.scored.arrays.values())
        return views(self.grid.states[node].array_records[UPDATE])[0][:size]

    def _found_by(self, node: int) -> Any:
        return self.grid.states.get(node, {}).get(TRUE_REPORT, {})  # type: ignore[call-overload]
