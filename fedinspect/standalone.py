"""Scores for one round that was trained elsewhere."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from fedinspect.arrays import flatten
from fedinspect.config import Config
from fedinspect.config.loading import validated
from fedinspect.contribution.path import Path
from fedinspect.contribution.reports import IncludeOneIn, LeaveOneOut
from fedinspect.contribution.rows_objective import RowsObjective
from fedinspect.contribution.shapley import Shapley
from fedinspect.errors import InputError
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.messages.names import ARRAYS, EXAMPLES, METRICS
from fedinspect.messages.records import to_record
from fedinspect.objectives import labelled_model
from fedinspect.quiet import quiet_and_steady
from fedinspect.report.result import Result
from fedinspect.results.run import DataSummary
from fedinspect.simulation.blueprint import train_round
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.nodes import Nodes, NodeSetup
from fedinspect.strategies import Scored
from fedinspect.strategies.participants import Oracle
from fedinspect.workers import LocalPool


def score(
    model: Any,
    client_weights: Sequence[Any],
    rows: Sequence[int],
    validation: tuple[Any, Any],
    *,
    scores: Sequence[Any] = (Shapley.name, IncludeOneIn.name, LeaveOneOut.name, Path.name),
    eval: Any = "loss",
    renormalise: bool = False,
    budget: int | None = None,
    seed: int = 0,
) -> Result:
    """Credit for one round's step, for clients whose trained weights you hold.

    Args:
        model: the Keras model or PyTorch module that the clients started from.
        client_weights: each client's `get_weights()` or `state_dict()` after its training.
        rows: each client's number of examples.
        validation: a pair `(x, y)`, which goes to the model as it is.
        scores, eval, renormalise, budget, seed: as under `[contribution]` in a config.

    Returns:
        A `Result` of one round, whose model is the clients' weighted mean.

    Raises:
        InputError: for weights that don't fit the model, or a score that needs the clients' rows.

    Example:
        >>> import keras
        >>> start = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, "sigmoid")])
        >>> trained = [[w + step for w in start.get_weights()] for step in (1.0, -1.0)]
        >>> result = score(start, trained, [10, 10], ([[1.0], [-3.0]], [1, 0]))
        >>> np.sign(result.contribution["shapley"].values).tolist()
        [1.0, -1.0]
    """
    if len(rows) != len(client_weights) or min(rows, default=0) <= 0:
        raise InputError("Give a positive number of rows for each client.")
    settings = {"scores": list(scores), "eval": eval, "renormalise": renormalise, "budget": budget}
    values = {"seed": seed, "federation": {"rounds": 1, "secure": False}, "contribution": settings}
    config = validated(Config, values, "The scoring")

    app = ClientApp()

    @app.train()
    def hand_in(message: Message, context: Context) -> Message:
        client = int(context.node_config["partition-id"])
        own = client_weights[client]
        arrays = (
            {k: np.asarray(v) for k, v in own.items()}
            if isinstance(own, Mapping)
            else map(np.asarray, own)
        )
        metrics = MetricRecord({EXAMPLES: int(rows[client])})
        return Message(RecordDict({ARRAYS: to_record(arrays), METRICS: metrics}), reply_to=message)

    with quiet_and_steady():
        found, labelled = labelled_model(model, *validation)
        objective = RowsObjective(found.evaluator, found.layout, labelled, eval, pool=LocalPool())
        names = {FIRST_NODE + client: str(client) for client in range(len(rows))}
        strategy = Scored(
            FedAvg(min_train_nodes=1, min_available_nodes=1),
            objective,
            scores=scores,
            renormalise=renormalise,
            budget=budget,
            seed=seed,
            oracle=Oracle(names),
        )
        setup = NodeSetup(seed=seed, timeout=config.federation.timeout, app=app)
        grid = SimulationGrid(Nodes(setup), len(rows), LocalPool(1))
        train_round(strategy, grid, 1, to_record(found.layout.named(found.initial)), ConfigRecord())
    result, trivial = strategy.result(), objective.trivial()
    if faults := result.rounds[1].faults:
        raise InputError("Client {}: {}.".format(*next(iter(faults.items()))))
    result.config = config.model_dump(mode="json")
    result.data = DataSummary(
        name="the data",
        generated=False,
        task=found.task.name,
        classes=list(found.task.names),
        training_rows=sum(rows),
        validation_rows=len(labelled),
        majority_accuracy=trivial.metrics.get("accuracy"),
        skipped={},
    )
    exported = cache(partial(found.export, flatten(list(result.arrays.values()))))
    result.model_source, result.model_saver = lambda: exported().model, found.saver
    return result
