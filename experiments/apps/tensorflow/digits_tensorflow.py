"""Handwritten digits with Keras on TensorFlow, in the style of Flower's quickstart."""

import keras
import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits

X, Y = load_digits(return_X_y=True)
client = ClientApp()
server = ServerApp()


def network(arrays: ArrayRecord | None = None) -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(16, "relu"), keras.layers.Dense(10, "softmax")]
    model = keras.Sequential([keras.Input((64,)), keras.layers.Rescaling(1 / 16), *layers])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["acc"])
    if arrays is not None:
        model.set_weights(arrays.to_numpy_ndarrays())
    return model


def rows(context: Context) -> list[np.ndarray]:
    """Those to train on, and those to evaluate on."""
    site, sites = context.node_config["partition-id"], context.node_config["num-partitions"]
    return np.split(np.arange(site, 1200 + 100 * site, sites), [-80])


@client.train()
def train(message: Message, context: Context) -> Message:
    model, (own, _) = network(message.content["arrays"]), rows(context)
    model.fit(X[own], Y[own], epochs=context.run_config["local-epochs"], shuffle=False, verbose=0)
    metrics = MetricRecord({"num-examples": len(own)})
    content = RecordDict({"arrays": ArrayRecord(model.get_weights()), "metrics": metrics})
    return Message(content, reply_to=message)


@client.evaluate()
def evaluate(message: Message, context: Context) -> Message:
    _, own = rows(context)
    loss, accuracy = network(message.content["arrays"]).evaluate(X[own], Y[own], verbose=0)
    metrics = MetricRecord({"eval_loss": loss, "eval_acc": accuracy, "num-examples": len(own)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    start = ArrayRecord(network().get_weights())
    result = FedAvg().start(grid, start, context.run_config["num-server-rounds"])
    np.savez("final_model.npz", *result.arrays.to_numpy_ndarrays())
