"""Outputs and gradients of a PyTorch module's weight vectors on one fixed set of rows."""

import math

import numpy as np
import torch

from fedinspect.arrays import Array, Rows, each_input
from fedinspect.models.model import Evaluator, Part
from fedinspect.models.torch.network import TorchNetwork

_ROWS_PER_PASS = 1024
_MULTIPLICATIONS_PER_PASS = 2e10


class TorchEvaluator(Evaluator):
    """A module's passes over some rows."""

    def __init__(self, network: TorchNetwork, rows: Rows) -> None:
        self._network, self.task = network, network.task
        self.labels, self.part = rows.y, Part(rows.x)
        self.cost = network.row_cost * len(rows)
        size = min(_ROWS_PER_PASS, math.ceil(_MULTIPLICATIONS_PER_PASS / network.row_cost))
        self._passes = [slice(at, at + size) for at in range(0, len(rows), size)]

    def outputs(self, stack: Array) -> Array:
        network = self._network
        outputs = np.empty((len(stack), len(self.labels), self.task.units))
        with torch.no_grad():
            for own, weights in zip(outputs, map(network.tensor, stack), strict=True):
                for rows in self._passes:
                    found = network.apply(weights, each_input(self.part.x, rows))
                    own[rows] = network.as_tasks(found).cpu()
        return self.task.normalised(outputs)

    def gradient(
        self, weights: Array, power: float, unit_weights: Array, share: slice = slice(None)
    ) -> Array:
        network = self._network
        at = network.tensor(weights).requires_grad_()
        for rows in self._passes[share]:
            with torch.enable_grad():
                outputs = network.apply(at, each_input(self.part.x, rows))
                fit = network.log_likelihood(outputs, self.labels[rows], unit_weights)
                (((power * fit).exp().detach() * fit).sum() / len(self.labels)).backward()
        return np.zeros_like(weights) if at.grad is None else at.grad.cpu().numpy()
