"""The built-in models: linear or logistic regression, a multilayer perceptron and a CNN."""

from collections.abc import Sequence

from fedinspect.models.keras.runtime import keras
from fedinspect.seeds import derive

Scale = tuple[list[float], list[float]] | None
"""The targets' deviations and means, with which a regressor ends in their units."""
CNN_FILTERS = (16, 32)
# A client takes few steps, in which Keras's 0.99 would leave the statistics near their start.
_STATISTICS_KEPT = 0.9


def build_model(
    shape: tuple[int, ...],
    units: int,
    hidden: Sequence[int],
    seed: int,
    *,
    filters: Sequence[int] = (),
    batch_norm: bool = False,
    scale: Scale = None,
    pixels: bool = False,
) -> keras.Model:
    """A model that gives logits or values. Without `filters` and `hidden` layers it is linear."""

    def start(kind: str, layer: int) -> keras.initializers.Initializer:
        # A linear model's loss is convex, so it starts best from knowing nothing.
        if not hidden and not filters:
            return keras.initializers.Zeros()
        return keras.initializers.GlorotUniform(derive(seed, kind, layer))

    def normalising() -> list[keras.Layer]:
        return [keras.layers.BatchNormalization(momentum=_STATISTICS_KEPT)] if batch_norm else []

    layers = [keras.layers.Rescaling(1 / 255)] if pixels else []
    layers += [keras.layers.Reshape((*shape, 1))] if filters and len(shape) == 2 else []
    for at, count in enumerate(filters):
        convolution = keras.layers.Conv2D(count, 3, kernel_initializer=start("convolution", at))
        layers += [convolution, keras.layers.MaxPooling2D(), *normalising(), keras.layers.ReLU()]
    layers += [keras.layers.Flatten()] if len(shape) > 1 else []
    for at, width in enumerate(hidden):
        layers.append(keras.layers.Dense(width, "relu", kernel_initializer=start("dense", at)))
        layers += [] if filters else normalising()
    layers.append(keras.layers.Dense(units, kernel_initializer=start("dense", len(hidden))))
    layers += [keras.layers.Rescaling(*scale)] if scale else []
    return keras.Sequential([keras.Input(shape), *layers])
