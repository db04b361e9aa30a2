"""A federation that is ready to train, played one round at a time."""

import time
from typing import Any

import numpy as np
from flwr.app import Message

from fedinspect import plugins
from fedinspect.arrays import Array, Layout
from fedinspect.config import Config
from fedinspect.contribution import metrics
from fedinspect.contribution.round import about
from fedinspect.data.split import Split
from fedinspect.errors import InputError
from fedinspect.federation.flower_internals import FIRST_NODE
from fedinspect.federation.grid import SimulationGrid
from fedinspect.federation.protocol import DROPPED_OUT
from fedinspect.federation.records import to_flat, to_record, views
from fedinspect.federation.rounds import Played, play_round
from fedinspect.federation.server import Server
from fedinspect.models.bert_network import BertNetwork
from fedinspect.models.evaluation import Evaluator
from fedinspect.result import RoundSummary
from fedinspect.seeds import derive
from fedinspect.simulation import behaviour
from fedinspect.simulation.coalitions import Bench, Judge, Rehearsal
from fedinspect.simulation.history import RoundRecord, RoundScore
from fedinspect.simulation.learner import Learner
from fedinspect.simulation.score_plan import plan_scores
from fedinspect.simulation.scored_round import ScoredRound
from fedinspect.simulation.setup import ClientSetup
from fedinspect.workers import Pool


class Federation:
    """Building it checks every setting, so nothing is refused once training has begun."""

    def __init__(self, config: Config, split: Split, learner: Learner, pool: Pool) -> None:
        federation, network = config.federation, learner.network
        self._seed, self._names, self._layout = config.seed, split.names, network.layout
        self.misbehaviour = behaviour.misbehaviour_by_client(federation, split.names)
        rows = dict(enumerate(split.sizes.tolist(), FIRST_NODE))
        initial = network.layout.split(learner.weights)
        self.server: Server = plugins.load("protocols", "server")(
            federation, rows, initial, learner.recipe.learning_rate, network.state_names
        )
        self._evaluator = Evaluator(network, learner.validation)
        self.plan = plan = plan_scores(
            config.contribution,
            self._evaluator,
            self.server.per_round,
            federation.secure,
            self.server.averages,
        )
        if self.server.secure is not None:
            self.server.secure.keep_uploads = bool(plan.projections)
        needs_updates = any(about(score).needs_updates for score in plan.scores.values())
        self._rehearses = not self.server.averages and any(
            not about(s).real for s in plan.scores.values()
        )
        starts = np.concatenate([[0], np.cumsum(split.sizes)])
        vocabulary = (
            len(network.bert.tokenizer.vocabulary) if isinstance(network, BertNetwork) else None
        )
        setup = ClientSetup(
            network=network,
            recipe=learner.recipe,
            rows=behaviour.with_noise(learner.train, starts, config, network.classes, vocabulary),
            starts=starts,
            validation=learner.validation,
            seed=config.seed,
            secure=federation.secure,
            keep_updates=needs_updates or (bool(plan.scores) and not federation.secure),
            dropout=federation.dropout,
            misbehaviour=self.misbehaviour,
            privacy=federation.privacy,
            metric=plan.metric,
            renormalise=plan.renormalise,
            app=federation.client_app and plugins.load("clients", federation.client_app),
            mods=self.server.client_mods,
        )
        self.grid = SimulationGrid(plugins.load("protocols", "clients")(setup), len(rows), pool)
        self._bench = Bench(Judge(self._evaluator, plan.metric), pool)
        self.arrays = self.server.initial_arrays(self.grid) or to_record(initial)
        self._check_model()
        self.history: list[RoundRecord] = []

    @property
    def weights(self) -> Array:
        return to_flat(self.arrays)

    def play(self) -> RoundRecord:
        """The next round. The first call only evaluates the untrained model."""
        began = time.perf_counter()
        record = self._train() if self.history else RoundRecord(summary=self._summary())
        record.seconds = (
            time.perf_counter() - began - sum(s.seconds for s in record.scores.values())
        )
        self.history.append(record)
        self.grid.end_round()
        return record

    def _train(self) -> RoundRecord:
        server, start = self.server, self.weights
        self.grid.round = number = len(self.history)
        rehearsals: list[Rehearsal] = []

        def rehearse(replies: list[Message]) -> None:
            if self._rehearses:
                rehearsals.append(Rehearsal(server.strategy, replies, number, self._seed))

        strategy = server.secure or server.strategy
        played = play_round(strategy, self.grid, number, self.arrays, self._seed, rehearse)
        nodes = []
        if played.arrays is not None:
            self.arrays = played.arrays
            self._check_model()
            nodes = sorted(played.replies if server.secure is None else server.secure.sum.replies)
        weights = np.array(
            [played.replies[node].get(server.weighted_by, 1) for node in nodes], float
        )
        shares = weights / weights.sum() if nodes else weights
        record = RoundRecord(
            summary=self._summary(), clients=[n - FIRST_NODE for n in nodes], shares=shares.tolist()
        )
        if nodes and self.plan.scores:
            scored = ScoredRound(
                plan=self.plan,
                bench=self._bench,
                grid=self.grid,
                secure=server.secure,
                rehearsal=next(iter(rehearsals), None),
                nodes=nodes,
                shares=shares,
                start=start,
                end=self.weights,
                before=self.history[-1].summary.eval,  # type: ignore[arg-type]
                after=record.summary.eval,  # type: ignore[arg-type]
                seed=derive(self._seed, "scores", number),
            )
            self._score(scored, record)
        self._note_events(record, played)
        return record

    def _score(self, scored: ScoredRound, record: RoundRecord) -> None:
        # Projections come first, which frees the uploads. Shapley comes last and reuses the rest.
        def turn(name: str) -> tuple[bool, bool]:
            who = about(self.plan.scores[name])
            return who.projection is None, not who.real

        for name in sorted(self.plan.scores, key=turn):
            began = time.perf_counter()
            found = self.plan.scores[name](scored)
            record.scores[name] = RoundScore.of(
                name, found, len(scored.nodes), time.perf_counter() - began
            )
        record.replayed = scored.replayed
        record.summary.disputes = [(self._name(a), self._name(b)) for a, b in scored.disputes]

    def _note_events(self, record: RoundRecord, played: Played) -> None:
        summary, secure = record.summary, self.server.secure
        errors = {**(secure.sum.rejected if secure else {}), **self.grid.errors}
        summary.participants = len(record.clients)
        summary.dropouts = sum(reason == DROPPED_OUT for reason in errors.values())
        summary.faults = {
            self._name(n): why for n, why in sorted(errors.items()) if why != DROPPED_OUT
        }
        summary.metrics = {
            key: value
            for key, value in played.metrics.items()
            if isinstance(value, int | float) and np.isfinite(value)
        }
        if played.arrays is None:
            summary.failure = (secure and secure.failure) or f"{self.server.name} made no new model"
            if summary.faults and not played.replies and not summary.dropouts:
                name, why = next(iter(summary.faults.items()))
                raise InputError(f"Every client failed in round {summary.round}. {name}: {why}")

    def _summary(self) -> RoundSummary:
        labels, predicted = self._evaluator.labels, self._evaluator.predict(self.weights)
        if not np.isfinite(predicted).all():
            raise InputError(
                f"The model diverged in round {len(self.history)}. Lower the learning rate."
            )
        return RoundSummary(
            round=len(self.history),
            loss=-float(metrics.negative_log_loss(labels, predicted)),
            accuracy=float(metrics.accuracy(labels, predicted)),
            eval=float(self.plan.metric(labels, predicted)) if self.plan.scores else None,
        )

    def _check_model(self) -> None:
        arrays: list[Any] = views(self.arrays)
        if Layout.of(arrays) != self._layout:
            raise InputError(f"{self.server.name} gave arrays that don't have the model's shapes.")
        if not all(np.isfinite(array).all() for array in arrays):
            raise InputError(
                f"{self.server.name} made NaN or infinite weights in round {len(self.history)}. "
                "Lower its learning rate, or the clients'."
            )

    def _name(self, node: int) -> str:
        return self._names[node - FIRST_NODE]
