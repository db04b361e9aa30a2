"""Training as users specify it, in Keras and in PyTorch, for every task."""

import functools

import keras
import numpy as np
import pytest
from sklearn.datasets import load_diabetes, make_multilabel_classification
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale
from tiny import run, timeless, weights_of

import fedinspect
from fedinspect import InputError
from fedinspect.arrays import Rows, flatten
from fedinspect.models.model import Recipe
from fedinspect.models.tasks import Regression
from fedinspect.models.users import as_model

X = np.random.default_rng(0).normal(size=(200, 6)).astype("float32")
Y = (X[:, 0] > 0) + (X[:, 1] > 1) * 1
ROWS = (X[:40], Y[:40])


def dense():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(8, "tanh"), keras.layers.Dense(3)]
    return keras.Sequential([keras.Input((6,)), *layers])


def twin_of(model):
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
    for parameter, array in zip(module.parameters(), model.get_weights(), strict=True):
        parameter.data = torch.tensor(array.T.copy())
    return module


def as_keras(module):
    return flatten([parameter.detach().numpy().T for parameter in module.parameters()])


def alone(model, rounds=1, **training):
    """Three full batches a round, on one client."""
    config = {
        "training": {"batch_size": 40, "epochs": 3, **training},
        "federation": {"rounds": rounds, "secure": False},
    }
    return fedinspect.run(config, data=[ROWS], validation=ROWS, model=model).model


@pytest.mark.parametrize(
    "training",
    [
        {"optimizer": "adam", "learning_rate": 0.01, "weight_decay": 0.1},
        {"optimizer": "sgd", "learning_rate": 0.1, "momentum": 0.9, "weight_decay": 0.1},
        {"optimizer": "sgd", "clip_norm": 0.2, "class_weights": "balanced", "schedule": "cosine"},
    ],
    ids=["adam", "momentum", "clipping"],
)
def test_pytorch_and_keras_give_the_same_rounds_and_scores(training):
    scores = {"scores": ["retrained", "worth", "shapley", "path", "i1i", "l1o", "eee"]}
    config = {
        "training": training,
        "federation": {"clients": 3, "rounds": 2},
        "contribution": scores,
    }
    ours, theirs = (
        fedinspect.run(config, data=(X, Y), model=m) for m in (dense(), twin_of(dense()))
    )
    assert weights_of(ours) == pytest.approx(as_keras(theirs.model), abs=1e-5)
    for name, score in ours.contribution.items():
        assert score.values == pytest.approx(theirs.contribution[name].values, abs=1e-4), name


def test_momentum_clipping_class_weights_and_a_schedule_are_kerass_own():
    plain, loss = dense(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    for rate in (0.2, 0.1):
        plain.compile(keras.optimizers.SGD(rate, 0.8, global_clipnorm=0.5), loss)
        plain.fit(*ROWS, batch_size=40, epochs=3, class_weight={0: 1, 1: 1, 2: 5}, verbose=0)
    training = {"momentum": 0.8, "clip_norm": 0.5, "class_weights": {2: 5}, "schedule": 0.5}
    compiled = dense()
    compiled.compile(loss=loss)
    for model in (dense(), compiled):
        ours = alone(model, 2, optimizer="sgd", learning_rate=0.2, **training)
        assert flatten(ours.get_weights()) == pytest.approx(flatten(plain.get_weights()), abs=1e-5)


def test_a_pytorch_modules_own_optimiser_and_loss():
    torch, plain = pytest.importorskip("torch"), twin_of(dense())
    loss = torch.nn.CrossEntropyLoss(label_smoothing=0.3)
    for rate in (0.02, 0.005):
        optimizer = torch.optim.RMSprop(plain.parameters(), rate)
        for _ in range(3):
            optimizer.zero_grad()
            loss(plain(torch.tensor(ROWS[0])), torch.tensor(ROWS[1])).backward()
            optimizer.step()
    training = {"optimizer": lambda p: torch.optim.RMSprop(p, 0.02), "schedule": [1, 0.25]}
    ours = alone(twin_of(dense()), 2, loss=loss, **training)
    assert as_keras(ours) == pytest.approx(as_keras(plain), abs=1e-5)


def test_a_module_with_dropout_and_frozen_weights_follows_the_seed_and_is_stored(tmp_path):
    nn = pytest.importorskip("torch").nn

    def build():
        return nn.Sequential(nn.Linear(6, 8).requires_grad_(False), nn.Dropout(), nn.Linear(8, 3))

    first = fedinspect.run(data=(X, Y), model=build, out=tmp_path)
    assert timeless(first) == timeless(fedinspect.run(data=(X, Y), model=build))
    assert (tmp_path / "model.safetensors").exists()
    assert fedinspect.load(tmp_path, build).predict(X) == pytest.approx(first.predict(X))
    with pytest.raises(InputError, match="only weights"):
        fedinspect.load(tmp_path).predict(X)


def test_a_last_batch_of_one_row_does_not_lose_a_module_with_batch_norm():
    nn = pytest.importorskip("torch").nn
    module = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3))
    result = fedinspect.run(data=[(X[:33], Y[:33]), ROWS], validation=ROWS, model=module)
    assert [client.rounds for client in result.clients] == [4, 4]


def pooled_and_federated(x, y, task):
    cut = len(y) * 3 // 4
    config = {
        "data": {"task": task},
        "federation": {"rounds": 30},
        "contribution": {"scores": ["shapley", "path"]},
    }
    result = fedinspect.run(config, data=(x[:cut], y[:cut]), test=(x[cut:], y[cut:]))
    assert result.contribution["path"].relative_error < 0.02
    return (x[:cut], y[:cut]), (x[cut:], y[cut:]), result


def test_regression_reaches_scikit_learns_pooled_r2():
    x, y = load_diabetes(return_X_y=True)
    train, test, result = pooled_and_federated(scale(x), y, "regression")
    assert result.test.metrics["r2"] > LinearRegression().fit(*train).score(*test) - 0.02
    assert result.test.metrics["mae"] == pytest.approx(
        abs(result.predict(test[0]) - test[1]).mean()
    )


def test_multilabel_reaches_scikit_learns_pooled_auc():
    x, y = make_multilabel_classification(2000, random_state=0)
    train, (x, y), result = pooled_and_federated(scale(x), y, "multilabel")
    theirs = OneVsRestClassifier(LogisticRegression()).fit(*train).predict_proba(x)
    assert result.test.metrics["auc"] > roc_auc_score(y, theirs) - 0.02
    assert result.test.metrics["auc"] == pytest.approx(roc_auc_score(y, result.predict(x)))


def test_a_model_with_two_inputs_and_one_that_reads_texts():
    left, right = keras.Input((2,)), keras.Input((4,))
    joined = keras.Model([left, right], keras.layers.Dense(3)(keras.ops.hstack([left, right])))
    settings = {"training.learning_rate": 0.1, "training.epochs": 4}
    two = fedinspect.run(data=([X[:, :2], X[:, 2:]], Y), model=joined, settings=settings)
    assert (two.predict([X[:, :2], X[:, 2:]]).argmax(axis=1) == Y).mean() > 0.7
    texts, words = (
        ["good film", "bad film"] * 50,
        keras.layers.TextVectorization(9, output_mode="count"),
    )
    words.adapt(texts)
    model = keras.Sequential([keras.Input((), dtype="string"), words, keras.layers.Dense(2)])
    result = fedinspect.run(data=(texts, [1, 0] * 50), model=model, settings=settings)
    assert result.predict(["bad", "good"]).argmax(axis=1).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("training", "cause"),
    [
        ({"optimizer": "adam", "momentum": 0.9}, "momentum"),
        ({"optimizer": "sdg"}, "Did you mean 'sgd'"),
        ({"schedule": [1.0]}, "each of the 2 rounds"),
        ({"class_weights": {"bening": 2}}, "Did you mean 'benign'"),
    ],
)
def test_training_that_cannot_be_done_is_refused(training, cause):
    with pytest.raises(InputError, match=cause):
        run(settings={"training": training})


@pytest.mark.parametrize("strategy", ["fedavg", "fedprox"])
def test_a_round_without_messages_is_the_round_with_them(strategy, monkeypatch):
    def trained():
        options = {"proximal_mu": 0.5} if strategy == "fedprox" else {}
        more = {"partition": "dirichlet", "fraction": 0.7, "exclude": [2], "options": options}
        return run(model="mlp", clients=9, secure=False, strategy=strategy, **more)

    with monkeypatch.context() as patch:
        patch.setattr("fedinspect.clients.trainer.Trainer._train", None)
        direct = trained()
    monkeypatch.setattr("fedinspect.simulation.federation.can_skip_messages", lambda _: False)
    sent = trained()
    assert weights_of(direct) == pytest.approx(weights_of(sent), abs=1e-6)
    assert direct.rounds[2].metrics == pytest.approx(sent.rounds[2].metrics)
    assert [(c.rows, c.rounds) for c in direct.clients] == [
        (c.rows, c.rounds) for c in sent.clients
    ]


def test_a_round_without_messages_averages_the_word_table_evenly(tiny_bert, monkeypatch):
    def trained():
        settings = {"model.max_tokens": 32, "data.rows": 200}
        more = {"partition": "dirichlet", "fraction": 0.7, "secure": False}
        return weights_of(
            run(None, "generated-reviews", str(tiny_bert), settings, clients=5, **more)
        )

    with monkeypatch.context() as patch:
        patch.setattr("fedinspect.clients.trainer.Trainer._train", None)
        direct = trained()
    monkeypatch.setattr("fedinspect.simulation.federation.can_skip_messages", lambda _: False)
    assert direct == pytest.approx(trained(), abs=2e-5)


def test_a_pooling_model_trains_alike_with_its_gradient_as_a_graph_apart(monkeypatch):
    texts, layers = ["a good film", "a bad film indeed", "good", "so bad"] * 20, keras.layers
    words = layers.TextVectorization(vocabulary=["good", "bad", "film"], output_sequence_length=6)
    middle = layers.Conv1D(3, 2), layers.BatchNormalization(), layers.MaxPooling1D()
    head = layers.Dropout(0.2), layers.Flatten(), layers.Dense(2)
    first = keras.Input((), dtype="string"), words, layers.Embedding(5, 4)
    model = keras.Sequential([*first, *middle, *head])

    def trained():
        config = {"federation": {"clients": 2, "rounds": 1}}
        data = [f"{text} {at}" for at, text in enumerate(texts)], [1, 0] * 40
        return weights_of(fedinspect.run(config, data=data, model=model))

    apart = trained()
    monkeypatch.setattr("fedinspect.models.keras.runtime.apart", lambda function: function)
    assert apart == pytest.approx(trained(), abs=1e-6)


def test_a_recurrent_model_trains_alike_with_and_without_xla(monkeypatch):
    x = np.random.default_rng(0).integers(20, size=(90, 6))
    layers = [keras.layers.Embedding(20, 4, mask_zero=True), keras.layers.GRU(3)]
    model = keras.Sequential([keras.Input((6,), dtype="int32"), *layers, keras.layers.Dense(2)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    def trained():
        config = {"federation": {"clients": 2, "rounds": 1}}
        return weights_of(fedinspect.run(config, data=(x, x[:, -1] % 2), model=model))

    compiled = trained()
    monkeypatch.setattr("fedinspect.models.keras.adapter._is_recurrent", lambda *_: False)
    assert compiled == pytest.approx(trained(), abs=1e-5)


def encoder_and_decoder(words):
    _, *state = keras.layers.LSTM(3, return_state=True, go_backwards=True)(words)
    return keras.layers.LSTM(3, use_bias=False)(words, initial_state=state)


def in_turn(*layers):
    return lambda x: functools.reduce(lambda x, layer: layer()(x), layers, x)


LSTM = keras.layers.LSTM
RECURRENT = {
    "lstm": in_turn(lambda: LSTM(3, dropout=0.3)),
    "both ways": in_turn(
        lambda: keras.layers.Bidirectional(LSTM(3, return_sequences=True)), keras.layers.Flatten
    ),
    "stacked": in_turn(lambda: LSTM(3, return_sequences=True), lambda: LSTM(2, "relu")),
    "every output": in_turn(lambda: LSTM(3, return_sequences=True), keras.layers.Flatten),
    "handed state": encoder_and_decoder,
}


@pytest.mark.parametrize(
    ("kind", "masked"), [*((kind, True) for kind in RECURRENT), ("handed state", False)]
)
def test_an_lstm_trains_as_it_does_by_the_loop_of_keras(kind, masked, monkeypatch):
    x = np.random.default_rng(0).integers(5, size=(90, 6))  # a fifth is masked, in any place
    ids = keras.Input((6,), dtype="int32")
    words = keras.layers.Embedding(5, 4, "normal", mask_zero=masked)(ids)
    model = keras.Model(ids, keras.layers.Dense(2)(RECURRENT[kind](words)))
    model.compile(keras.optimizers.SGD(2.0), keras.losses.SparseCategoricalCrossentropy(True))

    def trained():
        config = {"federation": {"clients": 2, "rounds": 1, "secure": False}}
        return weights_of(fedinspect.run(config, data=(x, x[:, -1] % 2), model=model))

    compiled = trained()
    quick = "adapter._is_recurrent" if kind != "lstm" else "lstm.suits"  # XLA draws other masks
    monkeypatch.setattr(f"fedinspect.models.keras.{quick}", lambda *_: False)
    assert compiled == pytest.approx(trained(), abs=1e-5)


@pytest.mark.parametrize("views", [False, True])
def test_a_module_with_dropout_and_convolutions_repeats_on_any_number_of_threads(views):
    torch = pytest.importorskip("torch")

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.drop = torch.nn.Conv2d(2, 3, 3), torch.nn.Dropout(0.3)
            self.head = torch.nn.Linear(12, 2)

        def forward(self, x):
            x = self.drop(self.conv(x))
            return self.head(x.view(len(x), -1) if views else x.flatten(1))

    x, module = np.random.default_rng(0).normal(size=(200, 2, 4, 4)), Net()
    one, two = (
        fedinspect.run({"federation": {"workers": n}}, data=(x, x[:, 0, 1, 1] > 0), model=module)
        for n in (1, 2)
    )
    assert timeless(one) == timeless(two)
    assert type(one.model.drop) is torch.nn.Dropout


def test_a_keras_dropout_layer_drops_its_share_in_training_and_is_left_as_it_was():
    layers = [keras.layers.Dropout(0.3), keras.layers.Dense(1, use_bias=False)]
    model = keras.Sequential([keras.Input((4000,)), *layers])
    model.set_weights([np.zeros((4000, 1))])
    rows = Rows(np.ones((2, 4000), np.float32), np.ones((2, 1), np.float32))
    ours = as_model(model, rows.x, Regression(("y",)))
    recipe = Recipe(optimizer="sgd", learning_rate=0.5)

    # From zero, one step on one row of ones moves each weight by its input after dropout.
    first, again, other = (
        ours.train(ours.initial[None], [rows[:1]], recipe, [s]) for s in (1, 1, 2)
    )
    moved = first[0].weights
    assert np.unique(moved) == pytest.approx([0, 1 / 0.7])
    assert (moved == 0).mean() == pytest.approx(0.3, abs=0.03)
    assert (moved == again[0].weights).all()
    assert (moved != other[0].weights).any()
    assert "call" not in vars(layers[0])
