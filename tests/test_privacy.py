"""What a run gives away: budgets, noise against a canary, and what would bypass it."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
import toy_app
from flwr.app import ArrayRecord
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import LocalDpMod
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as flower
from hypothesis import given
from hypothesis import strategies as st
from test_bad_parties import START, Federation, _as_server  # noqa: F401
from tiny import ROOT, reviews, run, save_tiny_bert, timeless, weights_of

import fedinspect
from fedinspect import InputError
from fedinspect.arrays import Rows
from fedinspect.clients import PrivacyMod, ScoreMod, secure_mod
from fedinspect.models.batches import batches
from fedinspect.models.bert.loading import load_bert
from fedinspect.models.bert.network import BertNetwork
from fedinspect.models.keras.training import train
from fedinspect.models.model import Recipe
from fedinspect.privacy.accounting import Budget, cost_of, epsilon_of
from fedinspect.strategies import CentralPrivacy, Scored, SecureAggregation

CENTRAL = {"clipping_norm": 1.0, "total_epsilon": 8.0}
LOCAL = CENTRAL | {"noise": "local"}


def test_known_values_of_the_gaussian_mechanism():
    assert epsilon_of(1.0, 1e-5) == pytest.approx(4.377, abs=1e-3)
    assert cost_of(1.0, 1e-5) ** -0.5 == pytest.approx(3.7306, abs=1e-3)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.floats(0.01, 1))
def test_a_client_never_overspends_however_often_it_is_drawn(drawn, fraction):
    budget, spent = Budget(2.0, len(drawn)), 0.0
    for number in np.flatnonzero(drawn) + 1:
        spent += (allowed := budget.allowance(spent, number, fraction, 0.1))
        assert allowed > 0
    assert spent <= 2 + 1e-12


@pytest.mark.parametrize("case", ["central-unequal", "central-all", "local-all"])
def test_a_canary_shows_no_more_than_the_stated_epsilon(case, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / "experiments"), *sys.path])
    import canary

    monkeypatch.setattr(canary, "ROUNDS", 5)
    found = canary.AUDITS[case](0, None)
    assert 1 < found["shown"] <= found["stated"] <= 8
    assert case != "central-unequal" or found["shown"] > 7.7


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("api", [flower, legacy])
@pytest.mark.parametrize("side", ["Client", "Server"])
def test_flowers_wrappers_clip_and_get_noise_for_the_largest_share(api, side, secure):
    def moved(multiplier):
        kind = getattr(api, f"DifferentialPrivacy{side}SideFixedClipping")
        strategy = kind(api.FedAvg(), multiplier, 0.01, 3)
        sizes = {"partition": "sizes", "sizes": [8, 1, 1], "rounds": 1, "secure": secure}
        result = run(source="digits", strategy=strategy, **sizes)
        return weights_of(result), result.privacy

    (clipped, none), (noised, privacy) = moved(0.0), moved(1.0)
    assert 0.005 < np.linalg.norm(clipped) <= 0.01
    assert (noised - clipped).std() == pytest.approx(0.008, rel=0.1)
    assert (none, privacy.epsilon) == (None, pytest.approx(4.377, abs=1e-3))


def test_a_server_optimiser_sees_only_the_noisy_mean():
    result = run(strategy="fedadam", privacy=CENTRAL | {"total_epsilon": 0.01}, rounds=1)
    assert np.abs(weights_of(result)).max() < 0.11  # Adam's step, and no noise on top of it


def test_an_epsilon_for_each_round_is_right_where_the_classical_bound_is_not():
    result = run(source="digits", clients=4, privacy={"clipping_norm": 1e-9, "epsilon": 40.0})
    assert result.privacy.epsilon == pytest.approx(epsilon_of(2 * cost_of(40, 1e-5), 1e-5))
    assert cost_of(40, 1e-5) ** -0.5 > np.sqrt(2 * np.log(1.25e5)) / 40
    noisy = run(source="digits", clients=4, rounds=1, privacy={"clipping_norm": 1, "epsilon": 0.01})
    assert weights_of(noisy).std() == pytest.approx(cost_of(0.01, 1e-5) ** -0.5, rel=0.1)


@pytest.mark.parametrize("secure", [False, True])
@pytest.mark.parametrize("first", [0.5, 200.0])
def test_an_adaptive_norm_finds_the_median_length(first, secure):
    nodes = Federation(9, mods=[secure_mod] if secure else [ScoreMod()])
    wrapper = flower.DifferentialPrivacyClientSideAdaptiveClipping(
        flower.FedAvg(fraction_evaluate=0.0), 0.0, 9, first, 0.5, 0.3, 0.0
    )
    strategy = Scored(SecureAggregation(wrapper) if secure else wrapper, scores=[])
    strategy.start(nodes.grid, START.copy(), 40)
    private = strategy.strategy.strategy if secure else strategy.strategy
    median = np.median(np.linalg.norm(nodes.updates, axis=1))
    assert private.clipping_norm == pytest.approx(median, rel=0.05)


def test_a_budget_also_pays_for_adapting_the_norm():
    result = run(strategy="dp-client-adaptive", privacy=CENTRAL, clients=8)
    assert result.privacy.epsilon == pytest.approx(8, abs=1e-3)


@pytest.mark.parametrize(
    "federation",
    [
        {"privacy": CENTRAL},
        {"privacy": LOCAL},
        {"strategy": "dp-client-fixed", "options": {"noise_multiplier": 1, "clipping_norm": 1}},
    ],
)
def test_noise_touches_only_what_is_trained(federation, tmp_path):
    x, y = np.random.default_rng(0).normal(5, size=(200, 8)), np.arange(200) % 2
    scaling, backbone = keras.layers.Normalization(), keras.layers.Dense(8, trainable=False)
    scaling.adapt(x)
    layers = [scaling, backbone, keras.layers.BatchNormalization(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((8,)), *layers])
    result = fedinspect.run({"federation": federation}, data=(x, y), model=model, out=tmp_path)
    pairs = zip(model.get_weights(), result.model.get_weights(), strict=True)
    assert [np.array_equal(*pair) for pair in pairs] == [True] * 5 + [False] * 6
    assert json.loads((tmp_path / "result.json").read_text())["privacy"]["epsilon"] > 0


@pytest.mark.parametrize(
    ("privacy", "scores"), [(CENTRAL, ["worth", "path", "i1i", "eee"]), (LOCAL, ["eee", "peer"])]
)
def test_scores_and_metrics_that_would_bypass_the_noise_are_refused(privacy, scores):
    for score in scores:
        with pytest.raises(InputError, match="bypass"):
            run([score], privacy=privacy, clients=6)
    for bypass in ({"strategy": "scaffold"}, {"options": {"fraction_evaluate": 1.0}}):
        with pytest.raises(InputError, match="bypass"):
            run(privacy=privacy, **bypass)
    result = run([], privacy=privacy, strategy=flower.FedAvg(), clients=3)
    assert ("path" in result.contribution) == (privacy is LOCAL)
    assert [one.metrics for one in result.rounds] == [{}] * 3
    assert "epsilon 8 at delta 1e-05" in str(result)
    assert "only the simulator computes (retrained, shapley)" in str(result)


def test_scores_under_local_noise_are_of_the_noisy_update():
    found = run(["shapley", "path"], privacy=LOCAL | {"clipping_norm": 0.05}).contribution
    assert found["path"].values == pytest.approx(found["shapley"].values, abs=0.02)


def test_deployed_nodes_keep_their_own_budget_and_tell_the_server():
    mod = PrivacyMod(1.0, total_epsilon=3.0, rounds=2)
    nodes = Federation(6)
    nodes = Federation(6, mods=[secure_mod, ScoreMod(nodes.shared, nodes.own), mod])
    result = nodes.play(["eee", "peer"], rounds=3)
    assert result.privacy.epsilon == pytest.approx(3, abs=1e-4)
    assert "bypass" in result.rounds[1].later_faults["0"]
    assert result.contribution["eee"].values == result.contribution["peer"].values == [None] * 6
    assert all("is spent" in why for why in nodes.round.faults.values())
    backwards = Federation(mods=[mod, secure_mod])
    backwards.play()
    assert all("must come after" in why for why in backwards.round.faults.values())


def test_a_deployments_noise_follows_no_seed_and_ends_with_its_rounds():
    def model(rounds):
        np.random.seed(0)
        private = CentralPrivacy(flower.FedAvg(), 1.0, total_epsilon=1.0, rounds=1)
        arrays = ArrayRecord([np.zeros(64)])
        return SecureAggregation(private).start(Federation().grid, arrays, rounds).arrays["0"].data

    assert model(1) != model(1)
    with pytest.raises(InputError, match="is spent"):
        model(2)


def test_an_apps_own_local_noise_is_accounted_for_as_it_really_is():
    app = ClientApp(mods=[LocalDpMod(1.0, 1.0, 20.0, 1e-5)])
    app.train()(toy_app.train)
    deviation = np.sqrt(2 * np.log(1.25e5)) / 20
    expected = epsilon_of(2 * (2 / deviation) ** 2, 1e-5)
    assert run(client_app=app).privacy.epsilon == pytest.approx(expected)


def test_noise_that_cannot_be_accounted_for_gets_no_epsilon():
    options = {"strategy": "fedmedian", "noise_multiplier": 1.0, "clipping_norm": 1.0}
    result = run(strategy="dp-server-fixed", options=options, secure=False)
    assert result.privacy.epsilon is None
    assert "no known epsilon" in str(result)
    with pytest.raises(InputError, match="only in a mean"):
        run(strategy="fedmedian", privacy=CENTRAL, secure=False)


@pytest.mark.parametrize("privacy", [CENTRAL, LOCAL])
def test_a_resumed_run_keeps_its_account_and_gets_no_more_rounds(privacy, tmp_path, monkeypatch):
    from fedinspect.simulation.federation import Federation as Simulated

    config = {"data": {"source": "digits"}, "federation": {"privacy": privacy, "fraction": 0.8}}
    play = Simulated.play
    with monkeypatch.context() as patch:
        patch.setattr(Simulated, "play", lambda f: play(f) if len(f.scored.history) < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            fedinspect.run(config, out=tmp_path)
    resumed = fedinspect.run(config, out=tmp_path, resume=True)
    assert timeless(resumed) == timeless(fedinspect.run(config))
    with pytest.raises(InputError, match="total_epsilon spans"):
        fedinspect.run(config, settings={"federation.rounds": 5}, out=tmp_path, resume=True)


def test_a_simulation_says_where_a_deployed_node_would_have_refused(monkeypatch):
    monkeypatch.setattr("fedinspect.clients.allowance.MOST_NUMBERS", 7)
    result = run(["path", "i1i"], rounds=4)
    assert "From round 3" in " ".join(result.notes)
    assert result.contribution["path"].missing_rounds == [0] * 5


@pytest.mark.parametrize("table", ["even", "plain"])
def test_a_word_seen_once_moves_equally_far_whichever_client_saw_it(tiny_bert, table):
    rows = reviews()[:260][["text", "label"]].copy()
    base = load_bert(tiny_bert)
    words = [word for word in base.tokenizer.vocabulary if word.isalpha()]
    unused = sorted(set(words) - set(" ".join(rows.text).lower().replace(".", " ").split()))[-4:]
    for at, word in zip((0, 100, 220, 255), unused, strict=True):
        rows.loc[at, "text"] = f"{word} {rows.text[at]}"
    config = {
        "data": {"text": "text"},
        "model": {"name": str(tiny_bert), "max_tokens": 32},
        "training": {"word_table": table},
        "federation": {"rounds": 1},
    }
    sites = [rows[:200], rows[200:250], rows[250:]]
    model = fedinspect.run(config, data=sites, validation=reviews()[300:330]).model
    moved = (model.get_weights()[-1] - base.words)[[base.tokenizer.vocabulary[w] for w in unused]]
    assert np.allclose(np.abs(moved), 0.003 / 3, rtol=1e-3) == (table == "even")


def test_two_budgets_with_one_seed_do_not_share_their_noise():
    privacy = ({**CENTRAL, "total_epsilon": epsilon} for epsilon in (0.01, 0.02))
    models = [weights_of(run(source="digits", rounds=1, privacy=one)) for one in privacy]
    assert abs(np.corrcoef(models)[0, 1]) < 0.2


def test_what_else_would_bypass_the_noise_is_refused(tmp_path):
    with pytest.raises(InputError, match="bypass"):
        run(privacy=LOCAL, settings={"training.class_weights": "balanced"})
    budgeted = CentralPrivacy(flower.FedAvg(), 1.0, total_epsilon=8.0, rounds=4)
    own = type("Noisy", (flower.FedAvg,), {"noise_multiplier": 1.0, "sum_only": True})()
    for strategy in (budgeted, own):
        with pytest.raises(InputError, match="bypass"):
            run(strategy=strategy, settings={"training.class_weights": "balanced"})
    app = shutil.copytree(ROOT / "experiments/apps/pytorch", tmp_path / "app")
    pytest.importorskip("torch")
    code = (file := app / "digits_pytorch.py").read_text()
    file.write_text(
        code.replace("    torch.save(", "    FedAvg().start(grid, result.arrays)\n    #")
    )
    with pytest.raises(InputError, match="again after its private"):
        fedinspect.run(
            app, settings={"federation.privacy": CENTRAL, "contribution.scores": ["shapley"]}
        )


@pytest.mark.parametrize("static", [False, True])
def test_row_wise_steps_are_pytorchs_on_a_table_of_separate_rows(tmp_path, static, monkeypatch):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    still = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    bert = load_bert(folder := save_tiny_bert(tmp_path, head=True, **still))
    rows = Rows(bert.tokenizer.encode(list(reviews().text[:20]), 24), np.arange(20) % 2)
    recipe = Recipe(batch_size=8, embedding_learning_rate=0.01, row_wise=True)
    monkeypatch.setattr("fedinspect.models.keras.runtime.STATIC_SHAPES", static)
    network = BertNetwork(bert)
    network.key = static, folder
    ours = network.layout.split(train(network, bert.weights, rows, recipe, 0).weights)[-1]

    model = transformers.BertForSequenceClassification.from_pretrained(folder)
    table = [torch.tensor(row, requires_grad=True) for row in bert.words]
    encoder = torch.optim.Adam(model.parameters(), recipe.learning_rate)
    words = torch.optim.Adam(table, 0.01, betas=(0.0, 0.999), eps=1e-16)
    for batch in batches(20, network.lengths(rows.x), 8, 1, 0):
        own = rows[batch[batch >= 0]]
        used = torch.stack([torch.stack([table[max(at, 0)] for at in ids]) for ids in own.x])
        mask, labels = torch.tensor(own.x >= 0), torch.tensor(own.y)
        model(inputs_embeds=used, attention_mask=mask, labels=labels).loss.backward()
        for optimizer in (encoder, words):
            optimizer.step()
            optimizer.zero_grad()
    assert np.abs(ours - bert.words).max() > 0.01
    assert np.abs(ours - torch.stack(table).detach().numpy()).mean() < 1e-6
