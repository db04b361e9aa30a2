"""Flower's strategies and users' own strategies, clients and models."""

import json
import sys

import keras
import numpy as np
import pytest
import toy_app
from flwr.clientapp import ClientApp
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAvg
from sklearn.datasets import load_digits
from tiny import TESTS, can_isolate, isolated, reviews, run, timeless, weights_of

import fedinspect
from fedinspect import InputError

CLIPPED = {"noise_multiplier": 0.0, "clipping_norm": 2.0}
SUM_ONLY = {
    "fedavg": {},
    "fedprox": {"proximal_mu": 0.5},
    "fedavgm": {"server_momentum": 0.9},
    "fedadam": {},
    "fedyogi": {},
    "fedadagrad": {},
    "dp-client-fixed": CLIPPED,
    "dp-server-fixed": CLIPPED,
}
NEEDS_EACH = {
    "fedmedian": {},
    "fedtrimmedavg": {},
    "krum": {"num_malicious_nodes": 1},
    "multikrum": {"num_malicious_nodes": 1, "num_nodes_to_select": 3},
    "bulyan": {"num_malicious_nodes": 1},
    "qfedavg": {"client_learning_rate": 0.1},
}


def toy(strategy="fedavg", client_app=toy_app.app, **federation):
    return run(
        strategy=strategy, client_app=client_app, **{"clients": 7, "secure": False} | federation
    )


@pytest.mark.skipif(
    not can_isolate(), reason="Flower's simulation starts a Ray that probes the network"
)
def test_every_strategy_gives_the_model_of_flowers_own_simulation(tmp_path):
    options = SUM_ONLY | NEEDS_EACH
    isolated(
        [sys.executable, TESTS / "programs/flower_simulation.py", json.dumps(options), tmp_path]
    )
    with np.load(tmp_path / "models.npz") as theirs:
        for name in options:
            ours = weights_of(toy(name, options=options[name]))
            assert np.abs(ours).max() > 0.01
            assert np.abs(ours - theirs[name]).max() < 1e-6, name


@pytest.mark.parametrize("name", SUM_ONLY)
def test_secure_aggregation_gives_the_plain_model(name):
    plain, secure = (toy(name, options=SUM_ONLY[name], secure=on) for on in (False, True))
    assert np.abs(weights_of(secure) - weights_of(plain)).max() < 1e-6


def test_secure_bert_equals_plain_fedavg(tiny_bert):
    config = {"data": {"text": "text"}, "model": {"name": str(tiny_bert), "max_tokens": 32}}
    plain, secure = (
        fedinspect.run(config | {"federation": {"rounds": 1, "secure": on}}, data=reviews()[:200])
        for on in (False, True)
    )
    assert np.abs(weights_of(secure) - weights_of(plain)).max() < 1e-6


@pytest.mark.parametrize("name", NEEDS_EACH)
def test_a_strategy_that_needs_each_update_is_refused_and_works_without(name):
    with pytest.raises(InputError, match=r"federation\.secure = false"):
        run(strategy=name, options=NEEDS_EACH[name], clients=7)
    result = run(
        ["shapley", "path"],
        strategy=name,
        options=NEEDS_EACH[name],
        clients=7,
        secure=False,
        rounds=1,
    )
    assert sum(result.contribution["shapley"].values) == pytest.approx(
        result.rounds[0].loss - result.rounds[1].loss
    )


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize(
    "client", [toy_app.app, toy_app.Client, ClientApp(lambda c: toy_app.Client(c).to_client())]
)
@pytest.mark.parametrize("strategy", ["fedavg", "flwr.server.strategy:FedAvg"])
def test_legacy_strategies_and_clients_mix_with_new_ones(strategy, client, secure):
    assert weights_of(toy(strategy, client, secure=secure)) == pytest.approx(
        weights_of(toy()), abs=1e-6
    )


def test_a_legacy_strategy_keeps_its_callbacks_and_its_evaluation():
    seen = []
    strategy = legacy.FedAvg(
        fit_metrics_aggregation_fn=lambda found: seen.extend(found) or {"n": len(found)}
    )
    result = toy(strategy, toy_app.Client)
    assert seen[0] == (10, {"train_loss": 0.5, "mood": "fine"})
    assert result.rounds[1].metrics == {"n": 7, "loss": 0.25}


def test_a_users_class_by_import_path_with_options_and_scores():
    small, large = (
        run([], strategy="toy_app:Damped", options={"damping": d}, rounds=1) for d in (0.2, 0.9)
    )
    assert np.abs(weights_of(large)).sum() > 3 * np.abs(weights_of(small)).sum()
    assert "Damped" in small.scoring.coalition_model


def test_a_users_model_arrays_and_strategy_in_a_few_lines():
    x, y = load_digits(return_X_y=True)
    layers = [
        keras.layers.Conv2D(8, 3, activation="relu"),
        keras.layers.Dropout(0.1),
        keras.layers.Flatten(),
    ]
    model = keras.Sequential([keras.Input((8, 8, 1)), *layers, keras.layers.Dense(10, "softmax")])
    before, config = model.get_weights(), {"training": {"learning_rate": 0.01}, "contribution": {}}
    result = fedinspect.run(
        config, data=(x.reshape(-1, 8, 8, 1) / 16, y), model=model, strategy=FedAvg()
    )
    assert result.rounds[-1].accuracy == pytest.approx(0.95, abs=0.05)
    assert 0.5 < result.rounds[-1].metrics["accuracy"] <= 1
    assert (model.get_weights()[0] == before[0]).all()
    assert list(result.to_frame().columns[-5:]) == ["worth", "shapley", "path", "i1i", "l1o"]


def test_fedprox_holds_clients_near_the_global_model():
    free, held = (
        run(strategy="fedprox", options={"proximal_mu": mu}, rounds=1) for mu in (0.0, 5.0)
    )
    assert np.linalg.norm(weights_of(held)) < 0.7 * np.linalg.norm(weights_of(free))


def test_one_seed_gives_one_result_and_leaves_the_global_generators_alone():
    state = np.random.get_state()[1].copy()
    noisy = {"strategy": "dp-client-fixed", "options": CLIPPED | {"noise_multiplier": 0.1}}
    first, second = (run([], fraction=0.6, workers=workers, **noisy) for workers in (1, 2))
    assert timeless(first) == timeless(second)
    assert timeless(first) != timeless(run([], fraction=0.6, settings={"seed": 1}, **noisy))
    assert (np.random.get_state()[1] == state).all()


@pytest.mark.parametrize(
    ("federation", "cause"),
    [
        ({"strategy": "fedavgg"}, "Did you mean 'fedavg'"),
        ({"strategy": "no_such_module:Thing"}, "can't be imported"),
        ({"strategy": "fedadam", "options": {"etta": 1}}, "Did you mean 'eta'"),
        ({"strategy": "dp-client-fixed"}, "noise_multiplier"),
        ({"options": {"min_train_nodes": 9}}, "min_train_nodes is 9"),
        ({"strategy": legacy.FedAvg(min_available_clients=9)}, "waits for 9"),
        ({"strategy": type("Mine", (FedAvg,), {})}, "hasn't said"),
        ({"clients": 1}, "two clients"),
        ({"client_app": ClientApp()}, "Every client failed"),
    ],
)
def test_a_strategy_that_cannot_run_is_refused(federation, cause):
    with pytest.raises(InputError, match=cause):
        run(**federation)
