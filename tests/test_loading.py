"""Models from every source, and the refusal of what can't be loaded whole."""

import shutil

import keras
import numpy as np
import pytest
import safetensors.numpy
from tiny import TESTS, reviews, save_tiny_bert

import fedinspect
from fedinspect import InputError
from fedinspect.inspection.target import check_base
from fedinspect.models.bert.loading import load_bert
from fedinspect.models.bert.network import BertNetwork


@pytest.fixture(scope="module")
def saved_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    shutil.unpack_archive(TESTS / "data/tfhub-bert.zip", folder)
    return folder


def test_a_saved_model_in_googles_format_gives_its_own_outputs(saved_model):
    import tensorflow as tf

    bert = load_bert(saved_model)
    ids = bert.tokenizer.encode(["The film is GOOD.", "dull"], 10)
    real = ids >= 0
    inputs = {"input_word_ids": ids * real, "input_mask": real, "input_type_ids": ids * 0}
    theirs = tf.saved_model.load(saved_model)({key: np.int32(x) for key, x in inputs.items()})
    ours = BertNetwork(bert).start(bert.weights, ids).outputs()
    assert ids[0, :5].tolist() == [2, 5, 6, 7, 8]
    assert np.abs(ours["pooled_output"] - theirs["pooled_output"]).max() < 1e-4
    assert np.abs(ours["sequence_output"] - theirs["sequence_output"])[real].max() < 1e-4


def test_a_saved_model_starts_a_federation_and_is_a_base_to_inspect_against(saved_model, tmp_path):
    config = {"data": {"text": "text"}, "model": {"max_tokens": 16}, "federation": {"rounds": 1}}
    fedinspect.run(config, data=reviews()[:100], model=str(saved_model), out=tmp_path)
    trained, base = load_bert(tmp_path), load_bert(saved_model)
    assert trained.base == str(saved_model)
    assert 0 < np.abs(trained.words - base.words).max() < 0.1
    found = fedinspect.inspect(saved_model, reviews()[:60], reviews()[60:1200], base=saved_model)
    assert "have not moved" in found.inspection.membership.blind[0]


def test_a_keras_file_opens_whole_in_keras_and_here(tmp_path):
    bert = load_bert(save_tiny_bert(tmp_path / "hf", head=True))
    model = BertNetwork(bert).export(bert.weights).model
    model.save(tmp_path / "model.keras")
    again, ids = keras.saving.load_model(tmp_path / "model.keras"), model.encode(["a superb film"])
    assert (again.predict(ids, verbose=0) == model.predict(ids, verbose=0)).all()
    assert (load_bert(tmp_path / "model.keras").weights == bert.weights).all()


def test_a_classifier_saved_by_transformers_gives_its_logits(tmp_path):
    transformers, torch = pytest.importorskip("transformers"), pytest.importorskip("torch")
    start = save_tiny_bert(tmp_path / "start", hidden_act="gelu_new")
    theirs = transformers.BertForSequenceClassification.from_pretrained(start, num_labels=3)
    tokenizer = transformers.BertTokenizerFast.from_pretrained(start)
    theirs.to(torch.bfloat16).save_pretrained(tmp_path / "out", max_shard_size="40KB")
    tokenizer.save_pretrained(tmp_path / "out")
    bert, texts = load_bert(tmp_path / "out"), list(reviews().text[:4])
    expected = theirs.float()(**tokenizer(texts, padding=True, return_tensors="pt")).logits.detach()
    ours = BertNetwork(bert).start(bert.weights, bert.tokenizer.encode(texts, 64)).logits()
    assert np.abs(ours - expected.numpy()).max() < 1e-5


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "roberta"}, "'roberta' model"),
        ({"architectures": ["BertForTokenClassification"]}, "BertForTokenClassification"),
        ({"position_embedding_type": "relative_key"}, "relative positions"),
        ({"hidden_act": "swish"}, "swish"),
        ({"num_hidden_layers": 3}, "lacks the weight 'encoder.layer.2"),
        ({"num_hidden_layers": 1}, "has the weight 'encoder.layer.1"),
        ({"intermediate_size": 64}, "has shape"),
        ({"architectures": ["BertForSequenceClassification"]}, "lacks the weight 'classifier"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_by_name(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        load_bert(save_tiny_bert(tmp_path, **settings))


def test_broken_folders_are_refused_and_a_pickle_is_never_opened(tmp_path):
    folder = save_tiny_bert(tmp_path / "model")
    (folder / "vocab.txt").unlink()
    with pytest.raises(InputError, match=r"neither tokenizer\.json nor vocab\.txt"):
        load_bert(folder)
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights["bert.pooler.dense.bias"][0] = np.nan
    safetensors.numpy.save_file(weights, save_tiny_bert(folder) / "model.safetensors")
    with pytest.raises(InputError, match="NaN"):
        load_bert(folder)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle"):
        load_bert(folder)
    (tmp_path / "bad.keras").write_text("not a zip")
    with pytest.raises(InputError, match="can't be loaded"):
        load_bert(tmp_path / "bad.keras")
    with pytest.raises(InputError, match="no model at"):
        load_bert(tmp_path / "absent")


def test_a_wrong_base_is_refused(tiny_bert, saved_model, tmp_path):
    with pytest.raises(InputError, match="unalike"):
        check_base(load_bert(tiny_bert), load_bert(save_tiny_bert(tmp_path, seed=1)))
    with pytest.raises(InputError, match="hidden size is 8"):
        check_base(load_bert(tiny_bert), load_bert(saved_model))


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("tokenizer_config.json", '{"cls_token": "<s>"}', "cls_token"),
        ("tokenizer_config.json", '{"truncation_side": "left"}', "end of a long text"),
        ("added_tokens.json", '{"new york": 9999}', "embedding rows"),
    ],
)
def test_a_tokenizer_that_we_would_read_otherwise_is_refused(tmp_path, file, content, cause):
    (save_tiny_bert(tmp_path) / file).write_text(content)
    with pytest.raises(InputError, match=cause):
        load_bert(tmp_path)


def test_a_stray_file_of_weights_is_not_read(tmp_path, tiny_bert):
    other = save_tiny_bert(tmp_path / "other", seed=1) / "model.safetensors"
    other.rename(save_tiny_bert(tmp_path / "own") / "model_old.safetensors")
    assert (load_bert(tmp_path / "own").words == load_bert(tiny_bert).words).all()
