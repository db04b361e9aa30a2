"""Handwritten digits with scikit-learn, in the style of Flower's quickstart."""

import warnings

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

X, Y = load_digits(return_X_y=True)
X = X / 16
client = ClientApp()
server = ServerApp()


def regression(arrays: ArrayRecord) -> LogisticRegression:
    model = LogisticRegression(max_iter=3, warm_start=True)
    model.classes_, (model.coef_, model.intercept_) = np.arange(10), arrays.to_numpy_ndarrays()
    return model


def rows(context: Context) -> list[np.ndarray]:
    """Those to train on, and those to evaluate on."""
    site, sites = context.node_config["partition-id"], context.node_config["num-partitions"]
    return np.split(np.arange(site, 1200 + 100 * site, sites), [-80])


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (own, _) = regression(message.content["arrays"]), rows(context)
    with warnings.catch_warnings(action="ignore"):  # three steps don't converge
        model.fit(X[own], Y[own])
    arrays = ArrayRecord([model.coef_, model.intercept_])
    content = RecordDict({"arrays": arrays, "metrics": MetricRecord({"num-examples": len(own)})})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    model, (_, own) = regression(message.content["arrays"]), rows(context)
    metrics = {
        "test_logloss": log_loss(Y[own], model.predict_proba(X[own]), labels=model.classes_),
        "accuracy": model.score(X[own], Y[own]),
        "num-examples": len(own),
    }
    return Message(RecordDict({"metrics": MetricRecord(metrics)}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    start = ArrayRecord([np.zeros((10, 64)), np.zeros(10)])
    result = FedAvg().start(grid, start, context.run_config["num-server-rounds"])
    np.savez("final_model.npz", *result.arrays.to_numpy_ndarrays())
