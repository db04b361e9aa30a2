"""The federation of a run that was given data, and that data in its result."""

from functools import cache, partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord

from fedinspect import plugins
from fedinspect.arrays import Array, Rows
from fedinspect.clients.trainer import configured
from fedinspect.config import Config, ContributionConfig
from fedinspect.config.objects import describe
from fedinspect.contribution.rows_objective import RowsObjective
from fedinspect.data.split import Split
from fedinspect.errors import InputError
from fedinspect.messages.names import EXAMPLES
from fedinspect.messages.records import to_record
from fedinspect.report.result import Result
from fedinspect.results.run import DataSummary
from fedinspect.simulation import behaviour
from fedinspect.simulation.blueprint import Blueprint
from fedinspect.simulation.federation import Federation
from fedinspect.simulation.fingerprint import Fingerprint, fingerprint
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.learner import Learner
from fedinspect.simulation.nodes import ClientData, Dealt, Nodes, NodeSetup
from fedinspect.simulation.privacy import frozen_arrays, local_noise
from fedinspect.simulation.strategy import (
    build_strategy,
    check_personal,
    client_mods,
    clients_a_round,
)
from fedinspect.strategies import LegacyAdapter
from fedinspect.strategies.copies import copied
from fedinspect.strategies.personal import Personal
from fedinspect.strategies.sum_only import weighted_by, why_not_sum_only
from fedinspect.strategies.wrapper import layers
from fedinspect.versions import digest, digest_of_files
from fedinspect.workers import LocalPool, Pool


def build_federation(config: Config, split: Split, learner: Learner, pool: Pool) -> Federation:
    federation, model, count = config.federation, learner.model, len(split.names)
    settings = config.contribution or ContributionConfig()
    for key in ("objective", "validation_rows"):
        if getattr(settings, key) is not None:
            raise InputError(
                f"contribution.{key} is for a Flower app. This run has validation rows."
            )
    plans = behaviour.misbehaviour_by_client(federation, split.names)
    validation = learner.rows(split.validation)
    objective = RowsObjective(
        model.evaluator, model.layout, validation, settings.eval, settings.headline, pool
    )
    starts = _starts(split.sizes)
    vocabulary = learner.bert and len(learner.bert.tokenizer.vocabulary)
    rows = behaviour.with_noise(
        learner.rows(split.train), starts, config, model.task.units, vocabulary
    )
    data = ClientData(
        model=model,
        recipe=learner.recipe,
        training=Dealt(rows, starts),
        held_out=_by_holder(validation, split.holders[split.validation], count),
        validation=validation,
        metric=objective.metric,
    )
    if federation.client_app is None:
        try:
            configured(learner.recipe, [federation.run_config, federation.train_config])
        except (TypeError, ValueError) as error:
            raise InputError(f"The built-in client can't train: {error}.") from error
    elif federation.baselines:
        raise InputError(
            "federation.baselines are trained by the built-in client, not a client_app."
        )
    strategy = build_strategy(federation, count, model, learner.recipe.learning_rate)
    check_personal(strategy, model, config.contribution is not None)
    # One with a budget has a multiplier of None.
    multipliers = [getattr(layer, "noise_multiplier", 0) for layer in layers(strategy)]
    noisy = federation.privacy or any(one != 0 for one in multipliers)
    if noisy and config.training.class_weights == "balanced":
        raise InputError(
            'training.class_weights = "balanced" counts all clients\' labels, which would bypass '
            "the privacy noise. Give the weights yourself."
        )
    app = federation.client_app and plugins.load("clients", federation.client_app)
    unnoised = frozen_arrays(strategy, federation, model.layout.names, model.frozen)
    drawn = clients_a_round(strategy, count) / count
    setup = NodeSetup(
        seed=config.seed,
        timeout=federation.timeout,
        data=data,
        app=app,
        mods=client_mods(strategy),
        secure=federation.secure,
        dropout=federation.dropout,
        misbehaviour=plans,
        privacy=local_noise(strategy, federation, app, federation.rounds, drawn, unnoised),
    )
    start, start_for = to_record(model.layout.named(model.initial)), learner.start_for
    pristine = copied(strategy)
    for adapter in (layer for layer in layers(strategy) if isinstance(layer, LegacyAdapter)):
        own = adapter.initial_arrays(SimulationGrid(Nodes(setup), count, LocalPool(1)))
        if own is not None and [a.data for a in own.values()] != [a.data for a in start.values()]:
            if [a.shape for a in own.values()] != [a.shape for a in start.values()]:
                raise InputError("The strategy's initial_parameters don't have the model's shapes.")
            start, start_for = ArrayRecord(dict(zip(start, own.values(), strict=True))), None
    # A user's own client may train what the model calls frozen.
    frozen = [] if federation.client_app else model.frozen
    blueprint = Blueprint(
        strategy=pristine,
        nodes=setup,
        names=split.names,
        members=behaviour.members(federation, split.names),
        start=start,
        rounds=federation.rounds,
        run_config=federation.run_config,
        train_config=federation.train_config,
        evaluate_config=federation.evaluate_config,
        frozen=ArrayRecord({name: start[name] for name in frozen}),
        start_for=start_for,
        evens_out=bool(model.evenly_averaged)
        and federation.client_app is None
        and why_not_sum_only(strategy, federation.sum_only) is None
        and weighted_by(strategy) == EXAMPLES,
    )
    return Federation(config, blueprint, strategy, objective, pool)


def add_data(
    result: Result, config: Config, split: Split, learner: Learner, federation: Federation
) -> None:
    """Put into a result the data, the model, and the choices made where the config was silent."""
    table, model, members = split.table, learner.model, list(federation.blueprint.members)
    trivial = federation.scored.objective.trivial()  # type: ignore[union-attr]
    assert trivial is not None
    result.data = DataSummary(
        name=table.name,
        generated=table.generated,
        task=table.task,
        classes=list(model.task.names),
        columns=table.readings,
        inputs=learner.inputs,
        input_names=list(getattr(getattr(table.features, "dtype", None), "names", None) or ()),
        images=table.images,
        decimal=table.decimal,
        training_rows=split.sizes[members].sum(),
        validation_rows=len(split.validation),
        majority_accuracy=trivial.metrics.get("accuracy"),
        skipped=table.skipped,
    )
    result.config = _resolved(config, split, learner, federation, result)
    result.features = learner.columns
    if result.privacy and learner.columns:
        result.privacy.not_covered.append(
            "the columns' scaling and categories, taken from the data"
        )
    if any(isinstance(one, Personal) and not one.share_mean for one in layers(federation.strategy)):
        result.notes.append(
            "The clients kept some layers to themselves. The model's figures, its file and "
            "its predictions are of the server's, in which those are untrained. Each client's own "
            "model is measured in `held_out`."
        )
    exported = cache(partial(model.export, federation.weights))
    if learner.name is config.model.name and hasattr(learner.name, "get_weights"):
        result.notes += exported().notes  # it may have to change the user's own object
    result.model_source, result.model_saver = lambda: exported().model, model.saver


def _starts(sizes: Array) -> Array:
    return np.concatenate([[0], np.cumsum(sizes)])


def _by_holder(rows: Rows, holders: Array, clients: int) -> Dealt:
    order = np.argsort(holders, kind="stable")
    return Dealt(rows[order], _starts(np.bincount(holders, minlength=clients)))


def _resolved(
    config: Config, split: Split, learner: Learner, federation: Federation, result: Result
) -> dict[str, Any]:
    values = config.model_dump(mode="json")
    values["data"]["task"] = split.table.task
    values["model"] |= {
        "name": describe(learner.name),
        "revision": learner.bert and learner.bert.revision,
    }
    values["federation"]["clients"] = len(split.names)
    for key in ("optimizer", "learning_rate", "embedding_learning_rate"):
        values["training"][key] = values["training"][key] or getattr(learner.recipe, key)
    if config.contribution is not None:
        values["contribution"] |= {
            "scores": values["contribution"]["scores"] or list(result.contribution),
            "budget": federation.plan.budget or None,
            **result.config.get("contribution", {}),
        }
    return values


def fingerprint_of(config: Config, split: Split, learner: Learner) -> Fingerprint:
    also = {
        "the initial model": digest(learner.model.initial),
        "the model's architecture, loss or optimiser": digest_of_files(
            [], learner.model.architecture
        ),
    }
    if config.training.schedule == "cosine":
        also["the number of rounds, which a cosine schedule spans,"] = str(config.federation.rounds)
    if config.federation.privacy and config.federation.privacy.total_epsilon:
        also["the number of rounds, which total_epsilon spans,"] = str(config.federation.rounds)
    return fingerprint(config, [split.table], also)
