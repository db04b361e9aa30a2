"""Deterministic Flower clients and strategies, as users write them."""

import os
import signal
import threading
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg

from fedinspect.clients import local_rows


def step(arrays, client):
    """Halfway to a target of the client's own."""
    random = np.random.default_rng(client)
    return [(array + random.normal(size=array.shape).astype("float32")) / 2 for array in arrays]


def reply(message, arrays, **metrics):
    metrics = MetricRecord({key.replace("num_", "num-"): value for key, value in metrics.items()})
    return Message(
        RecordDict({"arrays": ArrayRecord(arrays), "metrics": metrics}), reply_to=message
    )


def train(message, context):
    client = int(context.node_config["partition-id"])
    arrays = step(message.content["arrays"].to_numpy_ndarrays(), client)
    return reply(message, arrays, num_examples=10 + client, train_loss=1 / (1 + client))


app = ClientApp()
app.train()(train)


class Client(NumPyClient):
    def __init__(self, context):
        self.client = int(context.node_config["partition-id"])

    def fit(self, parameters, config):
        return step(parameters, self.client), 10 + self.client, {"train_loss": 0.5, "mood": "fine"}

    def evaluate(self, parameters, config):
        return 0.25, 1, {}


stateful = ClientApp()


@stateful.train()
def count_and_meddle(message, context):
    """Counts its rounds in its state, draws from the global generator and spoils its message."""
    if os.environ.get("TOY_KILL") and message.content["config"]["server-round"] == 2:
        marker = Path(os.environ["TOY_KILL"])
        if not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
    seen = context.state.setdefault("seen", MetricRecord({"rounds": 0}))
    seen["rounds"] += 1
    arrays = message.content["arrays"].to_numpy_ndarrays(keep_input=False)
    shifted = [array + np.float32(seen["rounds"] * np.random.random() / 100) for array in arrays]
    return reply(message, shifted, num_examples=len(local_rows(context)[1]), rounds=seen["rounds"])


class Damped(FedAvg):
    """Has an option, and array and plain-data state."""

    sum_only = True

    def __init__(self, damping=0.5, **options):
        super().__init__(fraction_evaluate=0.0, **options)
        self.damping, self.history = damping, {"models": [], "draws": np.random.default_rng(0)}

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.history["models"].append(arrays.to_numpy_ndarrays())
        scale = self.damping + self.history["draws"].random() / 10
        return ArrayRecord(
            [scale * sum(past) for past in zip(*self.history["models"], strict=True)]
        ), metrics


class Unsavable(Damped):
    sum_only = True

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()
