"""An unchanged Flower app, run on our Grid with its strategy inside `Scored`."""

import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import Strategy

from fedinspect import plugins
from fedinspect.config import Config
from fedinspect.contribution.objective import Objective
from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import FIRST_NODE, RUN_ID
from fedinspect.messages.local_steps import trains
from fedinspect.progress import Progress
from fedinspect.report.result import Result
from fedinspect.seeds import seeded_globals
from fedinspect.simulation import behaviour
from fedinspect.simulation.apps import evaluation
from fedinspect.simulation.apps.interception import Start, starts_caught
from fedinspect.simulation.apps.project import Project
from fedinspect.simulation.blueprint import Blueprint
from fedinspect.simulation.federation import Federation
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.nodes import Nodes, NodeSetup
from fedinspect.simulation.privacy import frozen_arrays, local_noise
from fedinspect.simulation.strategy import clients_a_round, made_private
from fedinspect.strategies import LegacyAdapter, Scored, SecureAggregation
from fedinspect.strategies.copies import copied
from fedinspect.strategies.flower_privacy import privacy_wrappers
from fedinspect.strategies.sum_only import check_sum_only
from fedinspect.strategies.wrapper import Aggregate, Wrapper, name_of
from fedinspect.workers import Pool

_NO_STRATEGY = (
    "The ServerApp trains without starting a strategy, so its rounds can't be scored. Have it call "
    "Strategy.start, or return its strategy from a server_fn."
)


class AppRun:
    """One run of an app. Its first strategy is scored, and any later one runs as it is."""

    def __init__(
        self, project: Project, server: Any, client: Any, pool: Pool, progress: Progress
    ) -> None:
        for app, kind, name in (
            (server, ServerApp, project.server),
            (client, ClientApp, project.client),
        ):
            if not isinstance(app, kind):
                raise InputError(f"{name} is a {type(app).__name__}, not a {kind.__name__}.")
        self._project, self._server, self._pool, self._progress = project, server, pool, progress
        self._names = [str(number) for number in range(project.nodes)]
        config = project.config
        self._plain = NodeSetup(seed=config.seed, timeout=config.federation.timeout, app=client)
        self._grid = _AppGrid(Nodes(self._plain), project.nodes, pool, project.run_config)
        self._federation: Federation | None = None

    def result(self, retraining: Path | None) -> Result:
        """Run the app to its end. The folder `retraining` keeps that score's progress."""
        project = self._project
        context = Context(RUN_ID, FIRST_NODE - 1, {}, RecordDict(), dict(project.run_config))
        with (
            starts_caught(self._start),
            seeded_globals(project.config.seed, "app", frameworks=True, alone=False),
        ):
            self._server(self._grid, context)
        if self._federation is None:
            raise InputError(_NO_STRATEGY)
        result = self._federation.result(retraining, self._progress)
        values = project.config.model_dump(mode="json", include={"seed", "contribution"})
        values["contribution"] |= result.config.get("contribution", {})
        federation = project.config.federation.model_dump(mode="json", exclude_unset=True)
        federation |= {"clients": project.nodes, "run_config": project.run_config}
        federation |= result.config["federation"]
        result.config = {"app": str(project.folder), **values, "federation": federation}
        return result

    def _start(self, call: Start) -> Any:
        self._grid.expects_training, self._grid.timeout = True, call.arguments.get("timeout")
        if self._federation is not None:
            self._federation.notes.append(
                f"The app went on with {name_of(call.strategy)}, which was not scored."
            )
            return call.proceed(call.strategy)
        self._federation = federation = self._federate(call)
        scored, given = federation.scored, call.arguments
        if isinstance(call.strategy, Scored):  # the app may ask it for the result
            vars(call.strategy).update(vars(scored))
            scored.__dict__ = vars(call.strategy)
        scored.wait_at_most(given.get("timeout"))
        scored.begin(given["initial_arrays"])
        recorded = scored.recording(given.get("evaluate_fn"))
        rounds = self._progress(
            range(federation.blueprint.rounds), "Training", federation.blueprint.rounds
        )
        try:
            return call.proceed(
                _Checked(federation, rounds), **({"evaluate_fn": recorded} if recorded else {})
            )
        finally:
            list(rounds)
            self._grid.end_round()
            self._grid.attach(Nodes(self._plain))
            self._grid.is_private = scored.history[-1].privacy is not None

    def _federate(self, call: Start) -> Federation:
        config, given, strategy = self._project.config, call.arguments, call.strategy
        own_objective = None
        if isinstance(strategy, Scored):
            own_objective, strategy = strategy.objective, strategy.strategy
            config = _with_scores(config, call.strategy.wanted)  # type: ignore[attr-defined]
        secure = strategy if isinstance(strategy, SecureAggregation) else None
        strategy = secure.strategy if secure else strategy
        federation, rounds = config.federation, given.get("num_rounds", 3)
        names, as_given = list(given["initial_arrays"]), strategy
        frozen = frozen_arrays(strategy, federation, names)
        variances = {name: True for name in names if name.endswith("running_var")}
        if federation.privacy or privacy_wrappers(strategy):
            strategy = made_private(strategy, federation, rounds, frozen, variances)
        drawn = clients_a_round(strategy, len(self._names)) / len(self._names)
        reason = None if secure and config.federation.secure else self._why_not_secure(strategy)
        setup = NodeSetup(
            seed=config.seed,
            timeout=federation.timeout,
            app=self._plain.app,
            secure=reason is None,
            dropout=federation.dropout,
            misbehaviour=behaviour.misbehaviour_by_client(federation, self._names),
            privacy=local_noise(strategy, federation, self._plain.app, rounds, drawn, frozen),
        )
        blueprint = Blueprint(
            strategy=copied(strategy),
            nodes=setup,
            names=self._names,
            members=behaviour.members(federation, self._names),
            start=given["initial_arrays"].copy(),
            rounds=rounds,
            run_config=self._project.run_config,
            train_config=dict(given.get("train_config") or {}),
            evaluate_config=dict(given.get("evaluate_config") or {}),
        )
        objective = (
            self._named_objective() or own_objective or self._objective(blueprint, as_given, given)
        )
        found = Federation(config, blueprint, strategy, objective, self._pool, self._grid, secure)
        found.notes += [reason] if reason else []
        return found

    def _why_not_secure(self, strategy: Strategy) -> str | None:
        """A note, if the run can't be secure. If the user asked for that by name, it is refused."""
        federation = self._project.config.federation
        if not federation.secure:
            return ""
        try:
            check_sum_only(strategy, federation.sum_only)
            if clients_a_round(strategy, len(self._names)) < 2:
                raise InputError("It has only one client a round.")
        except InputError as error:
            if "secure" in federation.model_fields_set:
                raise
            cause = str(error).partition(" To let the server")[0]
            return f"This run is not secure: the server saw each update. {cause}"
        return None

    def _named_objective(self) -> Objective | None:
        settings = self._project.config.contribution
        if settings is None or settings.objective is None:
            return None
        found = plugins.load("objectives", settings.objective)
        if callable(found) and not inspect.signature(found).parameters:
            found = found()
        if not isinstance(found, Objective):
            raise InputError(
                "contribution.objective must be what fedinspect.objective gives, or a function of "
                "no arguments that gives that."
            )
        if given := {"eval", "headline"} & settings.model_fields_set:
            raise InputError(f"Give {given.pop()} to fedinspect.objective, not to [contribution].")
        return found

    def _objective(
        self, blueprint: Blueprint, strategy: Strategy, given: dict[str, Any]
    ) -> Objective:
        settings, start = self._project.config.contribution, blueprint.start
        assert settings is not None
        legacy = copied(strategy).evaluate if isinstance(strategy, LegacyAdapter) else None
        function = given.get("evaluate_fn") or legacy
        if function and (measure := evaluation.on_server(function, start, blueprint.rounds)):
            return evaluation.AppObjective(measure, start, settings, "the app's evaluate_fn")
        spare = SimulationGrid(
            Nodes(self._plain), len(self._names), self._pool, blueprint.run_config
        )
        measure = evaluation.on_clients(strategy, blueprint.evaluate_config, self._grid, spare)
        return evaluation.AppObjective(measure, start, settings, "the clients' evaluation")


class _AppGrid(SimulationGrid):
    """A Grid that stops at once an app whose training we wouldn't see."""

    expects_training = is_private = False
    timeout: float | None = None
    """That of the strategy's `start`, which doesn't tell the Grid."""

    def stream(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        messages = list(messages)
        if self.is_private and messages:
            raise InputError(
                "The app calls on its clients again after its private strategy has ended, which "
                "would bypass the noise."
            )
        if not self.expects_training and any(map(trains, messages)):
            raise InputError(_NO_STRATEGY)
        return super().stream(messages, timeout=timeout or self.timeout)


class _Checked(Wrapper):
    """A federation's strategy, which stops the app after a round in which every client failed."""

    def __init__(self, federation: Federation, rounds: Iterator[int]) -> None:
        super().__init__(federation.scored)
        self._federation, self._rounds = federation, rounds

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        found = super().aggregate_train(server_round, replies)
        self._federation.check_round()
        next(self._rounds, None)
        return found


def _with_scores(config: Config, scores: Any) -> Config:
    """The config with the scores that an app's own `Scored` names, unless the user named any."""
    assert config.contribution is not None
    settings = config.contribution.model_copy(
        update={"scores": config.contribution.scores or scores}
    )
    return config.model_copy(update={"contribution": settings})
