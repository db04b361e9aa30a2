"""The peer on a GPU: PyTorch with all rows on the card, and each step as one CUDA graph."""

import copy

import numpy as np
import torch
from race import Laps
from recipes import RECIPES
from torch_models import Classifier


class Client:
    """A copy of the model with its optimiser, its captured step and a stream of its own."""

    def __init__(self, model: Classifier, x: torch.Tensor, y: torch.Tensor, compiled: bool) -> None:
        self.model, self.stream = copy.deepcopy(model).train(), torch.cuda.Stream()
        self.weights = [weight.data for weight in self.model.parameters()]
        self.total = [torch.zeros_like(weight) for weight in self.weights]
        self.batch = torch.zeros(RECIPES[model.kind].batch, dtype=torch.long, device="cuda")
        optimizer, self.graph = self.model.optimizer(), torch.cuda.CUDAGraph()
        for group in optimizer.param_groups:
            group["capturable"] = True
        loss = torch.compile(self.model.loss) if compiled else self.model.loss

        def step() -> None:
            optimizer.zero_grad()
            loss(x[self.batch], y[self.batch]).backward()
            optimizer.step()

        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(self.graph, stream=self.stream):
            step()
        self.moments = [one for state in optimizer.state.values() for one in state.values()]

    def train(self, start: list[torch.Tensor], first: int, rows: int, share: float) -> None:
        with torch.cuda.stream(self.stream):
            torch._foreach_copy_(self.weights, start)
            if self.moments:
                torch._foreach_zero_(self.moments)
            for batch in (first + torch.randperm(rows, device="cuda")).view(-1, len(self.batch)):
                self.batch.copy_(batch)
                self.graph.replay()
            torch._foreach_add_(self.total, self.weights, alpha=share)


def graphs(
    kind: str,
    clients: list[tuple],
    test: tuple,
    rounds: int,
    compiled: bool = False,
    streams: int = 1,
) -> dict:
    """With a model that `torch.compile` has fused, and with clients side by side on `streams`."""
    torch.set_float32_matmul_precision("high")  # TF32, which XLA uses too
    torch.backends.cudnn.benchmark = True
    x, y = (torch.tensor(np.concatenate(parts)).cuda() for parts in zip(*clients, strict=True))
    laps, model = Laps(), Classifier(kind).cuda()
    start = [weight.data for weight in model.parameters()]
    copies = [Client(model, x, y, compiled) for _ in range(streams)]
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        laps()
        first = 0
        for at, (_, labels) in enumerate(clients):
            copies[at % streams].train(start, first, len(labels), len(labels) / len(y))
            first += len(labels)
        torch.cuda.synchronize()
        torch._foreach_zero_(start)
        for one in copies:
            torch._foreach_add_(start, one.total)
            torch._foreach_zero_(one.total)
    torch.cuda.synchronize()
    laps()
    return {"seconds": laps.warm, "accuracy": model.cpu().accuracy(*test)}
