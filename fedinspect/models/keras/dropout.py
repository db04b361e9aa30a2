"""Dropout from few random bits a value, since drawing them is most of its cost."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

from fedinspect.models.keras import runtime
from fedinspect.models.keras.runtime import Tensor, keras, ops


def dropout(inputs: Tensor, rate: float, seed: Tensor, stream: Tensor) -> Tensor:
    keep = runtime.kept(inputs, rate, seed, stream)
    return inputs * (ops.cast(keep, inputs.dtype) * (1 / (1 - rate)))


@contextmanager
def quick_dropout(layers: Sequence[keras.Layer]) -> Iterator[None]:
    """Keras's plain dropout layers draw in this way for a while, from their own generators."""
    with ExitStack() as undo:
        for layer in layers:
            plain = type(layer) is keras.layers.Dropout and layer.noise_shape is None
            if plain and 0 < layer.rate < 1 and not runtime.STATIC_SHAPES:
                vars(layer)["call"] = partial(_call, layer)
                undo.callback(vars(layer).pop, "call")
        yield


def _call(layer: keras.layers.Dropout, inputs: Tensor, training: bool = False) -> Tensor:
    if not (training and runtime.is_dense(inputs)):
        return type(layer).call(layer, inputs, training)
    return dropout(inputs, layer.rate, *ops.unstack(ops.cast(layer.seed_generator.next(), "int32")))
