"""What only JAX does, on a GPU or on a CPU that stands in for one. Needs KERAS_BACKEND=jax."""

import keras
import numpy as np
import pytest
from keras import layers

import fedinspect
from fedinspect.data.generated import generate_reviews
from fedinspect.models.keras import runtime, side_by_side

SIZES = [140, 9, 33, 70, 64, 3, 41]  # the first needs more steps than one call has
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.normal(size=(sum(SIZES), 6, 6, 2)).astype("float32")
LABELS = (IMAGES[:, 0, 0, 0] > 0) + (IMAGES[:, 1, 1, 1] > 1) * 1


def dealt(x, y):
    ends = np.cumsum(SIZES)
    return [
        (x[end - size : end], y[end - size : end]) for size, end in zip(SIZES, ends, strict=True)
    ]


def cnn():
    keras.utils.set_random_seed(0)
    middle = [layers.Conv2D(3, 3, activation="tanh"), layers.Dropout(0.3), layers.Flatten()]
    return keras.Sequential([keras.Input((6, 6, 2)), *middle, layers.Dense(3)])


def compiled_cnn():
    (model := cnn()).compile(keras.optimizers.Nadam(0.01))
    return model


@pytest.mark.parametrize("kind", ["cnn", "compiled", "bert"])
def test_clients_side_by_side_give_the_mean_of_clients_in_turn(kind, tiny_bert, monkeypatch):
    data, model, training = dealt(IMAGES, LABELS), compiled_cnn, {"batch_size": 4}
    federation = {"rounds": 2, "secure": False}
    config = {"federation": federation, "training": training}
    if kind == "cnn":
        model = cnn
        training |= {"optimizer": "sgd", "momentum": 0.5, "class_weights": "balanced", "epochs": 2}
        federation |= {"strategy": "fedprox", "options": {"proximal_mu": 0.5}}
    if kind == "bert":
        reviews = generate_reviews(36, 10)
        data, model = dealt(list(reviews.text), reviews.label.to_numpy()), str(tiny_bert)
        config["model"] = {"max_tokens": 32}

    def trained():
        with side_by_side.jax.default_matmul_precision("highest"):
            result = fedinspect.run(config, data=data, validation=data[2], model=model)
        weights = np.concatenate([one.ravel() for one in result.model.get_weights()])
        return weights, result.rounds[2].metrics

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "HAS_GPU", True)
        patch.setattr("fedinspect.models.keras.model.train_together", None)
        together, metrics = trained()
    monkeypatch.setattr("fedinspect.simulation.federation.can_skip_messages", lambda _: False)
    federation["workers"] = 1  # the precision is this thread's
    in_turn, expected = trained()
    assert together == pytest.approx(in_turn, abs=2e-5)
    assert metrics == pytest.approx(expected, rel=1e-4)
