"""BERT from a Hugging Face folder or name. Only safetensors are read, never a pickle."""

import json
import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
import safetensors
import safetensors.numpy
import tokenizers

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.config import WORDS, BertConfig
from fedinspect.models.bert.tokenizer import Tokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_FILES = ["config.json", _WEIGHTS, _INDEX, "model-*-of-*.safetensors", "vocab.txt"]
_FILES += ["tokenizer.json", "tokenizer_config.json", "added_tokens.json"]
_ACTIVATIONS = {
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "relu": "relu",
}
_ENCODERS = ("BertModel", "BertForPreTraining", "BertForMaskedLM")
_CLASSIFIER = "BertForSequenceClassification"
_SINGLE = "single_label_classification"
_WORD_PIECE = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer")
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


def fetch_by_name(name: str, revision: str | None = None) -> Path:
    """The model's folder in Hugging Face's cache, which is named after its commit.

    Like `transformers`, it asks for the latest commit, and takes the cached one when offline.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    try:
        quiet: Any = partial(tqdm, disable=True)
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=_FILES, tqdm_class=quiet)
        )
    except Exception as error:  # the hub's client raises many unrelated kinds
        reason = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        raise InputError(
            f"{name!r} is not a folder here, and downloading it from Hugging Face failed: {reason}"
        ) from error


def load_folder(folder: Path, name: str) -> Bert:
    settings = _read_json(folder / "config.json", name)
    architecture = _check_architecture(settings, name)
    stored = _read_weights(folder, name)
    has_head = architecture == _CLASSIFIER or "classifier.weight" in stored
    head = stored.get("classifier.weight")
    config = _config(settings, name, classes=2 if head is None else len(head))
    arrays = {}
    for key in config.shapes():
        stored_key = stored_name(key)
        if stored_key in stored:
            array = stored.pop(stored_key).astype(np.float32)
            arrays[key] = array.T if key.endswith(".kernel") else array
        elif has_head or not key.startswith("classifier"):
            raise InputError(f"{name} lacks the weight {stored_key!r}.")
    if unused := [key for key in stored if key.startswith("encoder.")]:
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


def _read_json(path: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise InputError(
            f"{name} has no {path.name}. A model's folder holds config.json (Hugging Face), "
            "saved_model.pb (TF Hub) or model.keras (a finished run)."
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: {path.name} is not a JSON object: {error}") from error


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


def _read_weights(folder: Path, name: str) -> dict[str, Array]:
    files = [folder / _WEIGHTS]
    if not files[0].is_file() and (folder / _INDEX).is_file():
        shards = _read_json(folder / _INDEX, name).get("weight_map", {}).values()
        files = [folder / Path(shard).name for shard in sorted(set(shards))]
    elif not files[0].is_file():
        raise InputError(
            f"{name} has no model.safetensors. A pytorch_model.bin is a pickle, which is never "
            "opened: load it in transformers and call save_pretrained."
        )
    stored = {}
    for file in files:
        try:
            stored.update(safetensors.numpy.load_file(file))
        except (safetensors.SafetensorError, OSError) as error:
            raise InputError(f"{name}: {file.name} is missing or damaged: {error}") from error
    # Older checkpoints call a layer norm's weight and bias gamma and beta.
    return {
        key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): array
        for key, array in stored.items()
    }


def _read_tokenizer(folder: Path, name: str) -> Tokenizer:
    """As for `transformers`, tokenizer_config.json overrides the case, the accents and Chinese."""

    def optional(file: str) -> dict[str, Any]:
        return _read_json(folder / file, name) if (folder / file).is_file() else {}

    options = optional("tokenizer_config.json")
    kind = options.get("tokenizer_class") or "BertTokenizer"
    is_generic = kind in ("PreTrainedTokenizerFast", "TokenizersBackend")
    if not is_generic and kind.removesuffix("Fast") not in _WORD_PIECE:
        raise InputError(f"{name} has a {kind}. Only BERT's WordPiece tokenizers are supported.")
    if options.get("truncation_side", "right") != "right":
        raise InputError(
            f"{name}'s tokenizer keeps the end of a long text, which is not supported."
        )
    added = optional("added_tokens.json")
    added |= {t["content"]: int(at) for at, t in options.get("added_tokens_decoder", {}).items()}
    try:
        if (folder / "tokenizer.json").is_file():
            tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        elif (folder / "vocab.txt").is_file():
            plain = tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt"))
            tokenizer = tokenizers.Tokenizer.from_str(plain.to_str())
        else:
            raise FileNotFoundError("it has neither tokenizer.json nor vocab.txt. Save it there.")
    except Exception as error:  # tokenizers raises plain Exceptions
        raise InputError(f"{name}: the tokenizer can't be read: {error}") from error
    if not is_generic:
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
            strip_accents=options.get("strip_accents"),
            lowercase=options.get("do_lower_case", True),
        )
    tokenizer.add_tokens(
        [t for t in sorted(added, key=added.__getitem__) if tokenizer.token_to_id(t) is None]
    )
    for key, usual in (("cls_token", "[CLS]"), ("sep_token", "[SEP]")):
        token = options.get(key) or usual
        if (token := token if isinstance(token, str) else token["content"]) != usual:
            raise InputError(
                f"{name}'s tokenizer has the {key} {token!r}. Only {usual} is supported."
            )
    for added_token in tokenizer.get_added_tokens_decoder().values():
        if " " in added_token.content:
            raise InputError(
                f"{name}'s tokenizer has the added token {added_token.content!r}. Tokens with a "
                "space are not supported."
            )
    return Tokenizer(tokenizer.to_str())
