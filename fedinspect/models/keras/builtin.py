"""The built-in dense models: linear or logistic regression, and the multilayer perceptron."""

from collections.abc import Sequence

from fedinspect.models.keras.runtime import keras
from fedinspect.seeds import derive

Scale = tuple[list[float], list[float]] | None
"""The targets' deviations and means, with which a regressor ends in their units."""


def build_dense(
    shape: tuple[int, ...],
    units: int,
    hidden: Sequence[int],
    seed: int,
    scale: Scale = None,
    pixels: bool = False,
) -> keras.Model:
    """A model that gives logits or values. Without hidden layers it is linear."""

    def start(layer: int) -> keras.initializers.Initializer:
        # A linear model's loss is convex, so it starts best from knowing nothing.
        if not hidden:
            return keras.initializers.Zeros()
        return keras.initializers.GlorotUniform(derive(seed, "dense", layer))

    layers = [keras.layers.Rescaling(1 / 255)] if pixels else []
    layers += [keras.layers.Flatten()] if len(shape) > 1 else []
    layers += [
        keras.layers.Dense(width, "relu", kernel_initializer=start(layer))
        for layer, width in enumerate(hidden)
    ]
    layers.append(keras.layers.Dense(units, kernel_initializer=start(len(hidden))))
    layers += [keras.layers.Rescaling(*scale)] if scale else []
    return keras.Sequential([keras.Input(shape), *layers])
