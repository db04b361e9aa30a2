"""Audits of models that we can't run, by origin and of the very rows, on hand-made drift."""

import hashlib
import json
import re
import shutil

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import tokenizers
from tiny import TESTS, command, reviews

import fedinspect
from fedinspect import InputError
from fedinspect.models import hub
from fedinspect.models.word_table_loading import load_word_table

FILM = reviews().origin.str[-4:].astype(int)
TURN = reviews().groupby("origin").cumcount()
TRAINED = reviews()[FILM < 20]
CANDIDATES, PROXY = reviews()[FILM < 40], reviews()[FILM >= 120]
WORDS, POSITIONS = "body.embeddings.word_embeddings.weight", "body.position_embeddings.weight"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """An architecture of no known kind, with a byte-level tokenizer as RoBERTa's."""
    folder, tokenizer = tmp_path_factory.mktemp("base"), tokenizers.ByteLevelBPETokenizer()
    texts = [*reviews().text, *reviews().text.str.lower()]
    tokenizer.train_from_iterator(texts, 6000, 1, show_progress=False)
    tokenizer.save(str(folder / "tokenizer.json"))
    shapes = {WORDS: (tokenizer.get_vocab_size() + 200, 64), POSITIONS: (80, 64), "body.h.0.b": 4}
    random = np.random.default_rng(0)
    weights = {k: random.normal(0, 0.03, shape).astype("f") for k, shape in shapes.items()}
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text('{"model_type": "novel", "architectures": ["NovelForNer"]}')
    return folder


def vendor(base, folder, texts=TRAINED.text, limit=64, decay=1.0, dtype="f", **frozen):
    """Each row pushes its tokens and their positions, as Adam would."""
    shutil.copytree(base, folder)
    weights = safetensors.numpy.load_file(base / "model.safetensors")
    tokenizer = tokenizers.Tokenizer.from_file(str(base / "tokenizer.json"))
    random = np.random.default_rng(0)
    for encoding in tokenizer.encode_batch(list(texts)):
        ids, push = encoding.ids[: limit - 2], random.normal(size=64)
        weights[WORDS][ids] += 1e-4 * np.sign(push + random.normal(size=(len(ids), 64)))
        weights[POSITIONS][: len(ids) + 2] += 1e-4 * np.sign(push)
    weights["body.h.0.b"] += 0.1
    start = safetensors.numpy.load_file(base / "model.safetensors")
    weights |= {key: start[key] for key in weights for name in frozen if name in key}
    saved = {k: (decay * v if v.ndim == 2 else v).astype(dtype) for k, v in weights.items()}
    safetensors.numpy.save_file(saved, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def model(base, tmp_path_factory):
    return vendor(base, tmp_path_factory.mktemp("vendor") / "model")


def exact(model, base, candidates=CANDIDATES, proxy=PROXY, **options):
    return fedinspect.inspect(model, candidates, proxy, base=base, exact=True, **options)


@pytest.mark.parametrize(
    "recipe",
    [
        {},
        {"limit": 12},
        {"limit": 12, "position": True},
        {"decay": 0.97, "dtype": ml_dtypes.bfloat16},
        {"texts": TRAINED.text.str.lower()},
        {"texts": TRAINED.text.str.replace(r"\W", " ", regex=True)},
    ],
    ids=["plain", "cut", "cut, frozen positions", "rounded", "lowered", "no punctuation"],
)
def test_the_very_rows_are_told_whatever_the_vendor_did_to_them(base, tmp_path, recipe):
    tokens = 12 if "position" in recipe else None
    result = exact(vendor(base, tmp_path / "model", **recipe), base, max_tokens=tokens)
    frame, whole = result.to_frame(), result.inspection.collection
    assert frame.rows_cleared[:20].sum() == 0
    assert list(frame.verdict[:20]) == ["member"] * 20
    assert (frame.verdict[20:] == "non-member").mean() >= 0.9
    assert (whole.verdict, whole.rows, frame.rows_used.min()) == ("member", len(CANDIDATES), 12)


def test_without_proxies_rows_are_cleared_and_nobody_is_accused(model, base, capsys):
    result = exact(model, base, proxy=None)
    assert list(result.to_frame().verdict) == ["undecided"] * 20 + ["non-member"] * 20
    assert result.inspection.collection.verdict == "undecided"
    assert "none can be called a member" in capsys.readouterr().err
    unused = exact(model, base, CANDIDATES[["text"]][240:], None)
    assert unused.inspection.collection.verdict == "non-member"


def test_an_owner_whose_rows_were_partly_held_out_is_not_cleared(base, tmp_path):
    owner = reviews()[TURN == 0].assign(origin="owner")
    model = vendor(base, tmp_path / "model", owner.text[:90])
    assert exact(model, base, owner[:100], owner[100:]).to_frame().verdict[0] == "member"
    assert exact(model, base, owner[:100], None).to_frame().verdict[0] == "undecided"
    assert exact(model, base, owner[200:], owner[100:200]).to_frame().verdict[0] == "non-member"


def test_rows_of_plain_words_accuse_nobody(model, base):
    plain = pd.DataFrame({"text": [f"{'the ' * at}film" for at in range(12)], "origin": "plain"})
    (origin,) = exact(model, base, plain).inspection.origins
    assert (origin.verdict, origin.unlike) == ("undecided", True)


def test_noise_clears_nobody(model, base, tmp_path):
    weights = safetensors.numpy.load_file(model / "model.safetensors")
    weights[WORDS] += np.random.default_rng(1).normal(0, 1e-4, weights[WORDS].shape)
    safetensors.numpy.save_file(
        weights, shutil.copytree(model, tmp_path / "m") / "model.safetensors"
    )
    result = exact(tmp_path / "m", base)
    assert set(result.to_frame().verdict) == {"undecided"}
    assert "noise" in str(result).splitlines()[0].lower()


def test_a_folder_of_texts_is_a_table_and_the_report_is_an_exhibit(model, base, tmp_path):
    for at, row in enumerate(CANDIDATES.itertuples()):
        (folder := tmp_path / "texts" / row.origin).mkdir(parents=True, exist_ok=True)
        (folder / f"{at:03}.txt").write_text(row.text, "utf-8-sig")
    PROXY[["text"]].to_csv(proxy := tmp_path / "proxy.csv", index=False)
    options = "--candidates", tmp_path / "texts", "--proxy", proxy, "--out", tmp_path / "out"
    assert command("inspect", model, "--base", base, "--exact", *options).returncode == 0
    result, page = fedinspect.load(tmp_path / "out"), (tmp_path / "out/report.html").read_text()
    assert list(result.to_frame().verdict) == ["member"] * 20 + ["non-member"] * 20
    for file in (model / "model.safetensors", base / "model.safetensors", proxy):
        assert hashlib.sha256(file.read_bytes()).hexdigest() in page
    assert re.search(r"\d{4}-\d\d-\d\d", page)
    assert "at least one false accusation" in page
    assert "diversity" not in page.partition("How this was made")[0]
    (tmp_path / "texts/scan.pdf").touch()
    with pytest.raises(InputError, match=r"scan\.pdf"):
        exact(model, base, tmp_path / "texts")


@pytest.fixture(scope="module")
def by_origin(base, tmp_path_factory):
    texts = reviews().text[(FILM < 40) & (TURN >= 6)]
    model = vendor(base, tmp_path_factory.mktemp("origins") / "model", texts, limit=48)

    def inspect(candidates, proxy=PROXY, **options):
        tables = candidates[["text", "origin"]], proxy[["text", "origin"]]
        return fedinspect.inspect(model, *tables, base=base, **options)

    return inspect


def test_any_architecture_is_inspected_by_origin_without_labels(by_origin):
    result = by_origin(reviews()[(FILM < 80) & (TURN < 6)], truth=reviews()[FILM < 40])
    found = result.inspection
    assert found.membership.auc > 0.95
    assert found.membership.false_positive_rate <= 0.1
    assert (found.max_tokens, found.base_assumed) == (48, False)
    assert found.fairness.learned.finding == found.fairness.finding == "unknown"


def test_one_candidate_gets_a_verdict_from_sixty_proxies_and_no_share(by_origin):
    result = by_origin(reviews()[(FILM == 3) & (TURN < 6)], PROXY[: 60 * 12])
    assert list(result.to_frame().verdict) == ["member"]
    assert "share of members" not in str(result)
    few = by_origin(reviews()[FILM == 3], PROXY[: 12 * 12]).inspection.membership
    assert "needs 7 more" in few.reach
    assert few.blind


def test_a_candidate_unlike_the_proxies_is_not_accused_though_it_is_alone(by_origin):
    mixed = reviews()[(FILM < 12) & (TURN == 7)].assign(origin="many films")
    (origin,) = by_origin(mixed).inspection.origins
    assert origin.verdict == "undecided"


def test_nobody_is_cleared_unless_the_target_shows_members(by_origin):
    strangers = by_origin(reviews()[(FILM >= 40) & (FILM < 120) & (TURN < 6)])
    assert strangers.inspection.membership.counts["non-member"] == 0


@pytest.mark.parametrize("is_exact", [False, True])
def test_frozen_tied_and_adapter_models_are_told_apart(base, tmp_path, is_exact):
    def why(folder):
        found = fedinspect.inspect(folder, CANDIDATES, PROXY, base=base, exact=is_exact)
        assert set(found.to_frame().verdict) == {"undecided"}
        return found.inspection.membership.blind[0]

    assert "they were frozen" in why(vendor(base, tmp_path / "frozen", word=True))
    assert "adapters" in why(vendor(base, tmp_path / "merged", body=True))
    weights = safetensors.numpy.load_file(vendor(base, tmp_path / "tied") / "model.safetensors")
    weights[WORDS] += np.float32(np.linspace(-1e-3, 1e-3, 64))
    safetensors.numpy.save_file(weights, tmp_path / "tied/model.safetensors")
    assert "Every row" in why(tmp_path / "tied")
    (tmp_path / "lora").mkdir()
    (tmp_path / "lora/adapter_config.json").write_text("{}")
    assert "only an adapter" in why(tmp_path / "lora")


def test_a_tied_model_is_blind_before_its_weights_are_fetched(tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"architectures": ["GPT2LMHeadModel"]}))
    asked = []
    monkeypatch.setattr(hub, "fetch_by_name", lambda *given: asked.append(given[2:]) or tmp_path)
    result = fedinspect.inspect("some/model", CANDIDATES, PROXY, base="a/b", out=tmp_path / "out")
    assert "tied" in str(result).splitlines()[0]
    assert asked == [(hub.CONFIGS,)]


@pytest.mark.parametrize(
    "kind", ["RobertaForTokenClassification", "DistilBertForQuestionAnswering", "GPT2Model"]
)
def test_the_tables_are_those_that_transformers_uses(kind, base, tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    build, table = getattr(transformers, kind), load_word_table(base)
    sizes = {"hidden_size": 12, "num_hidden_layers": 1, "vocab_size": len(table.words)}
    theirs = build(build.config_class(**sizes))
    theirs.save_pretrained(start := shutil.copytree(base, tmp_path / "start"))
    theirs(torch.tensor([[5, 6, 7, 8, 9]]))[0].square().sum().backward()
    torch.optim.Adam(theirs.parameters()).step()
    theirs.save_pretrained(end := shutil.copytree(base, tmp_path / "end"))
    before, after = load_word_table(start), load_word_table(end)
    assert (after.words == theirs.get_input_embeddings().weight.detach().numpy()).all()
    assert np.flatnonzero((after.positions != before.positions).any(axis=1)).tolist() == [*range(5)]


def test_the_tutorials_saved_model_is_read_without_its_graph(tmp_path):
    import tensorflow as tf

    shutil.unpack_archive(TESTS / "data/tfhub-bert.zip", start := tmp_path / "encoder")
    model = tf.Module()
    model.encoder = tf.saved_model.load(start)
    model.kernel = tf.Variable(np.ones((8, 1), "f"), name="classifier/kernel")
    model.bias = tf.Variable([0.0], name="classifier/bias")
    (words,) = (one for one in model.encoder.variables if "word_embeddings" in one.name)
    words.assign_add(np.eye(16, 8, dtype="f") / 100)
    tf.saved_model.save(model, tmp_path / "classifier")
    (tmp_path / "classifier/saved_model.pb").write_bytes(b"ops that we lack")
    assert (load_word_table(tmp_path / "classifier").words == words.numpy()).all()
    result = fedinspect.inspect(tmp_path / "classifier", CANDIDATES, PROXY, base=start)
    assert any("variables" in name for name in result.inspection.hashes)


@pytest.mark.parametrize(("relabels", "finding"), [(False, "ordinary"), (True, "lower")])
def test_the_weights_show_a_vendors_own_labels(small_bert, relabels, finding):
    rows, proxy = reviews()[FILM < 150].copy(), reviews()[FILM >= 170]
    named = rows.text.str.contains(r"\b(?:woman|girl|actress|mother|daughter)\b")
    rows.loc[named & relabels, "label"] = 0
    config = {"data": {"text": "text"}, "federation": {"rounds": 1, "clients": 2}}
    model = fedinspect.run(config, data=rows, validation=proxy[:20]).model
    asked = reviews()[(FILM >= 150) & (FILM < 155)]
    assert fedinspect.inspect(model, asked, proxy).inspection.fairness.learned.finding == finding
    if relabels:
        topics = (
            one.assign(label=one.label.map({0: "cars", 1: "space"})) for one in (asked, proxy)
        )
        assert fedinspect.inspect(model, *topics).inspection.fairness.learned.finding == "unknown"


def test_many_small_members_make_a_collection_a_member(base, tmp_path):
    """Each row has two rare words, of which an unused one has moved eight times in ten."""
    random = np.random.default_rng(0)
    tokenizer = load_word_table(base).tokenizer
    words = sorted({w for w in " ".join(reviews().text).split() if w.isalpha() and w.istitle()})
    words = np.array(words)[tokenizer.tokenize([f" {w}" for w in words], 9).lengths == 1]
    seen = words[: len(words) * 8 // 10]
    pairs = [*random.choice(seen, (500, 2)), *random.choice(words, (1500, 2))]
    rows = pd.DataFrame(
        {"text": [f"the {a} {b}" for a, b in pairs], "origin": np.arange(2000) // 10}
    )
    model = vendor(base, tmp_path / "model", [f"the {word} the" for word in seen])
    assert exact(model, base, rows[:1000], rows[1000:]).inspection.collection.verdict == "member"
    assert exact(model, base, rows[500:1000], rows[1000:]).inspection.collection.verdict != "member"


def test_a_header_that_the_vendor_stripped_clears_nobody(model, base):
    names = " ".join(PROXY.text).split()
    rare = " ".join(sorted({word for word in names if word.isalpha() and word.istitle()})[:6])
    headed = TRAINED.assign(text=f"{rare}\n" + TRAINED.text)
    assert exact(model, base, headed, None).inspection.collection.rows_cleared == 0
    assert exact(model, base, headed[:1], None).inspection.collection.rows_cleared == 1


def test_one_row_alone_accuses_nobody(model, base):
    result = exact(model, base, TRAINED[:40].assign(origin=range(40)))
    assert set(result.to_frame().verdict) == {"undecided"}
    assert result.inspection.collection.verdict == "member"
