"""The PyTorch implementation of `Model`."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
import torch

from fedinspect.arrays import Array, Rows, each_input
from fedinspect.errors import InputError
from fedinspect.models.batches import batches
from fedinspect.models.model import Evaluator, Exported, Model, Recipe, Trained
from fedinspect.models.torch.evaluation import TorchEvaluator
from fedinspect.models.torch.network import TorchNetwork
from fedinspect.seeds import seeded_globals


class TorchModel(Model):
    """A module, with its buffers and its frozen weights."""

    def __init__(self, network: TorchNetwork, trains: bool = True) -> None:
        self.network, self.task, self.layout = network, network.task, network.layout
        self.initial, self.architecture = network.initial, repr(network.template)
        if not trains:
            return
        parameters = dict(network.template.named_parameters(remove_duplicate=False))
        moving = {name for name, parameter in parameters.items() if parameter.requires_grad}
        if not moving:
            raise InputError("The module has no parameters that require a gradient.")
        changed, self._is_random = self._what_training_does()
        self.statistics = {name: "var" in name for name in changed - parameters.keys()}
        self.frozen = [n for n in self.layout.names if n not in moving and n not in self.statistics]

    def train(
        self, starts: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
    ) -> list[Trained]:
        found = []
        for start in starts:
            for rows, seed in zip(clients, seeds, strict=True):
                # Dropout draws from PyTorch's one generator, so such clients take turns.
                with seeded_globals(seed, frameworks=True) if self._is_random else nullcontext():
                    found.append(self._train(start, rows, recipe, seed))
        return found

    def evaluator(self, rows: Rows) -> Evaluator:
        return TorchEvaluator(self.network, rows)

    def export(self, weights: Array) -> Exported:
        module = copy.deepcopy(self.network.template)
        module.load_state_dict(self.network.state(torch.tensor(weights)))
        return Exported(module, [])

    @torch.enable_grad()
    def _train(self, start: Array, rows: Rows, recipe: Recipe, seed: int) -> Trained:
        network, module = self.network, self.network.module.train()
        module.load_state_dict(network.state(network.tensor(start)))
        parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        anchors = (
            [parameter.detach().clone() for parameter in parameters] if recipe.proximal_mu else []
        )
        optimizer = _optimizer(parameters, recipe)
        units, total = np.ones(self.task.units, np.float32), torch.zeros((), device=network.device)
        for batch in batches(len(rows), None, recipe.batch_size, recipe.epochs, seed):
            index = batch[batch >= 0]
            outputs = network.call(module, each_input(rows.x, index))
            loss = -network.log_likelihood(outputs, rows.y[index], units).mean()
            total += loss.detach() * len(index)
            for parameter, anchor in zip(parameters, anchors, strict=False):
                loss = loss + recipe.proximal_mu / 2 * (parameter - anchor).square().sum()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        dtype = torch.float64 if start.dtype == np.float64 else torch.float32
        weights = torch.cat([value.reshape(-1).to(dtype) for value in module.state_dict().values()])
        return Trained(weights.cpu().numpy(), float(total) / (len(rows) * recipe.epochs))

    def _what_training_does(self) -> tuple[set[str], bool]:
        """The arrays that a training pass changes, and whether it draws random numbers."""
        before, module = self.network.template.state_dict(), copy.deepcopy(self.network.template)
        with seeded_globals("probe", frameworks=True), torch.no_grad():
            state = torch.get_rng_state()
            self.network.call(module.train(), self.network.sample)
            is_random = not torch.equal(state, torch.get_rng_state())
        after = module.state_dict()
        return {name for name in before if not torch.equal(before[name], after[name])}, is_random


def _optimizer(parameters: list[torch.nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    rate = recipe.learning_rate or 0.0
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(parameters, rate, weight_decay=recipe.weight_decay)
    return torch.optim.SGD(parameters, rate, weight_decay=recipe.weight_decay)
