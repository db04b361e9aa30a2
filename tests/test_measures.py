"""Verdicts, diversity and fairness as functions of arrays."""

import itertools
from argparse import Namespace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.special import log_softmax
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize
from tiny import ROOT

from fedinspect.inspection.case import Case
from fedinspect.inspection.membership import truth, verdicts
from fedinspect.inspection.membership.layers import histogram, statistics
from fedinspect.inspection.properties import fairness
from fedinspect.inspection.properties.bootstrap import Bootstrap
from fedinspect.inspection.properties.similarity import Similarities
from fedinspect.inspection.words import WordVectors
from fedinspect.models.tasks import Classification
from fedinspect.results.run import Estimate


def test_p_values_by_hand_with_ties_against_membership():
    calibration = np.array([1.0, 2, 2, 3])
    assert verdicts.p_values(np.array([0.0, 2, 2.5, 9]), calibration) == pytest.approx(
        [1, 0.8, 0.4, 0.2]
    )


def test_the_false_positive_rate_holds_on_average():
    random = np.random.default_rng(0)
    calls = [
        verdicts.called_members(verdicts.p_values(*random.exponential(size=(2, 19))), 0.05, False)
        for _ in range(2000)
    ]
    assert np.mean(calls) == pytest.approx(0.05, abs=0.006)


def test_the_list_rule_is_benjamini_and_hochbergs():
    p = np.array([0.001, 0.025, 0.029, 0.045, 0.5])
    assert verdicts.called_members(p, 0.05, True).tolist() == [True, True, True, False, False]


@given(
    st.lists(st.integers(-50, 50), min_size=2, max_size=30),
    st.lists(st.integers(-99, 99), min_size=2, unique=True),
)
def test_normal_scores_keep_the_order(calibration, scores):
    normal = verdicts.normal_scores(np.sort(scores) * 1.0, np.array(calibration, float))
    assert (np.diff(normal) > 0).all()


def test_a_vocabulary_has_each_word_once_and_favours_the_rare():
    words = WordVectors(np.array(["film"] * 50, object))
    vectors = words(np.array(["film zombie", "film", "film"], object))
    both, one = words.vocabularies(vectors, [np.array([0, 1]), np.array([2])])
    assert sorted(both.data) == pytest.approx(np.log([2 + 50 / 50, 2 + 50 / 5]) ** 3)
    assert one.data == pytest.approx([np.log(3) ** 3])


def test_non_member_needs_members_that_stand_out():
    random = np.random.default_rng(0)

    def level(shift):
        scores = random.normal(size=(2, 60)) + np.array([[0], [shift]])
        p = verdicts.p_values(scores.ravel(), random.normal(size=250))
        found = verdicts.clearing_level(p, 250, 0.05)
        return found, np.mean(p[60:] > found)

    assert [level(0)[0] for _ in range(20)] == [np.inf] * 20
    assert all(level(4)[0] < 0.3 for _ in range(20))
    assert max(np.mean([level(shift)[1] for _ in range(20)]) for shift in (1, 1.5, 2, 3)) < 0.05


def test_the_chance_of_a_false_accusation_is_that_of_ranks():
    scores = np.random.default_rng(0).random((4000, 49))
    accused = [(verdicts.p_values(row[:10], row[10:]) <= 0.05).any() for row in scores]
    assert verdicts.any_false_accusation(10, 39, 0.05) == pytest.approx(np.mean(accused), abs=0.02)


def test_the_share_of_members_allows_for_those_that_are_missed():
    random = np.random.default_rng(0)
    calibration, members = random.normal(size=2000), random.normal(1.2, size=(2, 3000))
    p = verdicts.p_values(np.r_[members[0], random.normal(size=7000)], calibration)
    value, (low, high) = verdicts.member_share(
        p, 2000, verdicts.p_values(members[1], calibration), random
    )
    assert value == pytest.approx(0.3, abs=0.04)
    assert low < 0.3 < high


def test_equal_scores_give_the_diagonal_and_members_are_the_positive_class():
    members = np.array([True, True, False, False])
    assert truth.curve(members, np.zeros(4)).true_positive_rates == [0, 1]
    assert truth.curve(members, np.zeros(4)).auc == 0.5
    measures = truth.measured(
        members, np.array([True, False, False, False]), np.array([3.0, 2, 1, 0]), {}, {}
    )
    assert (measures["auc"], measures["precision"], measures["recall"], measures["accuracy"]) == (
        1,
        1,
        0.5,
        0.75,
    )


@given(st.integers(0, 99))
def test_similarities_equal_the_pairwise_definitions(seed):
    vectors = normalize(np.random.default_rng(seed).random((12, 7)))
    bags = np.split(np.arange(12), [2, 5, 9])
    measures, chosen = (
        Similarities(sparse.csr_array(vectors), bags),
        np.array([True, False, True, True]),
    )

    def mean_cosine(rows):
        return np.mean([a @ b for a, b in itertools.combinations(vectors[rows], 2)])

    centres = cosine_similarity(
        [vectors[bag].mean(axis=0) for bag in itertools.compress(bags, chosen)]
    )
    by_origin = (centres.sum(axis=1) - 1) / 2
    assert measures.of_rows(chosen[None] * 1.0) == pytest.approx([mean_cosine(np.r_[0:2, 5:12])])
    assert measures.by_origin(chosen) == pytest.approx(by_origin)
    assert measures.of_origins(chosen[None] * 1.0) == pytest.approx([by_origin.mean()])
    assert measures.within_origins() == pytest.approx([mean_cosine(bag) for bag in bags])


def test_the_vendi_score_counts_distinct_origins():
    measures = Similarities(
        sparse.csr_array(np.eye(3)[[0, 0, 1, 1, 2, 2]]), list(np.arange(6)[:, None])
    )
    assert measures.vendi(np.ones(6, bool)) == pytest.approx(3)
    assert measures.vendi(np.arange(6) < 2) == pytest.approx(1)


def test_the_gap_is_signed_and_undefined_without_both_groups():
    sensitive, positive = np.array([1, 1, 0, 0, 1], bool), np.array([0, 1, 1, 1, 1], bool)
    gaps = fairness.gap(fairness.tally(sensitive, positive, [np.arange(4), np.array([4])]))
    np.testing.assert_equal(gaps, [-0.5, np.nan])


@given(st.integers(0, 99))
def test_the_gap_and_the_ratio_agree_with_fairlearn(seed):
    metrics = pytest.importorskip("fairlearn.metrics")
    sensitive, positive = np.random.default_rng(seed).random((2, 60)) < 0.4
    tallies = fairness.tally(sensitive, positive, [np.arange(60)])
    labels = positive.astype(int)
    ratio = metrics.demographic_parity_ratio(labels, labels, sensitive_features=sensitive)
    difference = metrics.demographic_parity_difference(labels, labels, sensitive_features=sensitive)
    assert (fairness.parity_ratio(tallies)[0], abs(fairness.gap(tallies)[0])) == pytest.approx(
        (ratio, difference)
    )


def test_intervals_cover_the_members_value_though_many_calls_are_false():
    random, covered = np.random.default_rng(0), []
    members = np.arange(1000) < 100
    for _ in range(20):
        values = np.where(members, 0.8, 0.0) + random.normal(0, 0.1, 1000)
        found = random.random(1000) < np.where(members, 0.7, 0.05)
        draws = Bootstrap.of(lambda w, v=values: w @ v / w.sum(axis=1), found, 0.05, random)
        low, high = draws.estimate().interval
        assert draws.value < 0.65
        covered.append(low < 0.8 < high)
    assert np.mean(covered) >= 0.9


def test_featurisers_by_hand_and_blind_to_bag_size():
    values = np.arange(101.0)
    assert statistics(values) == pytest.approx(
        [100, 0, 50, 20, 25, 40, 50, 60, 75, 80, 850, 850**0.5]
    )
    assert (histogram(values, 0, 100) == histogram(np.tile(values, 3), 0, 100)).all()


@pytest.mark.parametrize("count", [19, 99])
def test_the_rate_holds_when_kinds_of_evidence_are_scaled_by_the_calibration(count):
    random, calls = np.random.default_rng(0), []
    for _ in range(600):
        kinds = random.standard_t(3, (3, count + 50))
        total = sum(verdicts.normal_scores(values, values[:count]) for values in kinds)
        calls.append(verdicts.p_values(total[count:], total[:count]) <= 0.05)
    assert np.mean(calls) == pytest.approx(0.05, abs=0.007)


def test_an_interval_allows_for_finding_only_the_distinctive_members():
    random = np.random.default_rng(0)
    distinct, members = random.normal(size=1000), np.arange(1000) < 500
    scores = members * 2 + distinct
    found = scores > 1.65
    case = SimpleNamespace(
        found=found,
        false_rates=0.05,
        columns={"score": scores, "verdict": np.where(found, "member", "undecided")},
        findings={"membership": {"share": Estimate(value=0.5, interval=(0.45, 0.55))}},
    )
    case.likeliest = lambda share: Case.likeliest(case, share)
    draws = Case.draws(case, lambda weights: weights @ distinct / weights.sum(axis=1), random)
    low, high = draws.estimate().interval
    assert low < distinct[members].mean() < high
    assert draws.value > 0.5


def test_the_shares_interval_holds_when_the_target_shows_more_than_the_shadows():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        calibration = random.normal(size=250)
        p = verdicts.p_values(random.normal(np.repeat([4, 0], 500)), calibration)
        weaker = verdicts.p_values(random.normal(1.6, size=500), calibration)
        low, high = verdicts.member_share(p, 250, weaker, random)[1]
        covered.append(low <= 0.5 <= high)
    assert np.mean(covered) > 0.93


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.9])
def test_the_share_is_not_inflated_by_shadows_that_show_less_than_the_target(share):
    random, values = np.random.default_rng(0), []
    for _ in range(20):
        calibration = random.normal(size=250)
        p = verdicts.p_values(random.normal(2.5 * (np.arange(700) < 700 * share)), calibration)
        weaker = verdicts.p_values(random.normal(0.9, size=500), calibration)
        values.append(verdicts.member_share(p, 250, weaker, random)[0])
    assert np.mean(values) == pytest.approx(share, abs=0.04)


def test_members_drawn_at_random_are_ordinary(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    from properties import draw

    found = [draw("generated", "random", seed, Namespace()) for seed in range(5)]
    assert sum(any(one.values()) for one in found) <= 1


@pytest.mark.parametrize("scale", [1e-3, 1, 25, 1e4])
def test_class_outputs_are_normalised_as_scipy_does_at_any_size(scale):
    logits = np.random.default_rng(0).normal(0, scale, (3, 20, 7))
    found = Classification(tuple("abcdefg")).normalised(logits)
    assert found == pytest.approx(log_softmax(logits, axis=-1), abs=1e-12)
