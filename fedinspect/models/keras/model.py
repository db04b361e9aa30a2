"""The Keras implementation of `Model`."""

from collections.abc import Sequence

from fedinspect.arrays import Array, Rows
from fedinspect.models.keras.adapter import KerasNetwork
from fedinspect.models.keras.evaluation import KerasEvaluator
from fedinspect.models.keras.files import save_keras
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.training import train_together
from fedinspect.models.model import Evaluator, Exported, Model, Recipe, Trained


class KerasModel(Model):
    """A network with the weights that it starts from."""

    def __init__(self, network: Network, initial: Array) -> None:
        self.network, self.initial = network, initial
        self.task, self.layout, self.stackable = network.task, network.layout, network.stackable
        self.saver = save_keras
        if isinstance(network, KerasNetwork):
            self.frozen, self.statistics = network.frozen, network.statistics
            self.architecture = network.architecture
            self.batch_norm, self.head = network.batch_norm, network.head

    def train(
        self, starts: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
    ) -> list[Trained]:
        return train_together(self.network, starts, clients, recipe, seeds)

    def evaluator(self, rows: Rows) -> Evaluator:
        return KerasEvaluator(self.network, rows)

    def export(self, weights: Array) -> Exported:
        return self.network.export(weights)
