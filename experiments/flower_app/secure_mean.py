"""The mean of the clients' vectors, and one projection of each, without the server seeing any."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fedinspect.clients import secure_mod
from fedinspect.strategies import SecureAggregation

client = ClientApp(mods=[secure_mod])
server = ServerApp()


@client.train()
def train(message: Message, context: Context) -> Message:
    trained = ArrayRecord([np.full(10, float(context.node_config["value"]))])
    metrics = MetricRecord({"num-examples": 5})
    return Message(RecordDict({"arrays": trained, "metrics": metrics}), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    strategy = SecureAggregation(FedAvg(fraction_evaluate=0.0), keep_uploads=True)
    result = strategy.start(grid, ArrayRecord([np.zeros(10)]), num_rounds=1)
    products = strategy.project(np.ones((1, 10))).values.values()
    print(
        "mean", result.arrays["0"].numpy()[0], "products", sorted(round(p.item()) for p in products)
    )
