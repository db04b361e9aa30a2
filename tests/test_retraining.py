"""Findings and shares, against federations that are trained one by one."""

import itertools
import math

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits
from tiny import run, timeless

import fedinspect
from fedinspect.contribution.totals import misallocation
from fedinspect.simulation import retraining

X, Y = load_digits(return_X_y=True)
X = np.float32(X / 16)


def digits(owners, labels=Y, **settings):
    """The last 400 rows validate. `owners` has each other row's client."""
    clients = [(X[:-400][owners == at], labels[:-400][owners == at]) for at in np.unique(owners)]
    usual = {"contribution": {}, "federation.rounds": 10}
    return fedinspect.run(data=clients, validation=(X[-400:], Y[-400:]), settings=usual | settings)


def values(result, name):
    return np.array(result.contribution[name].values, float)


EVEN = np.arange(len(Y) - 400) % 5
HALF = np.where(Y[:-400] < 5, 0, 1 + EVEN % 4)


@pytest.mark.parametrize(
    "federation",
    [
        {"dropout": 0.2, "misbehaviour": [{"client": 1, "kind": "replay"}]},
        {"strategy": "fedadam"},
    ],
    ids=["as a stack", "one by one"],
)
def test_retrained_is_the_shapley_value_of_runs_that_exclude_clients(federation):
    common = {"clients": 3, "partition": "dirichlet", "secure": False, "rounds": 3, **federation}
    result = run(["retrained"], "digits", "mlp", **common)
    worth = {(): result.validation.trivial}
    for size in (1, 2, 3):
        for members in itertools.combinations(range(3), size):
            others = sorted(set(range(3)) - set(members))
            worth[members] = (
                run(None, "digits", "mlp", exclude=others, **common).rounds[-1].accuracy
            )
    shapley = np.zeros(3)
    for order in itertools.permutations(range(3)):
        shapley[list(order)] += np.diff([worth[tuple(sorted(order[:at]))] for at in range(4)])
    assert values(result, "retrained") == pytest.approx(shapley / math.factorial(3), abs=1e-6)
    gains = [worth[0, 1, 2] - worth[(at,)] for at in range(3)]
    assert [client.gain.value for client in result.clients] == pytest.approx(gains, abs=1e-6)
    assert sum(client.share for client in result.clients) == pytest.approx(1)


def test_a_client_that_alone_has_half_the_classes_helps_and_gets_most():
    result = digits(HALF, **{"federation.rounds": 40})
    first = result.clients[0]
    assert (first.finding, first.without.value < -0.3, first.share > 0.3) == ("helped", True, True)
    assert "harmed" not in {client.finding for client in result.clients}
    assert result.contribution["worth"].misallocation < 0.12


def test_a_client_with_wrong_labels_harms_and_gets_nothing():
    owners = np.minimum(EVEN, 3)  # the last has two fifths of the rows
    result = digits(owners, np.where(np.resize(owners, len(Y)) == 3, (Y + 1) % 10, Y))
    assert [client.finding == "harmed" for client in result.clients] == [False] * 3 + [True]
    assert result.clients[3].share == 0 > values(result, "worth")[3]


def test_among_like_clients_nobody_is_found_to_harm():
    for seed in range(4):
        result = digits(np.random.default_rng(seed).permutation(EVEN), seed=seed)
        assert {client.finding for client in result.clients} <= {"no effect", "unclear"}
        assert misallocation(values(result, "worth"), np.ones(5)) < 0.05


def test_without_retraining_there_is_no_finding():
    result = digits(HALF, **{"contribution.scores": ["worth", "shapley"]})
    assert {client.finding for client in result.clients} == {None}
    assert "nothing here shows whether a client helped or harmed" in str(result)
    assert result.scoring.shares_from == "worth"


def test_a_run_that_diverged_says_so_first_and_blames_nobody():
    result = digits(HALF, **{"training.learning_rate": 300.0})
    assert "diverged" in str(result).splitlines()[0]
    assert {(client.finding, client.share) for client in result.clients} == {(None, None)}


def test_a_short_budget_goes_to_the_findings_and_a_longer_one_to_estimates():
    def clients(budget):
        return run(
            ["retrained"], "digits", clients=10, settings={"contribution.federations": budget}
        )

    short, sampled, exact = map(clients, (22, 200, 1100))
    assert all(client.without and client.share is None for client in short.clients)
    assert sampled.contribution["retrained"].estimated
    assert not exact.contribution["retrained"].estimated
    low, high = np.transpose(sampled.contribution["retrained"].intervals)
    assert np.mean((low < values(exact, "retrained")) & (values(exact, "retrained") < high)) >= 0.9


def test_retraining_resumes_after_a_kill(tmp_path, monkeypatch):
    config = {"data": {"source": "digits"}, "contribution": {"scores": ["retrained"]}}
    config["federation"] = {"workers": 1}
    train, calls = retraining.train_stack, []

    def counted(blueprint, coalitions, *arguments):
        calls.append(len(coalitions))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(blueprint, coalitions, *arguments)

    monkeypatch.setattr(retraining, "train_stack", counted)
    with pytest.raises(KeyboardInterrupt):
        fedinspect.run(config, out=tmp_path)
    resumed = fedinspect.run(config, out=tmp_path, resume=True)
    assert sum(calls) - calls[2] == resumed.contribution["retrained"].evaluations == 31 + 2 * 6
    assert timeless(resumed) == timeless(fedinspect.run(config))


@pytest.mark.parametrize(("kind", "most"), [("scale", 1.2), ("replay", 0.3), ("free-rider", 0.01)])
def test_cheating_does_not_pay_by_worth(kind, most):
    plan = {
        "contribution.scores": ["worth"],
        "federation.misbehaviour": [{"client": 0, "kind": kind}],
    }
    found = values(digits(EVEN, **plan), "worth")
    assert found[0] < most * found[1:].mean()


def test_worth_needs_no_update_and_adds_up_to_the_gain():
    secure, plain = (
        digits(HALF, **{"contribution.scores": ["worth"], "federation.secure": on})
        for on in (True, False)
    )
    assert values(secure, "worth") == pytest.approx(values(plain, "worth"), abs=1e-4)
    gain = secure.rounds[-1].accuracy - secure.validation.trivial
    assert values(secure, "worth").sum() == pytest.approx(gain)


def test_in_a_regression_a_client_with_shuffled_targets_is_worth_least():
    x, y = load_diabetes(return_X_y=True)
    x, wrong = x / x.std(axis=0), np.random.default_rng(0).permutation(y)
    clients = [(x[at:340:4], (y if at else wrong)[at:340:4]) for at in range(4)]
    config = {"data": {"task": "regression"}, "federation": {"rounds": 15}, "contribution": {}}
    result = fedinspect.run(config, data=clients, validation=(x[340:], y[340:]), model="mlp")
    assert result.validation.headline == "r2"
    assert values(result, "retrained").argmin() == values(result, "worth").argmin() == 0


def test_a_model_no_better_than_guessing_gives_no_shares():
    x = np.random.default_rng(0).normal(size=(300, 30))
    config = {"federation": {"clients": 3}, "training": {"learning_rate": 1e-9}, "contribution": {}}
    result = fedinspect.run(config, data=(x, np.arange(300) % 10 == 0))
    assert {client.share for client in result.clients} == {None}
    assert "There are no shares" in str(result)
