"""Scores for one round that was trained elsewhere."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedinspect.errors import InputError
from fedinspect.federation.protocol import ARRAYS, EXAMPLES, METRICS
from fedinspect.federation.records import to_record
from fedinspect.pipeline import run
from fedinspect.result import Result

_ON_OWN_DATA = ("eee", "ee", "peer")


def score(
    model: Any,
    client_weights: Sequence[Sequence[Any]],
    rows: Sequence[int],
    validation: tuple[Any, Any],
    *,
    scores: Sequence[Any] = ("shapley", "i1i", "l1o", "path"),
    eval: Any = "loss",
    renormalise: bool = False,
    budget: int | None = None,
    seed: int = 0,
) -> Result:
    """Score clients whose trained weights you hold.

    Args:
        model: the Keras model that the clients started from.
        client_weights: each client's `get_weights()` after its training.
        rows: each client's number of examples.
        validation: a pair `(x, y)` in which every class occurs.
    """
    if len(rows) != len(client_weights) or min(rows, default=0) <= 0:
        raise InputError("Give a positive number of rows for each client.")
    if own := [name for name in _ON_OWN_DATA if name in scores]:
        raise InputError(f"The {own[0]} score needs the clients' own data. Use fedinspect.run.")
    app = ClientApp()

    @app.train()
    def hand_in(message: Message, context: Context) -> Message:
        client = int(context.node_config["partition-id"])
        arrays = to_record(map(np.asarray, client_weights[client]))
        metrics = MetricRecord({EXAMPLES: int(rows[client])})
        return Message(RecordDict({ARRAYS: arrays, METRICS: metrics}), reply_to=message)

    contribution = {
        "scores": list(scores),
        "eval": eval,
        "renormalise": renormalise,
        "budget": budget,
    }
    config = {
        "seed": seed,
        "federation": {"rounds": 1, "secure": False},
        "contribution": contribution,
    }
    # The clients' rows are never read, but each needs some.
    stand_in = [(validation[0][:1], validation[1][:1])] * len(rows)
    result = run(
        config, data=stand_in, validation=validation, model=model, client_app=app, progress=False
    )
    if faults := result.rounds[1].faults:
        raise InputError("Client {}: {}.".format(*next(iter(faults.items()))))
    for client, count in zip(result.clients, rows, strict=True):
        client.rows = int(count)
    if result.data is not None:
        result.data.training_rows = int(sum(rows))
    return result
