"""Handwritten digits in NumPy, with Flower's legacy API."""

import numpy as np
from flwr.client import ClientApp, NumPyClient
from flwr.common import Context, ndarrays_to_parameters
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from scipy.special import log_softmax
from sklearn.datasets import load_digits

X, Y = load_digits(return_X_y=True)
X = X / 16


def measure(weights: np.ndarray, rows: np.ndarray) -> tuple[float, dict]:
    logs = log_softmax(X[rows] @ weights, axis=1)
    loss, right = -logs[np.arange(len(rows)), Y[rows]], logs.argmax(axis=1) == Y[rows]
    return float(loss.mean()), {"accuracy": float(right.mean())}


class Site(NumPyClient):
    def __init__(self, site: int, sites: int) -> None:
        self.rows = np.arange(300 + site, 1200 + 100 * site, sites)

    def fit(self, parameters, config):
        (weights,), x = parameters, X[self.rows]
        for _ in range(config["steps"]):
            errors = np.exp(log_softmax(x @ weights, axis=1)) - np.eye(10)[Y[self.rows]]
            weights = weights - x.T @ errors / len(x)
        return [weights], len(x), {}

    def evaluate(self, parameters, config):
        loss, metrics = measure(parameters[0], self.rows)
        return loss, len(self.rows), metrics


def client_fn(context: Context):
    config = context.node_config
    return Site(config["partition-id"], config["num-partitions"]).to_client()


def evaluate(server_round, parameters, config):
    np.savez("final_model.npz", *parameters)
    return measure(parameters[0], np.arange(300))


def server_fn(context: Context) -> ServerAppComponents:
    strategy = FedAvg(
        initial_parameters=ndarrays_to_parameters([np.zeros((64, 10))]),
        on_fit_config_fn=lambda server_round: {"steps": 2 + server_round},
        evaluate_fn=evaluate,
    )
    config = ServerConfig(num_rounds=context.run_config["num-server-rounds"])
    return ServerAppComponents(strategy=strategy, config=config)


client = ClientApp(client_fn)
server = ServerApp(server_fn=server_fn)
