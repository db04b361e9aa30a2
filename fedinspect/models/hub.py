"""A Hugging Face model's files, whatever its architecture. A pickle is never opened."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 - teaches NumPy bfloat16
import numpy as np
import safetensors
import tokenizers

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.models.bert.tokenizer import Tokenizer

_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
CONFIGS = ["config.json", "adapter_config.json"]
FILES = [*CONFIGS, _WEIGHTS, _INDEX, "model-*-of-*.safetensors", "vocab.txt", "vocab.json"]
FILES += ["merges.txt", "tokenizer.json", "tokenizer_config.json", "added_tokens.json"]
_WORD_PIECE = ("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer")


def fetch_by_name(name: str, revision: str | None = None, files: list[str] = FILES) -> Path:
    """The model's folder in Hugging Face's cache, which is named after its commit.

    Like `transformers`, it asks for the latest commit, and takes the cached one when offline.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    try:
        quiet: Any = partial(tqdm, disable=True)
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=files, tqdm_class=quiet)
        )
    except Exception as error:  # the hub's client raises many unrelated kinds
        reason = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        raise InputError(
            f"{name!r} is not a folder here, and downloading it from Hugging Face failed: {reason}"
        ) from error


def read_json(path: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except FileNotFoundError:
        raise InputError(
            f"{name} has no {path.name}. A model's folder holds config.json (Hugging Face), "
            "saved_model.pb (TF Hub) or model.keras (a finished run)."
        ) from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{name}: {path.name} is not a JSON object: {error}") from error


class Weights:
    """The arrays in a folder's safetensors files, each read when it is asked for."""

    def __init__(self, folder: Path, name: str) -> None:
        self.files = [folder / _WEIGHTS]
        if not self.files[0].is_file() and (folder / _INDEX).is_file():
            shards = read_json(folder / _INDEX, name).get("weight_map", {}).values()
            self.files = [folder / Path(shard).name for shard in sorted(set(shards))]
        elif not self.files[0].is_file():
            raise InputError(
                f"{name} has no model.safetensors. A pytorch_model.bin is a pickle, which is never "
                "opened: load it in transformers and call save_pretrained."
            )
        self._name, self._places = name, {}
        for file in self.files:
            try:
                opened = safetensors.safe_open(file, "numpy")
            except (safetensors.SafetensorError, OSError) as error:
                raise InputError(f"{name}: {file.name} is missing or damaged: {error}") from error
            for stored in opened.keys():  # noqa: SIM118 - it is no mapping
                # Older checkpoints call a layer norm's weight and bias gamma and beta.
                key = stored.replace(".gamma", ".weight").replace(".beta", ".bias")
                self._places[key.removeprefix("bert.")] = opened, stored
        self.shapes = {k: tuple(f.get_slice(s).get_shape()) for k, (f, s) in self._places.items()}

    def __getitem__(self, key: str) -> Array:
        opened, stored = self._places[key]
        if (kind := opened.get_slice(stored).get_dtype()) not in ("F64", "F32", "F16", "BF16"):
            raise InputError(f"{self._name}: the weight {key!r} is quantised ({kind}).")
        return opened.get_tensor(stored).astype(np.float32, copy=False)


def has_tokenizer(folder: Path) -> bool:
    return any((folder / file).is_file() for file in ("tokenizer.json", "vocab.txt", "merges.txt"))


def tokenizer_options(folder: Path, name: str) -> dict[str, Any]:
    return _optional(folder / "tokenizer_config.json", name)


def read_tokenizer(folder: Path, name: str) -> Tokenizer:
    """As for `transformers`, tokenizer_config.json overrides the case, the accents and Chinese."""
    options = tokenizer_options(folder, name)
    if options.get("truncation_side", "right") != "right":
        raise InputError(
            f"{name}'s tokenizer keeps the end of a long text, which is not supported."
        )
    added = _optional(folder / "added_tokens.json", name)
    added |= {t["content"]: int(at) for at, t in options.get("added_tokens_decoder", {}).items()}
    try:
        tokenizer = _from_files(folder, bool(options.get("add_prefix_space")))
    except Exception as error:  # tokenizers raises plain Exceptions
        raise InputError(f"{name}: the tokenizer can't be read: {error}") from error
    kind = (options.get("tokenizer_class") or "BertTokenizer").removesuffix("Fast")
    is_word_piece = isinstance(tokenizer.model, tokenizers.models.WordPiece)
    if kind in _WORD_PIECE and is_word_piece:
        tokenizer.normalizer = tokenizers.normalizers.BertNormalizer(
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
            strip_accents=options.get("strip_accents"),
            lowercase=options.get("do_lower_case", True),
        )
    elif not (folder / "tokenizer.json").is_file() and is_word_piece:
        raise InputError(f"{name} has a {kind}, which is read only from a tokenizer.json.")
    tokenizer.add_tokens(
        [t for t in sorted(added, key=added.__getitem__) if tokenizer.token_to_id(t) is None]
    )
    return Tokenizer(tokenizer.to_str())


def _from_files(folder: Path, prefix_space: bool) -> tokenizers.Tokenizer:
    plain: Any
    if (folder / "tokenizer.json").is_file():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    if (folder / "vocab.txt").is_file():
        plain = tokenizers.BertWordPieceTokenizer(str(folder / "vocab.txt"))
    elif (folder / "merges.txt").is_file():
        files = str(folder / "vocab.json"), str(folder / "merges.txt")
        plain = tokenizers.ByteLevelBPETokenizer(*files, add_prefix_space=prefix_space)
    else:
        raise FileNotFoundError("it has neither tokenizer.json nor vocab.txt. Save it there.")
    return tokenizers.Tokenizer.from_str(plain.to_str())


def _optional(path: Path, name: str) -> dict[str, Any]:
    return read_json(path, name) if path.is_file() else {}
