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
from fedinspect.models.torch.tuning import seed_dropout, with_channels_last
from fedinspect.seeds import seeded_globals


class TorchModel(Model):
    """A module, with its buffers and its frozen weights."""

    def __init__(self, network: TorchNetwork, trains: bool = True) -> None:
        self.network, self.task, self.layout = network, network.task, network.layout
        self.initial, self.architecture = network.initial, repr(network.template)
        self.batch_norm, self.head = _layers(network.template)
        if not trains:
            return
        parameters = dict(network.template.named_parameters(remove_duplicate=False))
        moving = {name for name, parameter in parameters.items() if parameter.requires_grad}
        if not moving:
            raise InputError("The module has no parameters that require a gradient.")
        self._on_cpu = network.device.type == "cpu"
        self._channels_last = self._on_cpu and self._bears_channels_last()
        changed, self._is_random = self._what_training_does()
        self.statistics = {name: "var" in name for name in changed - parameters.keys()}
        self.frozen = [n for n in self.layout.names if n not in moving and n not in self.statistics]

    def train(
        self, starts: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
    ) -> list[Trained]:
        if self.batch_norm and min(recipe.batch_size, *map(len, clients)) == 1:
            raise ValueError("batch normalisation needs batches of two rows or more")
        found = []
        for start in starts:
            for rows, seed in zip(clients, seeds, strict=True):
                # Other random layers draw from PyTorch's one generator, so such clients take turns.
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
        if self._channels_last:
            with_channels_last(module)
        if self._on_cpu:
            seed_dropout(module, seed)
        anchors = network.state(network.tensor(start))
        module.load_state_dict(anchors)
        parameters = {name: one for name, one in module.named_parameters() if one.requires_grad}
        given = recipe.correction
        correction = {} if given is None else network.state(network.tensor(given))
        optimizer, pulled = (
            _optimizer(list(parameters.values()), recipe),
            recipe.proximal_mu or correction,
        )
        total = torch.zeros((), device=network.device)
        for batch in batches(len(rows), None, recipe.batch_size, recipe.epochs, seed):
            index = batch[batch >= 0]
            if len(index) == 1 and self.batch_norm:  # PyTorch can't normalise one row
                continue
            optimizer.zero_grad()
            total.add_(self._backward(module, rows, index, recipe), alpha=len(index))
            if recipe.clip_norm:
                torch.nn.utils.clip_grad_norm_(parameters.values(), recipe.clip_norm)
            with torch.no_grad():
                for name, one in parameters.items() if pulled else ():
                    pull = recipe.proximal_mu * (one - anchors[name]) + correction.get(name, 0)
                    one.grad = pull if one.grad is None else one.grad + pull
                for one in parameters.values() if recipe.weight_decay else ():
                    one.mul_(1 - (recipe.learning_rate or 0) * recipe.weight_decay)
            optimizer.step()
        dtype = torch.float64 if start.dtype == np.float64 else torch.float32
        weights = torch.cat([value.reshape(-1).to(dtype) for value in module.state_dict().values()])
        return Trained(weights.cpu().numpy(), float(total) / (len(rows) * recipe.epochs))

    def _backward(
        self, module: torch.nn.Module, rows: Rows, index: Array, recipe: Recipe
    ) -> torch.Tensor:
        """A batch's loss, without its graph: that would be in the way of the next batch's."""
        outputs = self.network.call(module, each_input(rows.x, index))
        loss = self._loss(outputs, rows.y[index], recipe)
        loss.backward()
        return loss.detach()

    def _loss(self, outputs: torch.Tensor, y: Array, recipe: Recipe) -> torch.Tensor:
        network = self.network
        if recipe.loss is not None:
            classes = y.ndim == 1 and outputs.shape[1] > 1
            labels = network.tensor(y)
            labels = labels.long() if classes else labels.to(outputs.dtype).view_as(outputs)
            loss = recipe.loss.to(network.device) if hasattr(recipe.loss, "to") else recipe.loss
            return loss(outputs, labels).mean()
        losses = -network.log_likelihood(outputs, y, np.ones(self.task.units, np.float32))
        if recipe.class_weights:
            losses = losses * network.tensor(np.array(recipe.class_weights, np.float32)[y])
        return losses.mean()

    def _bears_channels_last(self) -> bool:
        with_channels_last(module := copy.deepcopy(self.network.template).train())
        try:
            with seeded_globals("probe", frameworks=True), torch.enable_grad():
                self.network.call(module, self.network.sample).sum().backward()
        except RuntimeError:
            return False
        return True

    def _what_training_does(self) -> tuple[set[str], bool]:
        """The arrays that a training pass changes, and whether it draws random numbers."""
        before, module = self.network.template.state_dict(), copy.deepcopy(self.network.template)
        with seeded_globals("probe", frameworks=True), torch.no_grad():
            state = torch.get_rng_state()
            if self._on_cpu:
                seed_dropout(module, 0)
            self.network.call(module.train(), self.network.sample)
            is_random = not torch.equal(state, torch.get_rng_state())
        after = module.state_dict()
        return {name for name in before if not torch.equal(before[name], after[name])}, is_random


def _optimizer(parameters: list[torch.nn.Parameter], recipe: Recipe) -> torch.optim.Optimizer:
    if recipe.build_optimizer:
        optimizer: torch.optim.Optimizer = recipe.build_optimizer(parameters)
        for group in optimizer.param_groups if recipe.learning_rate is not None else ():
            group["lr"] *= recipe.learning_rate / optimizer.defaults["lr"]
        return optimizer
    if recipe.optimizer == "adam":
        return torch.optim.Adam(parameters, recipe.learning_rate or 0.0, fused=True)
    return torch.optim.SGD(parameters, recipe.learning_rate or 0.0, recipe.momentum)


def _layers(module: torch.nn.Module) -> tuple[list[str], list[str]]:
    """The arrays of batch normalisation, and those of the last layer that has parameters."""
    batch_norm: list[str] = []
    head: list[str] = []
    for prefix, layer in module.named_modules():
        start = prefix + "." * bool(prefix)
        if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm):
            batch_norm += layer.state_dict(prefix=start)
        head = [start + name for name, _ in layer.named_parameters(recurse=False)] or head
    return batch_norm, head
