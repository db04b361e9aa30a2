"""Any Keras classifier as a `Network`."""

import copy
import uuid
from collections.abc import Callable
from typing import Any

import numpy as np

from fedinspect.arrays import Array, Layout, flatten
from fedinspect.errors import InputError
from fedinspect.models.network import Network
from fedinspect.models.runtime import Tensor, keras, ops, split

_STACKABLE_LAYERS = {"InputLayer", "Dense", "Activation", "ReLU", "Softmax", "Flatten"}
_LARGEST_STACKED = 200_000


class KerasNetwork(Network):
    """The model may end in logits, a softmax, or one unit (a logit or a sigmoid)."""

    def __init__(self, build: Callable[[], keras.Model], sample: Array, key: str = "") -> None:
        self._build, self._sample = build, sample[:4]
        self.key = key or uuid.uuid4().hex
        self.input_shape, self.input_dtype = sample.shape[1:], "float32"
        self.model = model = self._built()
        self.layout = Layout.of(model.weights)
        self.initial = flatten(model.get_weights())
        moves = np.repeat([weight.trainable for weight in model.weights], self.layout.sizes)
        self.state_names = {
            str(at): weight.name for at, weight in enumerate(model.weights) if not weight.trainable
        }
        self.trainable = None if moves.all() else moves
        self.stackable = self.layout.size <= _LARGEST_STACKED and (
            isinstance(model, keras.Sequential | keras.Function)
            and {type(layer).__name__ for layer in model.layers} <= _STACKABLE_LAYERS
        )
        self._read_output_kind()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "model": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.model = self._built()

    def apply(self, weights: Tensor, x: Tensor, seed: Tensor | None) -> tuple[Tensor, Tensor]:
        outputs, weights = self._call(weights, x, seed)
        if self._gives_probabilities:
            if self._one_unit:
                outputs = ops.concatenate([1 - outputs, outputs], axis=-1)
            return ops.log(ops.maximum(outputs, 1e-30)), weights
        if self._one_unit:
            outputs = ops.concatenate([ops.zeros_like(outputs), outputs], axis=-1)
        return outputs, weights

    def to_keras(self, weights: Array) -> keras.Model:
        model = self._built()
        model = copy.deepcopy(model) if model is self.model else model
        model.set_weights(self.layout.split(weights))
        return model

    def _built(self) -> keras.Model:
        model = self._build()
        if not isinstance(model, keras.Model):
            raise InputError(f"The model must be a Keras 3 model, not a {type(model).__name__}.")
        try:
            model(self._sample)
        except ValueError as error:
            raise InputError(
                f"The model can't take rows of shape {self.input_shape}: {error}"
            ) from error
        return model

    def _call(self, weights: Tensor, x: Tensor, seed: Tensor | None) -> tuple[Tensor, Tensor]:
        model = self.model
        pieces = zip(model.weights, split(weights, self.layout.sizes), strict=True)
        values = {id(weight): ops.reshape(piece, weight.shape) for weight, piece in pieces}
        state = model.non_trainable_variables
        for stream, variable in enumerate(state):
            if id(variable) not in values:  # a dropout layer's seed
                pair = ops.stack([0 if seed is None else seed, stream << 16])
                values[id(variable)] = ops.cast(pair, variable.dtype)
        outputs, updated = model.stateless_call(
            [values[id(variable)] for variable in model.trainable_variables],
            [values[id(variable)] for variable in state],
            x,
            training=seed is not None,
        )
        if seed is not None and self.trainable is not None:
            values.update(zip(map(id, state), updated, strict=True))
            flat = [ops.reshape(values[id(weight)], (-1,)) for weight in model.weights]
            weights = ops.concatenate([ops.cast(piece, "float32") for piece in flat])
        return ops.cast(outputs, "float32"), weights

    def _read_output_kind(self) -> None:
        # With wild weights and inputs, only a softmax or a sigmoid stays within 0 and 1.
        random = np.random.default_rng(0)
        probes = []
        for sign in (1, -1):
            wild = sign * random.normal(0, 2, self.layout.size).astype(np.float32)
            if self.trainable is not None:
                wild = np.where(self.trainable, wild, self.initial)
            outputs, _ = self._call(ops.convert_to_tensor(wild), self._sample, None)
            probes.append(ops.convert_to_numpy(outputs))
        outputs = np.concatenate(probes)
        if outputs.ndim != 2:
            raise InputError(f"The model must give one row of class scores, not {outputs.shape}.")
        self._one_unit = outputs.shape[1] == 1
        self.classes = max(2, outputs.shape[1])
        if self._one_unit:
            activation = getattr(self.model.layers[-1], "activation", None)
            self._gives_probabilities = activation is keras.activations.sigmoid
        else:
            self._gives_probabilities = bool(((outputs >= 0) & (outputs <= 1)).all())
