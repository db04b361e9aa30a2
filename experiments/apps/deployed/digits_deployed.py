"""A PyTorch app for a real SuperLink, whose server scores the nodes and sees no update."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from torch import nn

import fedinspect
from fedinspect.clients import ScoreMod, secure_mod
from fedinspect.strategies import Scored, SecureAggregation

client = ClientApp(mods=[secure_mod, ScoreMod()])
server = ServerApp()


def digits(rows: slice) -> tuple[torch.Tensor, torch.Tensor]:
    from sklearn.datasets import load_digits

    x, y = load_digits(return_X_y=True)
    return torch.tensor(x[rows] / 16).float(), torch.tensor(y[rows])


def network(context: Context) -> nn.Module:
    torch.manual_seed(0)
    width = context.run_config["hidden"]
    hidden = nn.Linear(64, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(width, 10))


@client.train()
def train(message: Message, context: Context) -> Message:
    site, model = context.node_config["partition-id"], network(context)
    x, y = digits(slice(300 + site, 1200 + 100 * site, context.node_config["num-partitions"]))
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for batch in torch.arange(len(y)).split(8):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    metrics = MetricRecord({"num-examples": len(y)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    config, model = context.run_config, network(context)
    averaging = FedAvg(fraction_evaluate=0.0, min_available_nodes=config["nodes"])
    objective = fedinspect.objective(model, *digits(slice(300)))
    strategy = Scored(SecureAggregation(averaging), objective, scores=config["scores"].split(","))
    strategy.start(grid, ArrayRecord(model.state_dict()), config["rounds"])
    strategy.result().save(config["out"])
