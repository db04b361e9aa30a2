"""A user's strategy and clients behave as in Flower, and scoring repeats none of their effects."""

import threading

import numpy as np
import pytest
import toy_app
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from flwr.server import strategy as legacy
from flwr.serverapp.strategy import FedAdam, FedAvg, FedMedian
from tiny import run, timeless, weights_of

from fedinspect import InputError


def app_of(train):
    app = ClientApp()
    app.train()(train)
    return app


def test_configs_reach_the_clients():
    seen = set()

    def train(message, context):
        seen.add((message.content["config"]["mood"], context.run_config["pace"]))
        return toy_app.train(message, context)

    run(client_app=app_of(train), train_config={"mood": "calm"}, run_config={"pace": 3})
    assert seen == {("calm", 3)}


def test_a_strategys_rate_for_each_round_reaches_the_built_in_client():
    still = legacy.FedAvg(on_fit_config_fn=lambda number: {"lr": 0.1 if number == 1 else 1e-9})
    losses = [summary.loss for summary in run(strategy=still).rounds]
    assert losses[0] - 0.1 > losses[1] == pytest.approx(losses[2], abs=1e-6)


def test_what_evaluate_fn_finds_reaches_the_result_and_scoring_does_not_call_it():
    calls = []

    def evaluate(number, arrays, config):
        calls.append(number)
        return 1.5, {"recall": number / 10}

    result = run([], strategy=legacy.FedAvg(evaluate_fn=evaluate))
    assert [summary.metrics["recall"] for summary in result.rounds] == [0, 0.1, 0.2]
    assert calls == [0, 1, 2]


def test_a_strategys_own_code_runs_once_a_round(tmp_path):
    class Saving(FedMedian):
        def aggregate_train(self, server_round, replies):
            with (tmp_path / "log").open("a") as log:
                print(server_round, file=log)
            return super().aggregate_train(server_round, replies)

    saving, plain = (run([], strategy=kind, secure=False) for kind in (Saving, FedMedian))
    assert (tmp_path / "log").read_text() == "1\n2\n"
    for name in ("shapley", "retrained"):
        assert saving.contribution[name].values == plain.contribution[name].values


def test_a_strategy_object_is_not_changed_by_a_run():
    strategy = FedAdam()
    assert timeless(run(strategy=strategy)) == timeless(run(strategy=strategy))
    assert strategy.m_t is None


def test_a_metric_that_one_client_lacks_is_the_mean_of_the_others():
    def train(message, context):
        reply = toy_app.train(message, context)
        if context.node_config["partition-id"] == 1:
            reply.content["metrics"]["rare"] = 0.25
        return reply

    assert run(client_app=app_of(train)).rounds[1].metrics["rare"] == 0.25


@pytest.mark.parametrize("secure", [False, True])
def test_a_client_that_hangs_is_named_and_left_out(secure):
    release = threading.Event()

    def train(message, context):
        if context.node_config["partition-id"] == 2:
            release.wait(60)
        return toy_app.train(message, context)

    try:
        result = run(client_app=app_of(train), timeout=2, rounds=1, secure=secure)
    finally:
        release.set()
    assert list(result.rounds[1].faults) == ["client-2"]
    assert result.rounds[1].participants == 4


def test_further_array_records_are_averaged_securely():
    means = []

    def train(message, context):
        reply = toy_app.train(message, context)
        reply.content["control"] = ArrayRecord([np.full(2, context.node_config["partition-id"])])
        return reply

    class Controlled(FedAvg):
        sum_only = True

        def aggregate_train(self, server_round, replies):
            means.extend(reply.content.pop("control")["0"].numpy()[0] for reply in replies)
            return super().aggregate_train(server_round, replies)

    run(client_app=app_of(train), strategy=Controlled, clients=3, rounds=1)
    assert means == pytest.approx([(0 * 10 + 1 * 11 + 2 * 12) / 33] * 3)


def test_probation_sets_flipping_clients_aside_under_secure_aggregation():
    flipping = [{"client": at, "kind": "sign-flip", "factor": 3} for at in (2, 7)]
    clean, attacked, defended = (
        run(None, "digits", "mlp", clients=10, rounds=15, **own).rounds[-1].accuracy
        for own in (
            {},
            {"misbehaviour": flipping},
            {"misbehaviour": flipping, "strategy": "probation"},
        )
    )
    assert attacked < clean - 0.2
    assert defended > clean - 0.02


def test_probation_changes_nothing_among_honest_clients():
    assert weights_of(run(strategy="probation")) == pytest.approx(weights_of(run()), abs=1e-6)


def test_a_loss_as_the_utility_is_refused():
    def error_rate(labels, probabilities):
        return np.mean(probabilities.argmax(axis=1) != labels)

    with pytest.raises(InputError, match="higher for a better model"):
        run([], settings={"contribution.eval": error_rate})
