"""Inspections from end to end, on a tiny BERT and generated reviews."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr
from tiny import reviews, timeless

import fedinspect
from fedinspect import InputError
from fedinspect.inspection.membership import shadows
from fedinspect.models.bert.loading import load_bert
from fedinspect.models.bert.network import BertNetwork

FILM = reviews().origin.str[-4:].astype(int)
TURN = reviews().groupby("origin").cumcount()
TRAINING = reviews()[(FILM < 40) & (TURN >= 6)]
CANDIDATES = reviews()[(FILM < 80) & (TURN < 6)]
PROXY = reviews()[FILM >= 120]


@pytest.fixture(scope="module")
def target(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("target")
    config = {"data": {"text": "text"}, "model": {"max_tokens": 48}, "federation": {"rounds": 2}}
    fedinspect.run(config, data=TRAINING, validation=PROXY[:50], model=str(tiny_bert), out=folder)
    return folder


def inspect(model, candidates=CANDIDATES, proxy=PROXY, out=None, rate=0.05, **settings):
    settings = {f"inspection.{key}": value for key, value in settings.items()}
    return fedinspect.inspect(
        model, candidates, proxy, truth=TRAINING, rate=rate, settings=settings, out=out
    )


@pytest.fixture(scope="module")
def result(target):
    return inspect(target)


def with_words(target, change):
    bert = load_bert(target)
    bert.words[:] = change(bert.words, load_bert(bert.base).words)
    return BertNetwork(bert).export(bert.weights).model


def test_members_are_found_and_every_control_is_at_chance(result):
    found, frame = result.inspection.membership, result.to_frame()
    assert found.auc > 0.97
    assert found.accuracy == ((frame.verdict == "member") == frame.member).mean() >= 0.9
    assert frame.score[frame.member].min() > frame.score[~frame.member].median()
    assert not (frame.member & (frame.verdict == "non-member")).any()
    assert (frame.verdict == "non-member").sum() > 20
    assert found.share.interval[0] < 0.5 < found.share.interval[1]
    assert found.estimated_training_rows == pytest.approx(len(TRAINING), rel=0.3)
    assert len(found.controls) == 4
    assert all(abs(control.auc - 0.5) < 0.2 for control in found.controls.values())


def test_the_tokens_behind_a_verdict_were_really_trained_on(result):
    for origin in result.inspection.origins[:10]:
        trained = " ".join(TRAINING.text[TRAINING.origin == origin.origin]).lower()
        assert origin.tokens.split()[0] in trained


def test_the_truth_and_the_order_of_rows_change_no_verdict(result, target):
    blind = fedinspect.inspect(target, CANDIDATES, PROXY.sample(frac=1, random_state=0))
    assert blind.to_frame().equals(result.to_frame().drop(columns="member"))
    assert blind.inspection.membership.accuracy is None


def test_shadows_are_trained_once(result, target, monkeypatch):
    monkeypatch.setattr(shadows, "train", None)
    assert timeless(inspect(target)) == timeless(result)
    with pytest.raises(TypeError):
        inspect(target, cache=False)


def test_a_model_that_saw_no_candidate_accuses_few_and_the_list_rule_none(target):
    strangers = reviews()[(FILM >= 40) & (FILM < 120) & (TURN < 6)]
    assert inspect(target, strangers).inspection.membership.false_positive_rate <= 0.12
    assert (
        inspect(target, strangers, false_discoveries=True).inspection.membership.counts["member"]
        == 0
    )


def test_unequal_bags_are_not_ranked_by_size(target):
    sizes = np.where(FILM < 40, 6, 1 + FILM % 12)
    frame = inspect(target, reviews()[(FILM < 120) & (sizes > TURN)]).to_frame()
    strangers = frame[~frame.member]
    assert abs(spearmanr(strangers.rows, strangers.score).statistic) < 0.3
    assert (strangers.verdict == "member").mean() <= 0.12


def drowned(words, base):
    return words + np.random.default_rng(0).normal(0, 0.03, words.shape)


@pytest.mark.parametrize(
    ("change", "proxy", "cause"),
    [
        (lambda words, base: base * 0.99, PROXY, "have not moved"),
        (drowned, PROXY, "noise"),
        (lambda words, base: words, PROXY[:200], "too few proxies"),
        (lambda words, base: words, PROXY[:24], "too few proxies"),
        (
            lambda words, base: words,
            PROXY.assign(text=PROXY.text + " Soup recipe, serves four."),
            "unlike",
        ),
    ],
    ids=["frozen", "noisy", "few proxies", "two proxies", "unlike proxies"],
)
def test_a_blind_inspection_says_so_first_and_accuses_nobody(
    target, tmp_path, change, proxy, cause
):
    blind = inspect(with_words(target, change), proxy=proxy, out=tmp_path)
    first, frame = str(blind).splitlines()[0], blind.to_frame()
    assert first.startswith("The inspection is blind")
    assert cause in first
    assert set(frame.verdict) == {"undecided"}
    assert np.isfinite(frame[["score", "p_value"]]).all(axis=None)
    assert fedinspect.load(tmp_path) == blind


@pytest.mark.parametrize("proxies", [24, 2000])
def test_texts_without_any_token_make_a_blind_inspection(target, proxies):
    def invisible(rows, mark):
        return rows.assign(text=[mark * (1 + at) for at in range(len(rows))])

    found = inspect(target, invisible(CANDIDATES, "\u200b"), invisible(PROXY[:proxies], "\u200c"))
    assert found.inspection.membership.blind


def test_weights_saved_in_16_bits_are_no_obstacle(target):
    halved = with_words(target, lambda words, base: words.astype(np.float16))
    assert inspect(halved).inspection.membership.auc > 0.97


class Touched:
    """A kind of evidence: the share of a bag's distinct tokens whose embeddings moved."""

    def score(self, subject, bags):
        ids = subject.corpus.rows.x
        return [subject.drift.touched[np.setdiff1d(ids[rows], -1)].mean() for rows in bags.rows]


class Lengths:
    def inspect(self, case):
        lengths = np.array([np.mean(list(map(len, texts))) for texts in case.candidates.texts])
        return {"mean of members": lengths[case.found].mean(), "origins": {"length": lengths}}


def test_users_plug_ins_reach_the_result_and_the_report(target, tmp_path):
    found = inspect(
        target,
        out=tmp_path,
        evidence=["test_inspection:Touched"],
        inspectors=[Lengths],
        show_tokens=False,
    )
    assert found.inspection.membership.evidence_weights == {"Touched": 1}
    assert found.inspection.membership.auc > 0.9
    assert (
        50
        < json.loads((tmp_path / "result.json").read_text())["inspection"]["plugins"]["Lengths"][
            "mean of members"
        ]
        < 300
    )
    assert {"length", "evidence_Touched"} <= set(pd.read_csv(tmp_path / "origins.csv"))
    assert "mean of members" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "layers",
    [
        {"layer": "me", "featuriser": "concatenation", "classifier": "forest"},
        {"layer": "ee", "featuriser": "concatenation", "classifier": "svm"},
        {"layer": "es", "featuriser": "statistics", "classifier": "neighbours"},
        {"layer": "pe"},
        {"layer": "c", "threshold": 0.7},
    ],
    ids=lambda layers: layers["layer"],
)
def test_the_papers_method_alone_is_near_chance_and_says_so(target, layers):
    found = inspect(target, evidence=["layers"], layers=layers).inspection.membership
    assert abs(found.auc - 0.5) < 0.2
    assert "near chance" in found.blind[0]


def test_labels_as_words_and_a_sensitive_column_or_function(result, target):
    def marked(frame):
        women = frame.text.str.contains(r"\b(?:woman|girl|actress|mother|daughter)\b")
        return frame.assign(
            label=frame.label.map({0: "Bad", 1: "GOOD"}), sex=np.where(women, "F", "M")
        )

    choices = [
        {"inspection.sensitive_column": "sex", "inspection.sensitive_value": "f"},
        {
            "inspection.sensitive_function": lambda text: any(
                w in text for w in ("woman", "girl", "actress", "mother", "daughter")
            )
        },
    ]
    for settings in choices:
        found = fedinspect.inspect(target, marked(CANDIDATES), marked(PROXY), settings=settings)
        assert found.inspection.fairness.positive_label == "good"
        biases = [frame.to_frame().bias for frame in (found, result)]
        assert biases[0].equals(biases[1])


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"evidence": ["drfit"]}, "Did you mean 'drift'"),
        ({"layers": {"classifier": "logit"}}, "no classifier"),
        ({"positive_label": "yes"}, "positive_label"),
        ({"rate": 1.5}, "rate"),
        ({"proxy": PROXY.assign(label=1), "evidence": ["loss"]}, "two or more classes"),
        ({"proxy": None}, "Give proxies"),
        ({"proxy": PROXY.assign(label=np.arange(len(PROXY)) % 3)}, "has 2 classes"),
    ],
)
def test_bad_settings_are_refused(target, settings, cause):
    with pytest.raises(InputError, match=cause):
        inspect(target, **settings)


def test_a_simulation_inspects_its_own_model(tiny_bert, tmp_path):
    config = {
        "data": {"text": "text", "origin": "origin"},
        "model": {"name": str(tiny_bert), "max_tokens": 48},
        "federation": {"partition": "origin", "rounds": 2},
        "inspection": {"origins": 40},
    }
    found = fedinspect.run(config, data=reviews(), out=tmp_path).inspection
    assert found.membership.accuracy >= 0.9
    for estimate in (
        found.diversity.similarity,
        found.diversity.inter_origin_similarity,
        found.fairness.gap,
    ):
        assert estimate.interval[0] <= estimate.truth <= estimate.interval[1]
    assert found.diversity.by_origin.ks.statistic < 0.4
    assert len(pd.read_csv(tmp_path / "origins.csv")) == 80
