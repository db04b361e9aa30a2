"""What all contenders share for each kind of model: its local training, and the MLP's start."""

from typing import NamedTuple

import numpy as np

WORDS, EMBEDDING, UNITS = 8000, 64, 128


class Recipe(NamedTuple):
    optimizer: str
    rate: float
    batch: int


RECIPES = {
    "mlp": Recipe("sgd", 0.1, 16),
    "cnn": Recipe("sgd", 0.1, 10),
    "lstm": Recipe("adam", 0.01, 16),
    "gru": Recipe("adam", 0.01, 16),
    "bert": Recipe("adam", 3e-4, 16),
}


def mlp_start() -> list[np.ndarray]:
    """The kernels and biases that every contender's MLP starts from."""
    random = np.random.default_rng(0)
    shapes = {(64, 32): 0.15, (32,): 0, (32, 10): 0.2, (10,): 0}
    return [random.normal(0, spread, shape).astype(np.float32) for shape, spread in shapes.items()]
