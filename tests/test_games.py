"""Scores on games whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from fedinspect import InputError
from fedinspect.contribution import Game, reports, shapley_values
from fedinspect.contribution.path import Path
from fedinspect.contribution.totals import rank_correlation


def curved_game(players, seed):
    """Like a federated round: a saturating function of a few sums over the members."""
    random = np.random.default_rng(seed)
    pulls = random.normal(0.6, 1, (players, 6)) * 3 / players
    return Game(players, lambda rows: -np.logaddexp(0, 1 - rows @ pulls).mean(axis=1))


def test_the_glove_game():
    game = Game(3, lambda rows: (rows[:, 0] & (rows[:, 1] | rows[:, 2])).astype(float))
    assert shapley_values(game).values == pytest.approx([2 / 3, 1 / 6, 1 / 6])


def test_the_airport_game():
    game = Game(4, lambda rows: (rows * [8, 11, 13, 18]).max(axis=1))
    assert shapley_values(game).values == pytest.approx([2, 3, 4, 9])


@given(st.integers(1, 6), st.integers(0, 99))
def test_values_sum_to_the_gain_and_a_null_player_gets_nothing(players, seed):
    table = np.random.default_rng(seed).normal(size=2**players)
    game = Game(players + 1, lambda rows: table[rows[:, :-1] @ 2 ** np.arange(players)])
    values = shapley_values(game).values
    assert values.sum() == pytest.approx(table[-1] - table[0])
    assert values[-1] == 0


def test_exact_values_agree_with_shapiq():
    shapiq = pytest.importorskip("shapiq")
    game = curved_game(7, 0)
    theirs = shapiq.ExactComputer(n_players=7, game=game)("SV", 1)
    assert shapley_values(game).values == pytest.approx([theirs[(at,)] for at in range(7)])


def test_each_coalition_is_evaluated_once_and_in_a_batch():
    batches = []
    game = Game(5, lambda rows: batches.append(len(rows)) or rows.sum(axis=1) ** 2.0)
    shapley_values(game)
    shapley_values(game, budget=24)
    assert batches == [32]


@pytest.mark.parametrize("players", [9, 10, 30])
def test_a_sample_is_exact_on_a_quadratic_game_and_keeps_its_budget(players):
    pairs, counted = np.random.default_rng(0).normal(size=(players, players)), []
    game = Game(players, lambda rows: counted.append(len(rows)) or ((rows @ pairs) * rows).sum(1))
    found = shapley_values(game, budget=5 * players)
    assert found.values == pytest.approx((pairs.sum(0) + pairs.sum(1)) / 2, abs=1e-6)
    assert sum(counted) == found.evaluations <= 5 * players


def test_a_sample_beats_paired_kernelshap_and_its_intervals_cover():
    shapiq = pytest.importorskip("shapiq")
    ours, theirs, covered = [], [], []
    for seed in range(20):
        game = curved_game(12, seed)
        exact, found = (
            shapley_values(game).values,
            shapley_values(game, budget=200, random_state=seed),
        )
        peer = shapiq.KernelSHAP(12, pairing_trick=True, random_state=seed).approximate(200, game)
        ours.append(np.linalg.norm(found.values - exact))
        theirs.append(np.linalg.norm([peer[(at,)] for at in range(12)] - exact))
        covered.append(np.abs(found.values - exact) <= 1.96 * np.sqrt(found.variances))
        assert found.values.sum() == pytest.approx(exact.sum())
    assert np.mean(ours) < np.mean(theirs)
    assert np.mean(covered) >= 0.9


def test_too_small_a_budget_is_refused():
    with pytest.raises(InputError, match="between 82"):
        shapley_values(curved_game(20, 0), budget=30)


def reporting(**said):
    said = {name.replace("_", "."): np.array(values, float) for name, values in said.items()}
    return SimpleNamespace(before=1.0, after=4.0, shares=np.ones(3) / 3, reported=said.__getitem__)


def test_reported_scores_by_hand():
    round = reporting(
        shared_alone=[2, 3, 1],
        shared_without=[3, 1, 5],
        own_before=[0, 0, 1],
        own_after=[5, 6, 7],
        own_alone=[4, 4, 4],
        own_without=[1, 2, 5],
    )
    assert reports.IncludeOneIn().values(round, None).values == pytest.approx([1, 2, 0])
    assert reports.LeaveOneOut().values(round, None).values == pytest.approx([1, 3, -1])
    assert reports.EvaluateEveryoneElse().values(round, None).values == pytest.approx([5, 4, 3])
    assert reports.FairPrivate().values(round, None).values == pytest.approx([1, 2.5, -0.5])
    assert reports.EverybodyElse().values(round, None).values == pytest.approx(
        np.array([11, 9, 6]) / 8
    )


@pytest.mark.parametrize("alone", [[2, 0, 1], [0, 0, 0]], ids=["near zero", "against the gain"])
def test_fp_is_undefined_rather_than_made_up(alone):
    assert np.isnan(
        reports.FairPrivate()
        .values(reporting(shared_alone=alone, shared_without=[4, 4, 4]), None)
        .values
    ).all()


def path_direction(gradients, start, end, gain):
    score, objective = Path(), SimpleNamespace(gradients=gradients)
    round = SimpleNamespace(mean_step=(end, gain), start=start, before=0.0, objective=objective)
    (gradient,) = score.directions(round)
    return SimpleNamespace(gradient=gradient, passes=score._passes)


def test_path_is_shapley_in_a_quadratic_game():
    random = np.random.default_rng(0)
    updates, curve = random.normal(size=(5, 8)), np.cov(random.normal(size=(8, 30)))
    game = Game(5, lambda rows: np.array([w.sum() - w @ curve @ w for w in rows @ updates]))
    gain = game(np.ones(5)).item()
    found = path_direction(
        lambda ws: [1 - 2 * curve @ w for w in ws], np.zeros(8), updates.sum(0), gain
    )
    assert updates @ found.gradient == pytest.approx(shapley_values(game).values)
    assert found.passes == 3


def test_path_adds_nodes_until_it_sums_to_the_gain():
    found = path_direction(
        lambda ws: [10 * np.cos(10 * w) for w in ws], np.zeros(1), np.ones(1), np.sin(10)
    )
    assert found.passes == 7
    assert found.gradient.item() == pytest.approx(np.sin(10), abs=1e-3)


def test_rank_correlation_is_spearmans_and_undefined_for_a_constant():
    a, b = np.array([1.0, 5, 2, 2, 9]), np.array([3.0, 4, 1, 0, 2])
    assert rank_correlation(a, b) == pytest.approx(spearmanr(a, b).statistic)
    assert rank_correlation(a, np.ones(5)) is None


def test_the_finest_rule_integrates_a_steep_polynomial_exactly():
    found = path_direction(
        lambda points: [24 * point**23 for point in points], np.zeros(1), np.ones(1), gain=2.0
    )
    assert found.passes == 15
    assert found.gradient == pytest.approx([1], abs=1e-10)
