"""Each shortcut in training and evaluation gives the plain computation's result."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from tiny import reviews

from fedinspect.arrays import Rows, flatten
from fedinspect.models.batches import epoch
from fedinspect.models.bert.forward import BertPass
from fedinspect.models.bert.loading import load_bert
from fedinspect.models.bert.network import BertNetwork
from fedinspect.models.keras import runtime
from fedinspect.models.keras.adapter import KerasNetwork
from fedinspect.models.keras.builtin import build_model
from fedinspect.models.keras.dropout import dropout
from fedinspect.models.keras.evaluation import KerasEvaluator
from fedinspect.models.keras.training import Recipe, train, train_together
from fedinspect.models.tasks import Classification

THREE = Classification(("a", "b", "c"))
TEXTS = [
    "Kevin Costner's Caf\u00e9 was GREAT!",
    "dull",
    "A  long\none, " * 80,
    "\u6620\u753b \u200b ok",
]


@pytest.fixture(scope="module")
def bert(tiny_bert):
    loaded = load_bert(tiny_bert).with_new_head(2, 0)
    # It has no gradient here, so Keras would leave it out of weight decay.
    loaded.arrays["1.key.bias"][:] = 0
    return replace(loaded, config=replace(loaded.config, dropout=0, attention_dropout=0))


@pytest.fixture(scope="module")
def texts(bert):
    return Rows(bert.tokenizer.encode(list(reviews().text[:42]), 48), reviews().label.values[:42])


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    return Rows(random.normal(size=(rows, 4)).astype("float32"), random.integers(3, size=rows))


def keras_loop(model, optimizer, rows, batches):
    model.compile(optimizer, keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    for batch in batches:
        model.train_on_batch(rows.x[batch[batch >= 0]], rows.y[batch[batch >= 0]])
    return flatten(model.get_weights())


def test_small_bert_matches_transformers(small_bert):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    tokenizer = transformers.BertTokenizerFast.from_pretrained(small_bert.name)
    inputs = tokenizer(
        TEXTS, max_length=128, truncation=True, padding="max_length", return_tensors="pt"
    )
    ids, real = small_bert.tokenizer.encode(TEXTS, 128), inputs.attention_mask.numpy() > 0
    assert (ids == np.where(real, inputs.input_ids, -1)).all()
    with torch.no_grad():
        theirs = transformers.BertModel.from_pretrained(small_bert.name)(**inputs)
    started = BertNetwork(small_bert).start(small_bert.weights, ids)
    assert np.abs(started.pooled() - theirs.pooler_output.numpy()).max() < 1e-4
    states = np.asarray(started.outputs()["sequence_output"])
    assert np.abs(states - theirs.last_hidden_state.numpy())[real].max() < 1e-4


def test_an_uncased_vocabulary_is_read_as_uncased(small_bert):
    upper, lower = small_bert.tokenizer.encode(["Kevin Costner", "kevin costner"], 8)
    assert (upper == lower).all()


@pytest.mark.parametrize(("words", "same"), [("\u211d paris", True), ("Paris paris", False)])
def test_case_is_read_from_a_bare_vocabulary(tmp_path, bert, words, same):
    (tmp_path / "vocab.txt").write_text("\n".join(["[UNK]", "[CLS]", "[SEP]", *words.split()]))
    upper, lower = bert.tokenizer.from_vocabulary(tmp_path / "vocab.txt").encode(
        ["Paris", "paris"], 4
    )
    assert (upper == lower).all() == same


PIECES = [
    "the",
    "Plot",
    "dull,",
    " ",
    "   ",
    "\n",
    "\u200b ",
    "\u00e9",
    "\u6620",
    "[SEP]",
    "'s",
    "-",
    "(A.",
    "\u0301",
    "x" * 120,
]


@given(
    st.lists(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), max_size=4),
    st.integers(3, 9),
)
def test_tokenising_word_by_word_gives_the_plain_tokens(bert, texts, length):
    plain = tokenizers.Tokenizer.from_str(bert.tokenizer.definition)
    plain.enable_truncation(length)
    plain.enable_padding(length=length, pad_id=0)
    texts = [*texts, " " * 50 + "the plot"]
    expected = [encoding.ids for encoding in plain.encode_batch(texts)]
    assert bert.tokenizer.encode(texts, length).clip(0).tolist() == expected


@pytest.mark.parametrize(("added", "replaced"), [([], ""), (["e.g."], ""), ([], "'s")])
def test_batches_and_rules_about_punctuation_change_no_token(bert, added, replaced, monkeypatch):
    monkeypatch.setattr("fedinspect.models.bert.tokenizer._CHARACTERS_AT_ONCE", 20)
    plain = tokenizers.Tokenizer.from_str(bert.tokenizer.definition)
    plain.add_tokens(added)
    if replaced:
        plain.normalizer = tokenizers.normalizers.Replace(replaced, "s")
    texts = ["The plot, e.g. (The-End).", "", "the plot's", "A/the"] * 3
    found = type(bert.tokenizer)(plain.to_str()).tokenize(texts, 99)
    expected = plain.encode_batch(texts, add_special_tokens=False)
    assert found.ids.tolist() == [token for one in expected for token in one.ids]
    assert found.lengths.tolist() == list(map(len, expected))
    assert found.capitals.tolist() == [
        text[at].isupper()
        for text, one in zip(texts, expected, strict=True)
        for at, _ in one.offsets
    ]


def test_first_token_sorted_batches_and_used_rows_give_the_plain_logits(bert, texts):
    plain = BertPass(bert.config, bert.arrays, texts.x).outputs()["logits"]
    predicted = KerasEvaluator(BertNetwork(bert), texts).predict(bert.weights)
    assert predicted == pytest.approx(log_softmax(plain, axis=1), abs=1e-6)


def test_the_gradient_is_the_plain_one(bert, texts):
    network = BertNetwork(bert)

    def objective(weights):
        logits = network.start(weights, texts.x).outputs()["logits"]
        return -keras.ops.mean(
            keras.ops.sparse_categorical_crossentropy(texts.y, logits, True)
        ), None

    plain, _ = runtime.gradient(objective, keras.ops.convert_to_tensor(bert.weights))
    evaluator = KerasEvaluator(network, texts)
    ours = evaluator.part.put(
        evaluator.gradient(evaluator.part.take(bert.weights), 0.0, np.ones(2, np.float32)),
        bert.weights,
        0,
    )
    assert np.abs(ours - plain).max() < 1e-6


@pytest.mark.parametrize("decay", [0.0, 0.5])
def test_training_only_the_used_rows_equals_keras_on_all(bert, texts, decay):
    network = BertNetwork(bert)
    recipe = Recipe(optimizer="sgd", learning_rate=0.05, weight_decay=decay)
    batches = epoch(len(texts), network.lengths(texts.x), 16, np.random.default_rng(3))
    optimizer = keras.optimizers.SGD(0.05, weight_decay=decay or None)
    plain = keras_loop(network.export(bert.weights).model, optimizer, texts, batches)
    assert np.abs(train(network, bert.weights, texts, recipe, 3).weights - plain).max() < 1e-5


def test_adam_on_the_used_rows_equals_adam_on_all(bert, texts, monkeypatch):
    network, recipe = BertNetwork(bert), Recipe(embedding_learning_rate=0.01, proximal_mu=0.1)
    quick = train(network, bert.weights, texts, recipe, 3).weights
    monkeypatch.setattr(runtime, "STATIC_SHAPES", True)  # as on a GPU: all rows, padded batches
    whole = train(network, bert.weights, texts, recipe, 3).weights
    assert np.abs(quick - bert.weights).max() > 0.005
    assert np.quantile(np.abs(quick - whole), 0.999) < 1e-5


@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_clients_trained_together_equal_keras_one_by_one(name):
    clients = [table(rows, rows) for rows in (5, 33, 48)]
    network = KerasNetwork(build_model((4,), 3, [8], 0), clients[0].x, THREE)
    recipe = Recipe(epochs=2, optimizer=name, learning_rate=0.01)
    together = train_together(network, network.initial[None], clients, recipe, [0, 1, 2])
    for seed, rows in enumerate(clients):
        random = np.random.default_rng(seed)
        batches = [batch for _ in range(2) for batch in epoch(len(rows), None, 16, random)]
        optimizer = (
            keras.optimizers.SGD(0.01)
            if name == "sgd"
            else keras.optimizers.Adam(0.01, epsilon=1e-10)
        )
        plain = keras_loop(network.export(network.initial).model, optimizer, rows, batches)
        assert together[seed].weights == pytest.approx(plain, abs=2e-5)


def test_batch_norm_and_frozen_layers_train_as_in_keras():
    layers = [keras.layers.Dense(6, trainable=False), keras.layers.BatchNormalization()]
    model, rows = keras.Sequential([keras.Input((4,)), *layers, keras.layers.Dense(3)]), table(40)
    network = KerasNetwork(model, rows.x, THREE)
    ours = train(network, network.initial, rows, Recipe(optimizer="sgd", learning_rate=0.1), 0)
    batches = epoch(40, None, 16, np.random.default_rng(0))
    assert ours.weights == pytest.approx(
        keras_loop(model, keras.optimizers.SGD(0.1), rows, batches), abs=1e-5
    )


@pytest.mark.parametrize(
    ("units", "activation"), [(2, None), (2, "softmax"), (1, None), (1, "sigmoid")]
)
def test_every_kind_of_output_is_read_as_probabilities(units, activation):
    model, x = (
        keras.Sequential([keras.Input((4,)), keras.layers.Dense(units, activation)]),
        table(9).x,
    )
    network = KerasNetwork(model, x, Classification(("a", "b")))
    logits = x @ model.get_weights()[0]
    expected = log_softmax(np.pad(logits, ((0, 0), (2 - units, 0))), axis=1)
    assert KerasEvaluator(network, Rows(x, np.zeros(9))).predict(network.initial) == pytest.approx(
        expected, abs=1e-5
    )


def test_bfloat16_training_stays_near_float32_and_is_not_the_same(bert, texts):
    recipe = Recipe(optimizer="sgd", learning_rate=0.05)
    full, half = (
        train(BertNetwork(bert, precision), bert.weights, texts, recipe, 3).weights - bert.weights
        for precision in ("float32", "bfloat16")
    )
    assert 1e-4 < np.linalg.norm(half - full) / np.linalg.norm(full) < 0.05


def test_dropout_drops_its_share_and_follows_its_seed():
    masks = [np.asarray(dropout(keras.ops.ones(100_001), 0.1, seed, 0)) for seed in (1, 1, 2)]
    assert (masks[0] == 0).mean() == pytest.approx(0.1, abs=0.004)
    assert masks[0].mean() == pytest.approx(1, abs=0.005)
    many = np.array([dropout(keras.ops.ones(20_000), 0.1, seed, 0) for seed in range(300)])
    assert (many == 0).mean() == pytest.approx(0.1, abs=0.0006)
    assert many.mean() == pytest.approx(1, abs=0.001)
    assert (masks[0] == masks[1]).all()
    assert (masks[0] != masks[2]).any()
