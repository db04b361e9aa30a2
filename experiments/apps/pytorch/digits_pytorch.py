"""Handwritten digits with PyTorch, in the style of Flower's quickstart."""

import torch
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits
from torch import nn

digits = load_digits()
IMAGES = torch.tensor(digits.images[:, None] / 16, dtype=torch.float32)
LABELS = torch.tensor(digits.target)
client = ClientApp()
server = ServerApp()


def network(arrays: ArrayRecord | None = None) -> nn.Module:
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(144, 10)
    model = nn.Sequential(*layers)
    if arrays is not None:
        model.load_state_dict(arrays.to_torch_state_dict())
    return model


@client.train()
def train(message: Message, context: Context) -> Message:
    site, sites = context.node_config["partition-id"], context.node_config["num-partitions"]
    rows = torch.arange(300 + site, min(1200 + 100 * site, len(LABELS)), sites)
    model = network(message.content["arrays"])
    optimizer = torch.optim.SGD(model.parameters(), message.content["config"]["lr"])
    for batch in rows.split(32):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(IMAGES[batch]), LABELS[batch])
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"train_loss": loss.item(), "num-examples": len(rows)})
    content = RecordDict({"arrays": ArrayRecord(model.state_dict()), "metrics": metrics})
    return Message(content, reply_to=message)


@torch.no_grad()
def evaluate(server_round: int, arrays: ArrayRecord) -> MetricRecord:
    logits, labels = network(arrays).eval()(IMAGES[:300]), LABELS[:300]
    loss, right = nn.functional.cross_entropy(logits, labels), logits.argmax(1) == labels
    return MetricRecord({"loss": loss.item(), "accuracy": right.float().mean().item()})


@server.main()
def main(grid: Grid, context: Context) -> None:
    result = FedAvg(fraction_evaluate=0.0).start(
        grid=grid,
        initial_arrays=ArrayRecord(network().state_dict()),
        train_config=ConfigRecord({"lr": context.run_config["learning-rate"]}),
        num_rounds=context.run_config["num-server-rounds"],
        evaluate_fn=evaluate,
    )
    torch.save(result.arrays.to_torch_state_dict(), "final_model.pt")
