"""Any Keras model as a `Network`. What the model holds is honoured, or refused by name."""

import contextlib
import json
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from fedinspect.arrays import Array, Inputs, Layout, each_input, flatten
from fedinspect.errors import InputError
from fedinspect.models.keras import copies, dropout, runtime
from fedinspect.models.keras.network import Network, Pieces, as_piece
from fedinspect.models.keras.runtime import Tensor, keras, ops
from fedinspect.models.model import Exported
from fedinspect.models.output_kind import gives_probabilities
from fedinspect.models.tasks import Classification, Task

_layers = keras.layers
_DENSE_LAYERS = {_layers.InputLayer, _layers.Dense, _layers.Activation, _layers.ReLU}
_DENSE_LAYERS |= {_layers.Softmax, _layers.Flatten, _layers.Rescaling, _layers.Reshape}
# A stack of convolutions is one grouped convolution, which only a GPU does well.
_GPU_LAYERS = (
    {_layers.Conv2D, _layers.MaxPooling2D} if runtime.ON_JAX and runtime.HAS_GPU else set()
)
_MAX_POOLING = _layers.MaxPooling1D, _layers.MaxPooling2D, _layers.MaxPooling3D
_PREPROCESSING = (
    _layers.Normalization,
    _layers.Rescaling,
    _layers.Discretization,
    _layers.Lambda,
    _layers.Embedding,
    _layers.IntegerLookup,
    _layers.CategoryEncoding,
    _layers.Hashing,
)
_LARGEST_STACKED = 200_000
_SAMPLE_ROWS = 4
_FLOAT16_LOSS_SCALE = 2.0**10
_SMALLEST_PROBABILITY = 1e-30
_NOT_CALLED = ("train_step", "compute_loss")


class KerasNetwork(Network):
    """A user's model, or with a `key` one of ours.

    `rebuild` makes it again if it came from a builder. Unless it `trains`, only its outputs count.
    """

    def __init__(
        self,
        model: keras.Model,
        x: Inputs,
        task: Task,
        *,
        output: str | None = None,
        one_hot: bool = False,
        rebuild: Callable[[], keras.Model] | None = None,
        trains: bool = True,
        key: str = "",
    ) -> None:
        self._rebuild, self.task, self._one_hot, self._trains = rebuild, task, one_hot, trains
        self.key = key or uuid.uuid4().hex
        self._sample = each_input(x[:_SAMPLE_ROWS])
        self._input_names = x.dtype.names
        self.inputs = [
            (one.shape[1:], _dtype(whole))
            for one, whole in zip(
                self._sample,
                each_input(x) if isinstance(x, np.ndarray) else self._sample,
                strict=True,
            )
        ]
        self._adopt(model)
        self.layout = Layout.of(model.get_weights())
        self.initial = flatten(model.get_weights())
        self.piece_sizes = self.layout.sizes
        self.moving = [at for at, weight in enumerate(model.weights) if weight.trainable]
        self.supports_xla = all(one.supports_jit for one in copies.layers(model))
        self.supports_xla &= all(dtype != "string" for _, dtype in self.inputs)
        self.is_recurrent = runtime.XLA_SIDE_BY_SIDE and _is_recurrent(model, self.inputs)
        self.pools = any(isinstance(one, _MAX_POOLING) for one in copies.layers(model))
        if any(layer.compute_dtype == "float16" for layer in copies.layers(model)):
            self.loss_scale = _FLOAT16_LOSS_SCALE
        self.probabilities = not key and gives_probabilities(
            task, self.initial, self._raw_outputs, self._slope, output
        )
        self.statistics, penalised = (
            self._what_training_does() if trains and (self.batch_norm or not key) else ({}, False)
        )
        self._check_loss()
        self.needs_exact_batches = bool(self.statistics or penalised or self._loss)
        self.stackable = (
            self.layout.size <= _LARGEST_STACKED
            and isinstance(model, keras.Sequential | keras.Function)
            and set(map(type, copies.layers(model)[1:])) <= _DENSE_LAYERS | _GPU_LAYERS
            and not (self.needs_exact_batches or self.optimizer or self.loss_scale != 1)
            and not any(weight.constraint for weight in model.weights)
        )

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("model", "optimizer", "_loss")}
        return state | {"_rebuild": self._rebuild or copies.portable(self.model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._adopt(state["_rebuild"]())

    @property
    def frozen(self) -> list[str]:
        pairs = zip(self.layout.names, self.model.weights, strict=True)
        return [name for name, one in pairs if not one.trainable and name not in self.statistics]

    @property
    def batch_norm(self) -> list[str]:
        layers = copies.layers(self.model)
        return self._arrays_of(
            [one for one in layers if isinstance(one, _layers.BatchNormalization)]
        )

    @property
    def head(self) -> list[str]:
        """The layer of the last trainable array."""
        last = self.model.trainable_weights[-1:]
        holding = [
            one for one in copies.layers(self.model) if {*map(id, last)} & {*map(id, one.weights)}
        ]
        return self._arrays_of(sorted(holding, key=lambda layer: len(layer.weights))[:1])

    def _arrays_of(self, layers: Sequence[keras.Layer]) -> list[str]:
        own = {id(weight) for layer in layers for weight in layer.weights}
        return [str(at) for at, weight in enumerate(self.model.weights) if id(weight) in own]

    @property
    def architecture(self) -> str:
        """The layers' settings and those of `compile`, less the names that Keras numbers."""
        parts = [*copies.layers(self.model)[1:], self._loss, self.optimizer]
        settings = []
        for part in parts:
            config: dict[str, Any] = {}
            with contextlib.suppress(Exception):  # a user's layer need not have one
                config = {} if part is None or isinstance(part, keras.Model) else part.get_config()
            plain = {k: v for k, v in config.items() if k not in ("name", "dtype", "function")}
            settings.append([type(part).__name__, _nameless(plain)])
        return json.dumps(settings, default=lambda value: type(value).__name__)

    def pieces(self, weights: Tensor) -> Pieces:
        return runtime.split(ops.convert_to_tensor(weights), self.layout.sizes)

    def apply(self, weights: Pieces, x: Sequence[Tensor], seed: Tensor | None = None) -> Tensor:
        return self._as_tasks(self._call(weights, x, seed)[0])

    def training_loss(
        self, weights: Pieces, x: Sequence[Tensor], y: Tensor, present: Tensor, seed: Tensor
    ) -> tuple[Tensor, Pieces]:
        with self._quicker_layers():
            outputs, updated, penalties = self._call(weights, x, seed)
        if self._loss is None:
            loss = self.mean_loss(self._as_tasks(outputs), y, present)
        elif isinstance(self._loss, keras.Loss):
            loss = ops.mean(self._loss(self._as_given(y, outputs), outputs, present))
        else:
            losses = ops.cast(self._loss(self._as_given(y, outputs), outputs), "float32")
            loss = ops.mean(ops.transpose(losses) * present)
        return sum((ops.sum(ops.cast(one, "float32")) for one in penalties), loss), updated

    def constrained(self, at: int, piece: Tensor) -> Tensor:
        constraint = self.model.weights[at].constraint
        return as_piece(constraint(self.as_array(at, piece))) if constraint else piece

    def row_cost(self, x: Inputs) -> float:
        return self._row_cost

    def export(self, weights: Array) -> Exported:
        model, notes = self.model, []
        if self._rebuild is None:
            model = copies.copy(model, self._structured(self._sample))
        if model is None:
            model = self.model
            notes.append(
                "Keras can't copy this model, so the trained weights were put into the very object "
                "that you gave. To keep it unchanged, give a function that builds it."
            )
        model.set_weights(list(self.layout.named(weights).values()))
        return Exported(model, notes)

    def _adopt(self, model: keras.Model) -> None:
        self.model = model
        try:
            outputs = model(self._structured(self._sample))
        except Exception as error:  # whatever a user's layers raise
            shapes = " and ".join(f"{dtype} of shape {shape}" for shape, dtype in self.inputs)
            raise InputError(f"The model can't take rows of {shapes}: {error}") from error
        if len(keras.tree.flatten(outputs)) > 1:
            raise InputError("A model with several outputs is not supported. Give it one.")
        _check_holdings(model, self._trains)
        self._row_cost = _multiplications(model)
        loss = keras.tree.flatten(getattr(model, "loss", None))[0] if self._trains else None
        self._loss = None if loss is None else keras.losses.get(loss)
        self.optimizer = _own_optimizer(model) if self._trains else None

    @contextlib.contextmanager
    def _quicker_layers(self) -> Iterator[None]:
        """For a while, some of Keras's layers do their work by a quicker method of ours."""
        methods: list[Any] = [(dropout.suits, dropout.call)]
        if self.is_recurrent:
            from fedinspect.models.keras import lstm

            methods.append((lstm.suits, lstm.inner_loop))
        with contextlib.ExitStack() as undo:
            for suits, method in methods:
                for layer in filter(suits, copies.layers(self.model)):
                    vars(layer)[method.__name__] = partial(method, layer)
                    undo.callback(vars(layer).pop, method.__name__)
            yield

    def _structured(self, x: Sequence[Tensor]) -> Any:
        tensors = [
            ops.convert_to_tensor(one, "string" if dtype == "string" else dtype)
            for one, (_, dtype) in zip(x, self.inputs, strict=True)
        ]
        if self._input_names is None:
            expected = getattr(self.model, "input_shape", None) if self.model.built else None
            # Keras takes a text either bare or in a row of one, and reshapes only in its own loops.
            return (
                tensors[0][:, None]
                if tensors[0].ndim == 1 and expected == (None, 1)
                else tensors[0]
            )
        if self._input_names[0] == "0":
            return tensors
        return dict(zip(self._input_names, tensors, strict=True))

    def _call(
        self, weights: Pieces, x: Sequence[Tensor], seed: Tensor | None
    ) -> tuple[Tensor, Pieces, list[Tensor]]:
        """The model's outputs, the weights with new statistics, and its regularisers' losses."""
        model, training = self.model, seed is not None
        pairs = list(zip(model.weights, weights, strict=True))
        values = {id(weight): self.as_array(at, piece) for at, (weight, piece) in enumerate(pairs)}
        state = model.non_trainable_variables
        for stream, variable in enumerate(state):
            if id(variable) in values:
                continue
            if tuple(variable.shape) == (2,) and "int" in variable.dtype:  # a random layer's seed
                pair = ops.stack([0 if seed is None else seed, stream << 16])
                values[id(variable)] = ops.cast(pair, variable.dtype)
            else:
                values[id(variable)] = ops.convert_to_tensor(variable)
        outputs, updated, *penalties = model.stateless_call(
            [values[id(variable)] for variable in model.trainable_variables],
            [values[id(variable)] for variable in state],
            self._structured(x),
            return_losses=training,
            training=training,
        )
        if training:
            values.update(zip(map(id, state), updated, strict=True))
            weights = [piece if w.trainable else as_piece(values[id(w)]) for w, piece in pairs]
        return keras.tree.flatten(outputs)[0], weights, keras.tree.flatten(penalties)

    def _as_tasks(self, outputs: Tensor) -> Tensor:
        """The model's outputs as logits for each class or label, or as values."""
        # Keras's own softmax and sigmoid keep their input, which unlike the output can't saturate.
        logits = getattr(outputs, "_keras_logits", None) if self.probabilities else outputs
        exclusive = isinstance(self.task, Classification) and _units(outputs) > 1
        if logits is None:
            outputs = ops.cast(outputs, "float32")
            logits = ops.log(ops.maximum(outputs, _SMALLEST_PROBABILITY))
            if not exclusive:
                logits -= ops.log(ops.maximum(1 - outputs, _SMALLEST_PROBABILITY))
        logits = ops.reshape(ops.cast(logits, "float32"), (-1, _units(outputs)))
        if isinstance(self.task, Classification) and not exclusive:
            return ops.concatenate([ops.zeros_like(logits), logits], axis=-1)
        return logits

    def _as_given(self, y: Tensor, outputs: Tensor) -> Tensor:
        """Labels in the form that the model's own loss takes."""
        if not isinstance(self.task, Classification):
            return ops.reshape(y, ops.shape(outputs))
        if _units(outputs) == 1:
            return ops.reshape(ops.cast(y, "float32"), ops.shape(outputs))
        function = getattr(self._loss, "fn", self._loss)
        if function is keras.losses.sparse_categorical_crossentropy:
            return y
        is_keras = getattr(function, "__module__", "").startswith("keras.")
        return ops.one_hot(y, self.task.units) if is_keras or self._one_hot else y

    def _raw_outputs(self, weights: Array) -> Array:
        outputs = ops.cast(self._call(self.pieces(weights), self._sample, None)[0], "float32")
        found: Array = ops.convert_to_numpy(outputs)
        return found[:, None] if found.ndim == 1 else found

    def _slope(self, weights: Array) -> Array:
        def first_output(at: Tensor) -> tuple[Tensor, None]:
            outputs = ops.cast(self._call(self.pieces(at), self._sample, None)[0], "float32")
            return ops.mean(ops.reshape(outputs, (-1, _units(outputs)))[:, 0]), None

        return ops.convert_to_numpy(
            runtime.gradient(first_output, ops.convert_to_tensor(weights))[0]
        )

    def _what_training_does(self) -> tuple[dict[str, bool], bool]:
        """The arrays that a training pass changes, and whether it has regularisers."""
        _, updated, penalties = self._call(self.pieces(self.initial), self._sample, 1)
        changed = self.layout.split(flatten([np.asarray(one) for one in updated]) != self.initial)
        layers = [one for one in copies.layers(self.model) if one.trainable]
        normalising = self._arrays_of(
            [o for o in layers if isinstance(o, _layers.BatchNormalization)]
        )
        statistics = {
            name: "var" in weight.name
            for name, weight, moved in zip(
                self.layout.names, self.model.weights, changed, strict=True
            )
            if not weight.trainable and (moved.any() or name in normalising)
        }
        return statistics, bool(penalties)

    def _check_loss(self) -> None:
        function = getattr(self._loss, "fn", self._loss)
        losses = keras.losses
        entropies = (losses.sparse_categorical_crossentropy, losses.categorical_crossentropy)
        if function not in (*entropies, losses.binary_crossentropy):
            return
        from_logits = isinstance(self._loss, keras.Loss) and self._loss.get_config()["from_logits"]
        outputs = self._call(self.pieces(self.initial), self._sample, None)[0]
        if from_logits == self.probabilities and not hasattr(outputs, "_keras_logits"):
            gives = "probabilities" if self.probabilities else "logits"
            raise InputError(
                f"The model gives {gives}, but its compiled loss has from_logits={from_logits}. "
                "Change one of them."
            )


def _dtype(array: Array) -> str:
    """The type in which an input is fed. Whole numbers may be ids, which a float would round."""
    if array.dtype == object:
        return "string"
    return "int64" if array.dtype.kind in "iu" and int(array.max()) > 2**24 else "float32"


def _is_recurrent(model: keras.Model, inputs: runtime.Signature) -> bool:
    """And made only of layers that XLA does well. LSTM and GRU decline it for cuDNN's sake."""
    layers = copies.layers(model)[1:]
    suitable = (
        type(one).__module__.startswith("keras.")
        and (one.supports_jit or isinstance(one, _layers.RNN))
        and not isinstance(one, _layers.Lambda)
        and not hasattr(one, "kernel_size")
        for one in layers
    )
    plain = isinstance(model, keras.Sequential | keras.Function) and all(suitable)
    numeric = all(dtype != "string" for _, dtype in inputs)
    return plain and numeric and any(isinstance(one, _layers.RNN) for one in layers)


def _units(outputs: Tensor) -> int:
    return 1 if len(outputs.shape) == 1 else int(outputs.shape[-1])


def _nameless(config: Any) -> Any:
    if isinstance(config, dict):
        return {k: _nameless(v) for k, v in config.items() if k not in ("name", "shared_object_id")}
    return config


def _multiplications(model: keras.Model) -> float:
    """A layer's weights are used once for each place in its output."""
    total = 0
    for layer in copies.layers(model):
        if len(copies.layers(layer)) == 1 or isinstance(layer, _layers.RNN):
            places = 1
            with contextlib.suppress(AttributeError, TypeError, ValueError):  # not in a graph
                side = layer.input if isinstance(layer, _layers.RNN) else layer.output
                places = math.prod(side.shape[1:-1])
            looks_up = isinstance(layer, _layers.Embedding)
            total += places * (
                layer.output_dim if looks_up else sum(math.prod(w.shape) for w in layer.weights)
            )
    return float(max(total, 1))


def _check_holdings(model: keras.Model, trains: bool) -> None:
    for name in _NOT_CALLED if trains else ():
        if not getattr(type(model), name).__module__.startswith("keras."):
            raise InputError(
                f"The model has its own {name}, which the built-in client doesn't call. Train it "
                "in a client of your own (federation.client_app)."
            )
    if trains and not model.trainable_weights:
        raise InputError("The model has no trainable weights.")
    if wide := [weight.path for weight in model.weights if weight.dtype == "float64"]:
        raise InputError(
            f"The weight {wide[0]} is float64, and training is in float32. Convert it."
        )
    if stateful := [one.name for one in copies.layers(model) if getattr(one, "stateful", False)]:
        raise InputError(f"The layer {stateful[0]} is stateful, and clients shuffle their rows.")


def _own_optimizer(model: keras.Model) -> keras.Optimizer | None:
    """A fresh one like the compiled model's, so that the user's is left as it is."""
    given = getattr(model, "optimizer", None)
    if isinstance(given, keras.optimizers.LossScaleOptimizer):
        given = given.inner_optimizer
    if given is None:
        return None
    if given.gradient_accumulation_steps:
        raise InputError("gradient_accumulation_steps is not supported. Raise training.batch_size.")
    if given.use_ema:
        raise InputError(
            "The optimiser's use_ema is not supported, since it starts afresh each round."
        )
    with keras.saving.custom_object_scope(copies.custom_objects(model)):
        optimizer = runtime.stateless(type(given)).from_config(given.get_config())
    vars(optimizer).update({k: v for k, v in vars(given).items() if "exclude_from_weight" in k})
    optimizer.build(model.trainable_variables)
    return optimizer


def prepares_inputs(model: keras.Model) -> bool:
    """Whether it has a layer that scales or encodes raw columns."""
    return any(isinstance(layer, _PREPROCESSING) for layer in copies.layers(model))


def takes_texts(model: keras.Model) -> bool:
    kinds = set(map(type, copies.layers(model)))
    strings = [one.dtype == "string" for one in getattr(model, "_inputs", None) or []]
    return any(strings) or _layers.TextVectorization in kinds


def takes_token_ids(model: keras.Model) -> bool:
    return any(isinstance(layer, _layers.Embedding) for layer in copies.layers(model))
