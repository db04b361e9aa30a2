"""A user's Keras model trains as in a plain FedAvg loop, and is the model that is reported."""

import keras
import numpy as np
import pandas as pd
import pytest
from keras import layers, ops
from scipy.special import expit, softmax
from sklearn.metrics import log_loss

import fedinspect
from fedinspect import InputError
from fedinspect.arrays import flatten

RATE, SIZES = 0.05, (12, 20)


class Residual(keras.Model):
    def __init__(self, **options):
        super().__init__(**options)
        self.inner, self.head = layers.Dense(5, "tanh"), layers.Dense(3)

    def call(self, x):
        return self.head(x + self.inner(x))


class Gate(layers.Layer):
    """It has no config, so Keras can't copy or save it."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def build(self, shape):
        self.gain = self.add_weight(shape=shape[1:], initializer="ones")

    def call(self, x):
        return self.function(x * self.gain)


def stack(shape, *own):
    return keras.Sequential([keras.Input(shape), *own])


def mobilenet():
    return keras.applications.MobileNet((32, 32, 3), 0.25, dropout=0.0, weights=None, classes=3)


def frozen_backbone():
    backbone = stack((5,), layers.Dense(6), layers.BatchNormalization())
    backbone.trainable = False
    return stack((5,), backbone, layers.Dense(3, "softmax"))


def shared_layer():
    x, twice = keras.Input((5,)), layers.Dense(5, "tanh")
    return keras.Model(x, layers.Dense(3)(layers.Concatenate()([twice(twice(x)), x])))


def attention():
    x = keras.Input((4, 5))
    mixed = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 3)(x, x))
    return keras.Model(x, layers.Dense(3)(layers.GlobalAveragePooling1D()(mixed)))


def mixed(policy):
    return stack((5,), layers.Dense(8, "relu", dtype=policy), layers.Dense(3, dtype="float32"))


def penalised():
    first = layers.Dense(6, kernel_regularizer="l2", kernel_constraint=keras.constraints.NonNeg())
    return stack((5,), first, layers.Dense(3))


LOGITS, SOFTMAX, SIGMOID = "logits", "softmax", "sigmoid"
BUILDS = {
    "dense": (lambda: stack((5,), layers.Dense(3)), (5,), LOGITS),
    "application": (mobilenet, (32, 32, 3), SOFTMAX),
    "subclass": (Residual, (5,), LOGITS),
    "bfloat16": (lambda: mixed("mixed_bfloat16"), (5,), LOGITS),
    "float16": (lambda: mixed("mixed_float16"), (5,), LOGITS),
    "nested sigmoid": (lambda: stack((5,), stack((5,), layers.Dense(1, "sigmoid"))), (5,), SIGMOID),
    "softmax, reshaped": (
        lambda: stack((5,), layers.Dense(3), layers.Softmax(), layers.Reshape((3,))),
        (5,),
        SOFTMAX,
    ),
    "frozen backbone": (frozen_backbone, (5,), SOFTMAX),
    "shared layer": (shared_layer, (5,), LOGITS),
    "attention": (attention, (4, 5), LOGITS),
    "recurrent": (lambda: stack((4, 5), layers.GRU(4), layers.Dense(3)), (4, 5), LOGITS),
    "convolution": (
        lambda: stack(
            (6, 6, 1),
            layers.Rescaling(2.0),
            layers.Conv2D(2, 3),
            layers.BatchNormalization(),
            layers.Flatten(),
            layers.Dense(3),
        ),
        (6, 6, 1),
        LOGITS,
    ),
    "penalty and constraint": (penalised, (5,), LOGITS),
    "custom layer": (lambda: stack((5,), Gate(ops.tanh), layers.Dense(3)), (5,), LOGITS),
}


def probabilities(model, x, kind):
    outputs = np.asarray(model(x), float)
    if kind == SIGMOID:
        return np.hstack([1 - outputs, outputs])
    return softmax(outputs, axis=1) if kind == LOGITS else outputs / outputs.sum(1, keepdims=True)


def plain_round(model, clients, kind):
    """One full batch for each client, so that no shuffling matters."""
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=kind == LOGITS)
    model.compile(keras.optimizers.SGD(RATE), "binary_crossentropy" if kind == SIGMOID else loss)
    start, trained = model.get_weights(), []
    for x, y in clients:
        model.set_weights(start)
        model.train_on_batch(x, y)
        trained.append(model.get_weights())
    model.set_weights([np.average(own, 0, SIZES) for own in zip(*trained, strict=True)])


@pytest.mark.parametrize("name", BUILDS)
def test_a_round_is_that_of_a_plain_keras_loop(name):
    (build, shape, kind), random = BUILDS[name], np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    *clients, (x, y) = (
        (random.normal(size=(n, *shape)).astype("float32"), np.arange(n) % (3 - (kind == SIGMOID)))
        for n in (*SIZES, 30)
    )
    model = build()
    model(x)
    training = {"optimizer": "sgd", "learning_rate": RATE, "batch_size": max(SIZES)}
    config = {"training": training, "federation": {"rounds": 1}}
    twin, start = build(), flatten(model.get_weights())
    twin(x)
    twin.set_weights(model.get_weights())
    result = fedinspect.run(config, data=clients, validation=(x, y), model=twin)
    plain_round(model, clients, kind)
    ours, theirs = (flatten(one.get_weights()) - start for one in (result.model, model))
    # Half precision rounds, and so do 27 normalisations of a few rows.
    tolerance = 0.03 if name in ("bfloat16", "float16", "application") else 1e-4
    assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)
    for one, close in ((result.model, 1e-3), (model, tolerance)):
        found = probabilities(one, x, kind)
        assert result.rounds[1].loss == pytest.approx(log_loss(y, found), rel=close)
    found = probabilities(result.model, x, kind)
    assert result.rounds[1].accuracy == pytest.approx((found.argmax(1) == y).mean())


def table(rows=200):
    x = np.random.default_rng(0).normal(size=(rows, 5)).astype("float32")
    return x, (expit(3 * x[:, 0]) > 0.5).astype(int)


def test_the_saved_file_has_the_reported_loss_and_scales_its_own_inputs(tmp_path):
    (x, y), norm = table(), layers.Normalization()
    x = 100 + 20 * x
    norm.adapt(x)
    frame = pd.DataFrame(x).add_prefix("x").assign(label=y)
    model = stack((5,), norm, layers.Dense(2, "softmax"))
    result = fedinspect.run(data=frame[:150], validation=frame[150:], model=model, out=tmp_path)
    saved = keras.saving.load_model(tmp_path / "model.keras")
    assert result.rounds[-1].loss == pytest.approx(log_loss(y[150:], saved(x[150:])), rel=1e-4)


def test_a_model_that_cannot_be_saved_is_not_lost(tmp_path):
    def build():
        return stack((5,), Gate(lambda x: ops.tanh(x)), layers.Dense(2))

    result = fedinspect.run(data=table(), model=build(), out=tmp_path)
    again = fedinspect.load(tmp_path, model=build()).model
    assert (flatten(again.get_weights()) == flatten(result.model.get_weights())).all()
    assert np.abs(again.get_weights()[0] - 1).max() > 1e-3


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: "adam",
        lambda: keras.optimizers.Nadam(0.02),
        lambda: keras.optimizers.Lion(0.02),
        lambda: keras.optimizers.Adafactor(0.02),
        lambda: keras.optimizers.RMSprop(0.03, momentum=0.5, clipnorm=0.1),
        lambda: keras.optimizers.AdamW(keras.optimizers.schedules.CosineDecay(0.1, 5), 0.3),
    ],
    ids=["by name", "own steps", "signs", "factored", "clipping", "schedule and decay"],
)
def test_a_compiled_loss_and_optimiser_are_the_ones_used(optimizer):
    (x, y), model = table(40), stack((5,), layers.Dense(2, "softmax"))
    loss = keras.losses.CategoricalCrossentropy(label_smoothing=0.4)
    model.compile(optimizer(), loss)
    rows = (x, np.eye(2)[y])
    config = {"training": {"batch_size": 40, "epochs": 3}, "federation": {"rounds": 1}}
    result = fedinspect.run(config, data=[rows, rows], validation=rows, model=model)
    model.fit(*rows, batch_size=40, epochs=3, verbose=0)
    assert flatten(result.model.get_weights()) == pytest.approx(
        flatten(model.get_weights()), abs=1e-5
    )


class OwnStep(Residual):
    def train_step(self, data):
        return {}


def two_heads():
    x = keras.Input((5,))
    return keras.Model(x, [layers.Dense(2)(x), layers.Dense(2)(x)])


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (OwnStep, "train_step"),
        (two_heads, "outputs"),
        (lambda: stack((5,), layers.Dense(2, dtype="float64")), "float64"),
        (lambda: stack((7,), layers.Dense(2)), "shape"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(build, cause):
    with pytest.raises(InputError, match=cause):
        fedinspect.run(data=table(), model=build())


def test_a_pytorch_module_trains_as_in_a_plain_loop():
    torch = pytest.importorskip("torch")
    nn, (x, y) = torch.nn, table(32)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    clients = [(x[:12], y[:12]), (x[12:], y[12:])]
    training = {"optimizer": "sgd", "learning_rate": RATE, "batch_size": 20}
    config = {"training": training, "federation": {"rounds": 1}, "contribution": {}}
    result = fedinspect.run(config, data=clients, validation=(x, y), model=model)
    start, total = {key: one.clone() for key, one in model.state_dict().items()}, {}
    for rows, labels in clients:
        model.load_state_dict(start)
        model.zero_grad()
        nn.functional.cross_entropy(model(torch.tensor(rows)), torch.tensor(labels)).backward()
        torch.optim.SGD(model.parameters(), RATE).step()
        for key, one in model.state_dict().items():
            total[key] = total.get(key, 0) + one * len(labels) / 32
    for key, one in result.model.state_dict().items():
        assert one.numpy() == pytest.approx(total[key].numpy(), abs=1e-5), key
    assert result.contribution["path"].relative_error < 0.05
