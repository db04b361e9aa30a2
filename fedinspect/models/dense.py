"""Logistic regression and the multilayer perceptron."""

from collections.abc import Sequence

from fedinspect.models.runtime import keras
from fedinspect.seeds import derive


def build_dense(features: int, classes: int, hidden: Sequence[int], seed: int) -> keras.Model:
    """A classifier that gives logits. Without hidden layers it is logistic regression."""

    def start(layer: int) -> keras.initializers.Initializer:
        # Logistic regression is convex and starts best from knowing nothing.
        if not hidden:
            return keras.initializers.Zeros()
        return keras.initializers.GlorotUniform(derive(seed, "dense", layer))

    layers = [
        keras.layers.Dense(units, "relu", kernel_initializer=start(layer))
        for layer, units in enumerate(hidden)
    ]
    head = keras.layers.Dense(classes, kernel_initializer=start(len(hidden)))
    return keras.Sequential([keras.Input((features,)), *layers, head])
