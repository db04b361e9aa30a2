"""Scores of whole runs."""

import itertools
import math

import keras
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from tiny import run

import fedinspect
from fedinspect import InputError

ALL = ["shapley", "i1i", "l1o", "eee", "fp", "ee", "path", "peer"]
NOISE = [0.0, 0.0, 0.1, 0.2, 0.4, 0.9]


def values(result, name):
    return np.array(result.contribution[name].values, float)


def gains(result):
    return np.diff([summary.eval for summary in result.rounds])


@pytest.fixture(scope="module")
def noisy():
    return run(ALL, "digits", "mlp", clients=6, label_noise=NOISE)


def test_shapley_and_path_sum_to_each_rounds_gain(noisy):
    assert gains(noisy) == pytest.approx(-np.diff([summary.loss for summary in noisy.rounds]))
    assert np.sum(noisy.contribution["shapley"].by_round, axis=1) == pytest.approx(gains(noisy))
    path = noisy.contribution["path"]
    assert np.sum(path.by_round, axis=1) - gains(noisy) == pytest.approx(path.gaps)
    assert path.relative_error < 0.01


def test_noisier_clients_score_less_and_the_report_says_who_could_know(noisy):
    for name in ("shapley", "path", "peer"):
        assert values(noisy, name).argmin() == 5
    assert {name for name, score in noisy.contribution.items() if not score.real} == {"shapley"}


def test_secure_aggregation_changes_no_score(noisy):
    plain = run(ALL, "digits", "mlp", clients=6, label_noise=NOISE, secure=False)
    for name in ALL:
        assert values(plain, name) == pytest.approx(values(noisy, name), abs=1e-5)


@pytest.mark.parametrize("renormalise", [False, True])
def test_scores_of_given_weights_equal_the_plain_definitions(renormalise):
    random = np.random.default_rng(0)
    x, y, rows = random.normal(size=(60, 5)), np.arange(60) % 3, np.array([10, 20, 30, 40])
    model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, "softmax")])
    start = model.get_weights()
    trained = [[w + random.normal(0, 0.5, w.shape).astype("float32") for w in start] for _ in rows]
    result = fedinspect.score(model, trained, rows, (x, y), renormalise=renormalise)

    def worth(members):
        total = sum(rows[at] for at in members) if renormalise else rows.sum()
        model.set_weights(
            [
                w + sum(rows[at] / total * (trained[at][k] - w) for at in members)
                for k, w in enumerate(start)
            ]
        )
        return -log_loss(y, model(x).numpy())

    shapley = np.zeros(4)
    for order in itertools.permutations(range(4)):
        shapley[list(order)] += np.diff([worth(order[:at]) for at in range(5)]) / math.factorial(4)
    everyone = set(range(4))
    assert values(result, "shapley") == pytest.approx(shapley, abs=1e-5)
    assert values(result, "i1i") == pytest.approx(
        [worth([at]) - worth([]) for at in range(4)], abs=1e-5
    )
    expected = [worth(everyone) - worth(everyone - {at}) for at in range(4)]
    assert values(result, "l1o") == pytest.approx(expected, abs=1e-5)


def test_an_idle_client_gets_no_credit():
    result = run([], misbehaviour=[{"client": 1, "kind": "free-rider"}])
    assert values(result, "shapley")[1] == pytest.approx(0, abs=1e-7)
    assert values(result, "path")[1] == 0


def test_a_liar_moves_only_the_scores_that_rest_on_its_word():
    honest, lied = run([]), run([], misbehaviour=[{"client": 0, "kind": "liar"}])
    for name in ("shapley", "path"):
        assert values(lied, name) == pytest.approx(values(honest, name))
    for name in ("i1i", "l1o"):
        assert values(lied, name) - values(honest, name) == pytest.approx([0.2, 0, 0, 0, 0])


def test_false_mask_products_name_the_liar_and_change_no_score():
    result = run(["path"], clients=4, misbehaviour=[{"client": 2, "kind": "false-masks"}])
    assert [pair.count("client-2") for pair in result.rounds[1].disputes] == [1] * 3
    assert values(result, "path") == pytest.approx(values(run(["path"], clients=4), "path"))
    assert "client-2" in str(result)


def test_a_false_gradient_changes_peer_but_never_the_liars_own():
    plan = [{"client": 0, "kind": "false-gradient"}]
    honest, lied = (values(run(["peer"], clients=6, misbehaviour=p), "peer") for p in ([], plan))
    assert lied[::2] == pytest.approx(honest[::2], abs=1e-6)  # its half never changes
    assert (lied[1::2] < honest[1::2]).all()


def test_a_client_that_misses_a_round_scores_zero_in_it_and_returns():
    result = run(["shapley", "i1i", "path"], clients=8, fraction=0.5, rounds=6)
    table = np.array(result.contribution["shapley"].by_round)
    assert (np.count_nonzero(table, axis=1) == 4).all()
    assert table.sum(axis=1) == pytest.approx(gains(result))
    assert any("101" in "".join(map(str, (column != 0) * 1)) for column in table.T)


def test_dropouts_leave_scores_missing_rather_than_made_up():
    result = run([], clients=9, dropout=0.3, rounds=4)
    assert sum(result.contribution["i1i"].missing_rounds) > 0
    assert sum(result.contribution["shapley"].missing_rounds) == 0
    assert np.sum(result.contribution["shapley"].by_round, axis=1) == pytest.approx(gains(result))


@pytest.mark.parametrize(("strategy", "secure"), [("fedadam", True), ("fedmedian", False)])
def test_another_strategy_defines_the_coalitions(strategy, secure):
    result = run([], strategy=strategy, secure=secure, label_noise=[0, 0, 0, 0, 1.0])
    assert "makes of its members' updates" in result.scoring.coalition_model
    assert np.sum(result.contribution["shapley"].by_round, axis=1) == pytest.approx(gains(result))
    assert values(result, "shapley").argmin() == values(result, "path").argmin() == 4


def with_batch_norm(shape, classes):
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(momentum=0.7)]
    return keras.Sequential([keras.Input(shape), *layers, keras.layers.Dense(classes)])


def test_path_and_shapley_include_batch_norm_statistics():
    result = run(["shapley", "path"], "digits", with_batch_norm, clients=3)
    assert np.abs(result.model.layers[1].moving_mean).max() > 0.01
    assert np.abs(result.contribution["path"].gaps).max() < 0.02 * np.abs(gains(result)).max()
    assert np.sum(result.contribution["shapley"].by_round, axis=1) == pytest.approx(gains(result))


def test_estimates_intervals_cover_the_exact_values():
    noise = np.linspace(0, 0.6, 12).tolist()
    sampled, exact = (
        run(["shapley"], clients=12, label_noise=noise, settings={"contribution.budget": budget})
        for budget in (300, 4096)
    )
    score, truth = sampled.contribution["shapley"], values(exact, "shapley")
    assert (score.estimated, exact.contribution["shapley"].estimated) == (True, False)
    assert score.evaluations <= 600
    low, high = np.transpose(score.intervals)
    assert ((low < truth) & (truth < high)).sum() >= 10
    assert (high - low).max() < np.ptp(truth) / 4


def area(labels, probabilities):
    return roc_auc_score(labels, probabilities[:, 1])


def update_size(round):
    return np.linalg.norm(round.updates, axis=1)


def test_a_users_own_eval_and_score():
    result = run(["shapley", "test_scores:update_size"], settings={"contribution.eval": area})
    assert result.rounds[0].eval == 0.5
    assert values(result, "shapley").sum() == pytest.approx(result.rounds[-1].eval - 0.5)
    assert (values(result, "update_size") > 0).all()


def test_a_default_that_cannot_be_had_is_left_out_with_a_note():
    result = run([], settings={"contribution.eval": "accuracy"})
    assert list(result.contribution) == ["retrained", "worth", "shapley", "i1i", "l1o"]
    assert "path" in result.notes[0]


@pytest.mark.parametrize(
    ("scores", "settings", "cause"),
    [
        (["peer"], {}, "needs 6 clients"),
        (["path"], {"contribution.eval": "accuracy"}, "needs a gradient"),
        (["shapely"], {}, "Did you mean 'shapley'"),
        (["shapley"], {"contribution.budget": 5}, "budget between 22"),
    ],
)
def test_a_score_that_cannot_be_had_is_refused(scores, settings, cause):
    with pytest.raises(InputError, match=cause):
        run(scores, settings=settings)


@pytest.mark.parametrize("classes", [(1, 2, 3), ("x", "y")])
def test_an_objective_of_a_fitted_estimator_keeps_its_classes(classes):
    x = np.random.default_rng(0).normal(size=(200, 4))
    y = np.array(classes)[np.digitize(x[:, 0], [-0.5, 0.5][: len(classes) - 1])]
    model, some = LogisticRegression().fit(x, y), y != classes[-1]
    weights = np.r_[model.coef_.ravel(), model.intercept_]
    found = fedinspect.objective(model, x[some], y[some]).evaluate(weights).metrics["loss"]
    assert found == pytest.approx(log_loss(y[some], model.predict_proba(x[some]), labels=classes))
