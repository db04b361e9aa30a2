"""Secure aggregation of 10 clients' SIZE parameters, with both protocols on one in-process Grid."""

import math
from argparse import Namespace

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from race import Laps, race

from fedinspect.messages.flower_internals import acting_as_server
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.workers import LocalPool

CLIENTS = 10


class Host:
    cohort, threads = 1, True

    def __init__(self, app: ClientApp) -> None:
        self.app = app

    def answer(self, calls: list) -> list:
        return [self.app(*call) for call in calls]


def models(given: Namespace) -> np.ndarray:
    return np.random.default_rng(0).normal(0, 0.1, (CLIENTS, given.size)).astype(np.float32)


def ours(given: Namespace) -> dict:
    from flwr.serverapp.strategy import FedAvg

    from fedinspect.clients import SecureMod
    from fedinspect.strategies import SecureAggregation

    # Like SecAgg+'s and the simulator's, these nodes keep their update in memory.
    mod = SecureMod(largest_in_state=math.inf)
    app, laps, sent = ClientApp(mods=[mod]), Laps(), models(given)

    @app.train()
    def train(message: Message, context: Context) -> Message:
        arrays = ArrayRecord([sent[context.node_config["partition-id"]]])
        return Message(
            RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": 100})}),
            reply_to=message,
        )

    grid, strategy = (
        SimulationGrid(Host(app), CLIENTS, LocalPool()),
        SecureAggregation(FedAvg(fraction_evaluate=0.0)),
    )
    result = strategy.start(
        grid, ArrayRecord([sent[0] * 0]), given.rounds, evaluate_fn=lambda *_: laps()
    )
    return {
        "seconds": laps.warm,
        "error": float(np.abs(result.arrays["0"].numpy() - sent.mean(0)).max()),
    }


def secagg_plus(given: Namespace) -> dict:
    from flwr.client import NumPyClient
    from flwr.client.mod import secaggplus_mod
    from flwr.common import ndarrays_to_parameters
    from flwr.server import LegacyContext, ServerConfig
    from flwr.server.strategy import FedAvg
    from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow

    laps, sent, found = Laps(), models(given), []

    def client_fn(context: Context) -> object:
        own = [sent[context.node_config["partition-id"]]]
        return type("Client", (NumPyClient,), {"fit": lambda *_: (own, 100, {})})().to_client()

    def lap(number: int, arrays: list, config: dict) -> None:
        laps()
        found[:] = arrays

    start = ndarrays_to_parameters([sent[0] * 0])
    strategy = FedAvg(
        fraction_evaluate=0.0, min_fit_clients=CLIENTS, initial_parameters=start, evaluate_fn=lap
    )
    grid = SimulationGrid(Host(ClientApp(client_fn, [secaggplus_mod])), CLIENTS, LocalPool())
    context = LegacyContext(
        Context(1, 1, {}, RecordDict(), {}), ServerConfig(given.rounds), strategy
    )
    DefaultWorkflow(SecAggPlusWorkflow(num_shares=1.0, reconstruction_threshold=6))(grid, context)
    return {"seconds": laps.warm, "error": float(np.abs(found[0] - sent.mean(0)).max())}


if __name__ == "__main__":
    with acting_as_server():
        race(__doc__, {"ours": ours, "SecAgg+": secagg_plus}, size=1_000_000, rounds=4)
