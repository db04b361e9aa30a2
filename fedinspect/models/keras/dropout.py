"""Dropout from few random bits a value, since drawing them is most of its cost."""

from fedinspect.models.keras import runtime
from fedinspect.models.keras.runtime import Tensor, keras, ops


def dropout(inputs: Tensor, rate: float, seed: Tensor, stream: Tensor) -> Tensor:
    keep = runtime.kept(inputs, rate, seed, stream)
    return inputs * (ops.cast(keep, inputs.dtype) * (1 / (1 - rate)))


def suits(layer: keras.Layer) -> bool:
    plain = type(layer) is keras.layers.Dropout and layer.noise_shape is None
    return plain and 0 < layer.rate < 1 and not runtime.STATIC_SHAPES


def call(layer: keras.layers.Dropout, inputs: Tensor, training: bool = False) -> Tensor:
    """In place of the layer's own, and from its own generator."""
    if not (training and runtime.is_dense(inputs)):
        return type(layer).call(layer, inputs, training)
    return dropout(inputs, layer.rate, *ops.unstack(ops.cast(layer.seed_generator.next(), "int32")))
