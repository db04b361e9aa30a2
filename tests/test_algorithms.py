"""SCAFFOLD, FedNova and personal layers, against plain loops of their papers' formulas."""

import keras
import numpy as np
import pytest
from scipy.special import softmax
from tiny import run, timeless, weights_of

import fedinspect
from fedinspect import InputError
from fedinspect.arrays import flatten
from fedinspect.clients.trainer import training_seed
from fedinspect.models.batches import batches

RATE, ROUNDS, BATCH = 0.1, 3, 8


def clients_of(*sizes):
    random = np.random.default_rng(0)
    xs = [random.normal(at, 1, (size, 4)).astype("float32") for at, size in enumerate(sizes)]
    return [(x, (x[:, at] > at) + (x[:, 3] > at + 1) * 1) for at, x in enumerate(xs)]


def federated(clients, strategy, model="logistic", momentum=0.0, **federation):
    training = {
        "optimizer": "sgd",
        "learning_rate": RATE,
        "batch_size": BATCH,
        "momentum": momentum,
    }
    federation = {"rounds": ROUNDS, "strategy": strategy, **federation}
    config = {"training": training, "federation": federation}
    return fedinspect.run(config, data=clients, validation=clients[0], model=model)


def own_batches(rows, number, client):
    found = batches(rows, None, BATCH, 1, training_seed(0, number, client))
    return [batch[batch >= 0] for batch in found]


def local_sgd(weights, rows, number, client, correction=0.0, momentum=0.0):
    """Softmax regression, with the bias as the last row. It gives the weights and the steps."""
    x, y, velocity = np.c_[rows[0], np.ones(len(rows[1]))], np.eye(3)[rows[1]], 0
    steps = own_batches(len(y), number, client)
    for batch in steps:
        slope = x[batch].T @ (softmax(x[batch] @ weights, axis=1) - y[batch]) / len(batch)
        velocity = momentum * velocity + slope + correction
        weights = weights - RATE * velocity
    return weights, len(steps)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("sizes", [(24, 24, 24), (10, 24, 50)])
def test_scaffold(secure, sizes):
    clients, shares = clients_of(*sizes), np.array(sizes) / sum(sizes)
    x, own = np.zeros((5, 3)), np.zeros((3, 5, 3))
    for number in range(1, ROUNDS + 1):
        shared, trained = np.tensordot(shares, own, 1), []
        for at, rows in enumerate(clients):
            y, steps = local_sgd(x, rows, number, at, shared - own[at])
            own[at] += (x - y) / (steps * RATE) - shared
            trained.append(y)
        x = np.tensordot(shares, trained, 1)
    found = weights_of(federated(clients, "scaffold", secure=secure))
    assert found == pytest.approx(x.ravel(), abs=1e-5)
    assert np.abs(found - weights_of(federated(clients, "fedavg"))).max() > 0.005


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("momentum", [0.0, 0.7])
def test_fednova(secure, momentum):
    sizes = np.array([10, 24, 70])
    clients, shares, x = clients_of(*sizes), sizes / sizes.sum(), np.zeros((5, 3))
    for number in range(1, ROUNDS + 1):
        found = [local_sgd(x, rows, number, at, 0, momentum) for at, rows in enumerate(clients)]
        norms = [sum(1 - momentum ** np.arange(1, n + 1)) / (1 - momentum) for _, n in found]
        directions = [(y - x) / norm for (y, _), norm in zip(found, norms, strict=True)]
        x = x + shares @ norms * np.tensordot(shares, directions, 1)
    result = federated(clients, "fednova", momentum=momentum, secure=secure)
    assert weights_of(result) == pytest.approx(x.ravel(), abs=1e-5)
    assert [client.rows for client in result.clients] == sizes.tolist()


def normalised():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(5), keras.layers.BatchNormalization(momentum=0.5)]
    return keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(3)])


@pytest.mark.parametrize(("name", "local"), [("fedbn", [2, 3, 4, 5]), ("fedper", [6, 7])])
def test_layers_that_stay_on_the_client(name, local):
    clients, model = clients_of(16, 24, 40), normalised()
    model.compile(keras.optimizers.SGD(RATE), keras.losses.SparseCategoricalCrossentropy(True))
    start = model.get_weights()
    own = [list(start) for _ in clients]
    for number in range(1, ROUNDS + 1):
        for at, (x, y) in enumerate(clients):
            model.set_weights(own[at])
            for batch in own_batches(len(y), number, at):
                model.train_on_batch(x[batch], y[batch])
            own[at] = model.get_weights()
        mean = [np.average(arrays, 0, [16, 24, 40]) for arrays in zip(*own, strict=True)]
        own = [[a[k] if k in local else mean[k] for k in range(len(mean))] for a in own]
    kept = [start[k] if k in local else mean[k] for k in range(len(mean))]
    result = federated(clients, name, normalised())
    assert weights_of(result) == pytest.approx(flatten(kept), abs=1e-5)
    shared = federated(clients, name, normalised(), options={"share_mean": True})
    assert weights_of(shared) == pytest.approx(flatten(mean), abs=1e-5)
    assert [c.held_out.metrics for c in result.clients] == [
        pytest.approx(c.held_out.metrics, abs=1e-4) for c in shared.clients
    ]


@pytest.mark.parametrize("strategy", ["scaffold", "fednova", "fedper"])
def test_each_is_scored_and_resumes(strategy, tmp_path):
    options = {"share_mean": True} if strategy == "fedper" else {}
    federation = {"clients": 3, "strategy": strategy, "options": options, "partition": "dirichlet"}
    config = {"data": {"source": "digits"}, "federation": federation, "contribution": {}}
    fedinspect.run(config, model="mlp", settings={"federation.rounds": 2}, out=tmp_path)
    resumed = fedinspect.run(config, model="mlp", out=tmp_path, resume=True)
    assert timeless(resumed) == timeless(fedinspect.run(config, model="mlp"))
    assert all(None not in score.values for score in resumed.contribution.values())
    assert len(resumed.contribution) == 6


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"strategy": "scaffold", "settings": {"training.optimizer": "adam"}}, '"sgd"'),
        ({"strategy": "fedbn"}, "no such layer"),
        ({"strategy": "fedper", "scores": []}, "share_mean"),
        ({"strategy": "personal", "options": {"local": ["head"]}}, "no array 'head'"),
    ],
)
def test_what_an_algorithm_cannot_do_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        run(**options)
