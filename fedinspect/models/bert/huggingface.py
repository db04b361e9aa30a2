"""A whole BERT from a Hugging Face folder."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedinspect.errors import InputError
from fedinspect.models import hub
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.config import WORDS, BertConfig
from fedinspect.models.bert.tokenizer import Tokenizer

_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_ENCODERS = ("BertModel", "BertForPreTraining", "BertForMaskedLM")
_CLASSIFIER = "BertForSequenceClassification"
_SINGLE = "single_label_classification"
_MODULES = {
    WORDS: "embeddings.word_embeddings",
    "positions": "embeddings.position_embeddings",
    "types": "embeddings.token_type_embeddings",
    "embedding_norm": "embeddings.LayerNorm",
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "attention_out": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "inner": "intermediate.dense",
    "out": "output.dense",
    "out_norm": "output.LayerNorm",
    "pooler": "pooler.dense",
    "classifier": "classifier",
}


def load_folder(folder: Path, name: str) -> Bert:
    settings = hub.read_json(folder / "config.json", name)
    architecture, stored = _check_architecture(settings, name), hub.Weights(folder, name)
    has_head = architecture == _CLASSIFIER or "classifier.weight" in stored.shapes
    config = _config(settings, name, classes=stored.shapes.get("classifier.weight", [2])[0])
    arrays, left = {}, dict.fromkeys(stored.shapes)
    if not has_head:  # a masked LM has no pooler
        width = config.hidden_size
        arrays = {"pooler.kernel": np.eye(width), "pooler.bias": np.zeros(width)}
    for key in config.shapes():
        if (stored_key := stored_name(key)) in left:
            del left[stored_key]
            arrays[key] = stored[stored_key].T if key.endswith(".kernel") else stored[stored_key]
        elif has_head or not key.startswith(("classifier", "pooler")):
            raise InputError(f"{name} lacks the weight {stored_key!r}.")
    if unused := [key for key in left if key.startswith("encoder.")]:
        raise InputError(
            f"{name} has the weight {unused[0]!r}, which its config.json has no use for."
        )
    problem = settings.get("problem_type") or ("regression" if config.classes == 1 else _SINGLE)
    if has_head and (problem != _SINGLE or config.classes == 1):
        raise InputError(
            f"{name}'s head is for {problem.replace('_', ' ')} with {config.classes} outputs. Only "
            "classifiers that give each row one of several classes are supported."
        )
    labels = settings.get("id2label") or {}
    return replace(
        Bert.from_arrays(name, config, arrays, _read_tokenizer(folder, name)),
        labels=tuple(str(labels[key]) for key in sorted(labels, key=int)) if has_head else (),
    )


def stored_name(key: str) -> str:
    """What `transformers` calls one of our weights."""
    layer, module, kind = re.fullmatch(r"(?:(\d+)\.)?(\w+)\.?(\w*)", key).groups()  # type: ignore[union-attr]
    prefix = "" if layer is None else f"encoder.layer.{layer}."
    return f"{prefix}{_MODULES[module]}.{'bias' if kind in ('bias', 'beta') else 'weight'}"


def _check_architecture(settings: dict[str, Any], name: str) -> str:
    architecture = str((settings.get("architectures") or ["BertModel"])[0])
    unsupported = {
        f"is a {settings.get('model_type')!r} model": settings.get("model_type", "bert") != "bert",
        f"is a {architecture}": architecture not in (*_ENCODERS, _CLASSIFIER),
        "is a decoder": settings.get("is_decoder", False),
        "has relative positions": settings.get("position_embedding_type", "absolute") != "absolute",
        f"has the activation {settings.get('hidden_act')!r}": (
            settings.get("hidden_act", "gelu") not in _ACTIVATIONS
        ),
    }
    for reason, applies in unsupported.items():
        if applies:
            raise InputError(f"{name} {reason}. Only BERT encoders and classifiers are supported.")
    return architecture


def _config(settings: dict[str, Any], name: str, classes: int) -> BertConfig:
    try:
        return BertConfig(
            vocabulary_size=settings["vocab_size"],
            hidden_size=settings["hidden_size"],
            layers=settings["num_hidden_layers"],
            heads=settings["num_attention_heads"],
            inner_size=settings["intermediate_size"],
            positions=settings.get("max_position_embeddings", 512),
            types=settings.get("type_vocab_size", 2),
            classes=classes,
            activation=_ACTIVATIONS[settings.get("hidden_act", "gelu")],
            norm_epsilon=settings.get("layer_norm_eps", 1e-12),
            dropout=settings.get("hidden_dropout_prob", 0.1),
            attention_dropout=settings.get("attention_probs_dropout_prob", 0.1),
        )
    except KeyError as error:
        raise InputError(f"{name}: config.json lacks {error}.") from error


def _read_tokenizer(folder: Path, name: str) -> Tokenizer:
    options = hub.tokenizer_options(folder, name)
    for key, usual in (("cls_token", "[CLS]"), ("sep_token", "[SEP]")):
        token = options.get(key) or usual
        if (token := token if isinstance(token, str) else token["content"]) != usual:
            raise InputError(
                f"{name}'s tokenizer has the {key} {token!r}. Only {usual} is supported."
            )
    return hub.read_tokenizer(folder, name)
