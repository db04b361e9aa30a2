"""Contribution scores around any Flower strategy, on a real server or in the simulator."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result as FlowerResult
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array, Layout
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.plan import Plan, default_budget, make_plan, score_round
from fedinspect.contribution.round import Round
from fedinspect.contribution.score import Setting
from fedinspect.contribution.summary import summarise
from fedinspect.errors import InputError
from fedinspect.messages.names import ANSWER, EXAMPLES, SPENT
from fedinspect.messages.records import metrics_of, named, to_flat
from fedinspect.messages.updates import update_of
from fedinspect.report.result import Result
from fedinspect.results.rounds import RoundRecord
from fedinspect.results.run import NO_CLIENTS
from fedinspect.secagg.participant import projections_allowed
from fedinspect.seeds import derive

from .copies import stand_in
from .flower_privacy import accounted, adds_noise
from .legacy import LegacyAdapter
from .participants import Oracle, RoundParticipants
from .replay import Replay
from .replies import has_left, weight_of
from .score_aware import ScoreAware
from .screening import Screened, screen
from .secure import TIMEOUT, SecureAggregation
from .spending import privacy_after
from .sum_only import averages, weighted_by
from .summaries import (
    checked_model,
    evaluated,
    finite_metrics,
    nameless,
    note_disputes,
    note_later,
    note_training,
)
from .wrapper import Aggregate, Wrapper, layers, name_of

Evaluate = Callable[[int, ArrayRecord], MetricRecord | None]


class Scored(Wrapper):
    """A strategy that scores the clients of another. It must be the outermost.

    Under `SecureAggregation` it sees no update. Nodes then need `secure_mod`, and `ScoreMod` for
    `worth` and the reported scores. A node that is silent, outdated or misconfigured is left out
    of the round and named in the result.

    Args:
        strategy: any Flower strategy, within `SecureAggregation` or not.
        objective: how good a model is, from `fedinspect.objective`. `peer` and `eee` need none.
        scores: names, `Score`s or functions of a round. By default, those of the usual ones that
            this server can have.
        renormalise: weigh updates within each coalition.
        budget: the most coalitions to evaluate in a round.
        seed: for the scores' random choices. By default it is secret, so that no client can know
            in which rounds it is measured.
        timeout: the seconds to wait for the answers to a question. `start` sets it too.

    Raises:
        InputError: in the first round, for a score that this server can't have or an objective of
            another model; later, if the model becomes NaN.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> strategy = Scored(SecureAggregation(FedAvg()), scores=["peer"])

        After `strategy.start(grid, arrays)`, `strategy.result()` gives the `Result`.
    """

    def __init__(
        self,
        strategy: Strategy,
        objective: Objective | None = None,
        *,
        scores: Sequence[Any] | None = None,
        renormalise: bool = False,
        budget: int | None = None,
        seed: int | None = None,
        timeout: float | None = TIMEOUT,
        oracle: Oracle | None = None,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise InputError("Scored takes a Flower strategy. Put a legacy one in a LegacyAdapter.")
        if objective is not None and not isinstance(objective, Objective):
            raise InputError(
                "The objective must come from fedinspect.objective, or be an Objective."
            )
        super().__init__(strategy := accounted(strategy))
        self.objective, self.wanted, self._renormalise = objective, scores, renormalise
        self._budget, self._timeout, self._oracle = budget, timeout, oracle
        self._given_seed, self._seed = seed, secrets.randbits(64) if seed is None else seed
        chain = layers(strategy)
        self.secure = next((one for one in chain if isinstance(one, SecureAggregation)), None)
        if self.secure is not None:
            self.secure.stays_open = True
        self._aware = [one for one in chain if isinstance(one, ScoreAware)]
        self.plan: Plan | None = None
        self.history: list[RoundRecord] = []
        """From round 0, the model that it started with."""
        self.arrays = ArrayRecord()
        self.previous = ArrayRecord()
        """The model that the last round began with, if a score needs it."""
        self.names: dict[int, str] = dict(oracle.names) if oracle else {}
        """By node, in the order of the clients' numbers in `history`."""
        self.rows: dict[int, float] = {}
        self._examples: dict[int, float] = {}

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord,
        num_rounds: int = 3,
        timeout: float = TIMEOUT,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Evaluate | None = None,
        should_stop: Callable[[int, FlowerResult], bool] | None = None,
    ) -> FlowerResult:
        """Flower's own loop, whose `evaluate_fn` also reaches the result."""
        self.wait_at_most(timeout)
        self.begin(initial_arrays)
        rest = train_config, evaluate_config, self.recording(evaluate_fn), should_stop
        return super().start(grid, initial_arrays, num_rounds, timeout, *rest)

    def result(self) -> Result:
        """The scores and the rounds so far. `Result.save` writes them with their report."""
        if self.plan is None:
            raise InputError("This strategy has not trained yet, so it has no result.")
        rows = np.array([self.rows.get(node, 0) for node in self.names], float)
        record = summarise(
            self.plan,
            self.history,
            list(self.names.values()),
            rows,
            self.objective,
            strategy=name_of(self.strategy),
            renormalise=self._renormalise,
            in_order=self._oracle is not None,
        )
        federation = {"strategy": name_of(self.strategy), "secure": self.secure is not None}
        record.config = {"seed": self._given_seed, "federation": federation}
        return Result.of(record, arrays=named(self.arrays))

    def wait_at_most(self, timeout: float | None) -> None:
        """Wait no longer than that for any step, of secure aggregation too."""
        self._timeout = min(self._timeout or math.inf, timeout or math.inf)
        if self.secure is not None:
            self.secure.timeout = min(self.secure.timeout or math.inf, self._timeout)

    def recording(self, evaluate_fn: Evaluate | None) -> Evaluate | None:
        """An `evaluate_fn`, by default a legacy strategy's, whose metrics are kept."""
        adapters = [one.evaluate for one in layers(self) if isinstance(one, LegacyAdapter)]
        if (evaluate := evaluate_fn or next(iter(adapters), None)) is None:
            return None

        def recorded(number: int, arrays: ArrayRecord) -> MetricRecord | None:
            found = evaluate(number, arrays.copy())
            if self.history:
                self.history[-1].on_server = finite_metrics(found)
            return found

        return recorded

    def begin(self, arrays: ArrayRecord) -> None:
        """Evaluate the first model, as round 0."""
        self.arrays = arrays.copy()
        if self.objective is not None:
            self.objective.bind(Layout.of(named(arrays)))
        if not self.history:
            self.history.append(RoundRecord(summary=evaluated(0, self.arrays, self.objective)))

    def prepare(self, clients: int, size: int) -> Plan:
        """Settle the scores for rounds of so many clients, refusing what can't be had."""
        simulated, objective = self._oracle is not None, self.objective
        setting = Setting(
            clients=clients,
            size=size,
            objective=objective,
            sees_updates=simulated or self.secure is None,
            own_rows=self._oracle is None or self._oracle.own_rows,
            directions=size if self.secure is None else projections_allowed(size),
            budget=self._budget or default_budget(objective, clients, size, averages(self._inner)),
            can_retrain=self._oracle is not None and self._oracle.can_retrain,
            noise=self._noise,
        )
        if "central" in setting.noise and any(one.uses for one in self._aware):
            raise InputError("A strategy that acts on scores would bypass the server's noise.")
        self.plan = make_plan(self.wanted, [s for one in self._aware for s in one.uses], setting)
        return self.plan

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._began, self._grid = time.perf_counter(), grid
        self.begin(arrays)
        self._factors = {
            n: w for one in self._aware for n, w in one.node_weights(server_round).items()
        }
        if not all(0 <= factor < math.inf for factor in self._factors.values()):
            raise InputError("A strategy's node_weights must be numbers from zero up.")
        if self.secure is not None:
            self.secure.factors = self._factors
        chosen = super().configure_train(server_round, arrays, config, grid)
        self.asked = {
            node: one for one in chosen if self._factors.get(node := one.metadata.dst_node_id, 1)
        }
        if self.plan is None and self.asked:
            self.prepare(len(self.asked), sum(math.prod(a.shape) for a in self.arrays.values()))
        if self.secure is not None and self.plan is not None:
            self.secure.sum.want(*self.plan.directions(server_round, self._seed))
        return _grouped(self.asked.values(), server_round)

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies, start = [self._named(reply) for reply in replies], self.arrays
        answered = {one.metadata.src_node_id: one.content for one in replies if one.has_content()}
        spent = {node: one.pop(SPENT) for node, one in answered.items() if SPENT in one}
        replay = self._replay(server_round, replies)
        try:
            arrays, metrics, screened = self._aggregate(server_round, replies)
        except KeyError as error:
            if not (self._noise or spent):
                raise
            raise InputError(
                f"The strategy looks for {error}, but a client's metrics would bypass the privacy "
                "noise and are withheld."
            ) from error
        record, nodes = self._new_record(server_round, arrays, metrics, screened)
        record.privacy = privacy_after(self.history, layers(self), spent, nodes)
        if self.secure is not None:
            note_disputes(record.summary, self.names, self.secure.sum.disputes)
        if nodes and self.plan and self.plan.scores:
            self._score(record, start, nodes, screened, replay)
        if self.secure is not None:
            self.secure.close()
        if self.plan and any(score.needs_last_step for score in self.plan.scores.values()):
            self.previous = start
        self.history.append(record)
        return arrays, metrics

    def take_mean(
        self, number: int, arrays: ArrayRecord, rows: dict[int, float], metrics: Mapping[str, float]
    ) -> None:
        """In place of `aggregate_train`, for a simulator that has averaged by itself."""
        self.rows |= rows
        self.history.append(self._new_record(number, arrays, metrics, Screened(weights=rows))[0])

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        chosen = list(super().configure_evaluate(server_round, arrays.copy(), config, grid))
        chosen = [] if self._noise else chosen
        self._evaluating = {one.metadata.dst_node_id: one for one in chosen}
        return _grouped(chosen, server_round)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        screened, record = screen(self._evaluating, replies, weighted_by(self)), self.history[-1]
        note_later(record.summary, self.names, screened.faults, "its evaluation")
        if screened.weights and not any(screened.weights.values()):
            record.notes.append(
                "No client had rows to evaluate on, so their evaluation is missing."
            )
            return None
        metrics = super().aggregate_evaluate(server_round, screened.replies)
        record.evaluated = finite_metrics({**screened.partial_metrics, **(metrics or {})})
        return metrics

    @property
    def _noise(self) -> tuple[str, ...]:
        """Where privacy noise is known to be added."""
        local = bool(self._oracle and self._oracle.local_noise)
        return ("central",) * adds_noise(self) + ("local",) * local

    @property
    def _inner(self) -> Strategy:
        """The strategy that makes the model."""
        return self.strategy if self.secure is None else self.secure.strategy

    def _named(self, reply: Message) -> Message:
        """Take note of a node's name and size, and take our record out of its reply."""
        node = reply.metadata.src_node_id
        if reply.has_content():
            name = str(reply.content.pop(ANSWER, {}).get("name", ""))  # type: ignore[call-overload]
            if (
                name
                and self._oracle is None
                and self.names.get(node, nameless(node)) == nameless(node)
            ):
                self.names[node] = f"{name} ({node})" if name in self.names.values() else name
            for key in dict.fromkeys((weighted_by(self), EXAMPLES)):
                if (weight := weight_of(reply, key)) > 0:
                    self.rows[node] = weight
            self._examples[node] = metrics_of(reply).get(EXAMPLES, 1)
        return reply

    def _aggregate(
        self, number: int, replies: list[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None, Screened]:
        for node in self.asked:
            self.names.setdefault(node, nameless(node))
        if self.secure is None:
            screened = screen(self.asked, replies, weighted_by(self), self.arrays, self._factors)
            if not screened.weights:
                return None, None, screened
            return *super().aggregate_train(number, screened.replies), screened
        arrays, metrics = super().aggregate_train(number, replies)
        total = self.secure.sum
        weights = {node: total.weights[node] for node in total.replies}
        return arrays, metrics, Screened(weights=weights, faults=total.rejected)

    def _new_record(
        self, number: int, arrays: ArrayRecord | None, metrics: Any, screened: Screened
    ) -> tuple[RoundRecord, list[int]]:
        """Take on the round's model, if it made one. Also gives the nodes whose updates it has."""
        if arrays is not None:
            self.arrays = checked_model(arrays, self.arrays, number, name_of(self.strategy))
        nodes = sorted(screened.weights) if arrays is not None else []
        weights = np.array([screened.weights[node] for node in nodes], float)
        numbers = {node: at for at, node in enumerate(self.names)}
        record = RoundRecord(
            summary=evaluated(number, self.arrays, self.objective),
            clients=[numbers[node] for node in nodes],
            shares=(weights / weights.sum()).tolist() if nodes else [],
        )
        record.summary.metrics = finite_metrics({**screened.partial_metrics, **(metrics or {})})
        note_training(record.summary, self.names, screened.faults, nodes)
        if not self.asked:
            record.summary.failure = NO_CLIENTS
        elif arrays is None:
            failure = self.secure and self.secure.failure
            record.summary.failure = failure or f"{name_of(self.strategy)} made no new model"
        record.seconds = time.perf_counter() - self._began
        return record, nodes

    def _replay(self, number: int, replies: list[Message]) -> Replay | None:
        scores = self.plan.scores.values() if self.plan else []
        if averages(self._inner) or not any(score.needs_updates for score in scores):
            return None
        twin = stand_in(self._inner)
        return twin and Replay(twin, number, self.arrays, replies)

    def _score(
        self,
        record: RoundRecord,
        start: ArrayRecord,
        nodes: list[int],
        screened: Screened,
        replay: Replay | None,
    ) -> None:
        assert self.plan is not None
        number, shares, oracle = record.summary.round, np.array(record.shares), self._oracle
        seen = partial(_update_from, start, screened.models) if self.secure is None else None
        participants = RoundParticipants(
            grid=self._grid,
            number=number,
            message_type=next(iter(self.asked.values())).metadata.message_type,
            timeout=self._timeout,
            nodes=nodes,
            shares=shares,
            rows={node: self._examples.get(node, 1) for node in nodes},
            before=start,
            after=self.arrays,
            renormalise=self._renormalise,
            secure=self.secure,
            update_of=seen or (oracle.update_of if oracle else None),
            found_by=(oracle and oracle.found_by) or (lambda node: {}),
            asks=oracle is not None and oracle.own_rows,
            replay=replay,
        )
        allowed, refusal = participants.allowance(self.names)
        ends = [self.history[-1].summary.eval, record.summary.eval]
        before, after = np.array(ends, float).tolist()
        first = to_flat(start)
        round = Round(
            number=number,
            seed=derive(self._seed, "scores", number),
            clients=np.array(record.clients),
            shares=shares,
            start=first,
            end=to_flat(self.arrays),
            previous=to_flat(self.previous) if self.previous else first,
            mean_change=participants.mean_change(),
            before=before,
            after=after,
            budget=self.plan.budget,
            renormalise=self._renormalise,
            participants=participants,
            wanted_reports=self.plan.reports,
            objective_or_none=self.objective,
        )
        record.scores = score_round(
            self.plan, round, self._seed, participants.project, allowed, refusal
        )
        record.coalition_model = round.coalition_model
        note_disputes(record.summary, self.names, participants.disputes)
        late = {n: why for n, why in screened.faults.items() if n in nodes}
        note_later(record.summary, self.names, late | participants.faults, "its scores")
        left = sum(map(has_left, (screened.faults | participants.faults).values()))
        record.summary.dropouts = left
        known = {
            name: {n: v for n, v in zip(nodes, score.values, strict=True) if v is not None}
            for name, score in record.scores.items()
        }
        for strategy in self._aware:
            strategy.observe_scores(number, known, dict(zip(nodes, record.shares, strict=True)))


def _update_from(start: ArrayRecord, models: Mapping[int, ArrayRecord], node: int) -> Array:
    return update_of(start, models[node])


def _grouped(messages: Iterable[Message], number: int) -> list[Message]:
    """The messages, marked with their round."""
    messages = list(messages)
    for message in messages:
        message.metadata.group_id = str(number)
    return messages
