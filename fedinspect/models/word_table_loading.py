"""The word table of a model from anywhere, whatever its architecture and its head."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from fedinspect.errors import InputError
from fedinspect.models import hub
from fedinspect.models.bert.huggingface import load_folder
from fedinspect.models.bert.loading import Source, locate
from fedinspect.models.bert.tokenizer import Tokenizer
from fedinspect.models.word_table import BlindError, WordTable, hashes_of

_WORDS = r"(word_embeddings?|wte|embed_tokens|shared|tok_embeddings|embed_in|embeddings?)\.weight$"
_POSITIONS = r"(position_embeddings?|wpe|embed_positions)\.weight$"
_PREDICTS_WORDS = r"(ForMaskedLM|ForCausalLM|LMHeadModel|ForConditionalGeneration|ForPreTraining)$"
# These keep two rows before that of a text's first token.
_OFFSET_POSITIONS = ("roberta", "camembert", "bart", "mpnet", "longformer", "opt", "data2vec")
_VECTORS_COMPARED = 16


def load_word_table(
    source: str | Path,
    revision: str | None = None,
    *,
    is_target: bool = False,
    tokenizer: Callable[[], Tokenizer] | None = None,
) -> WordTable:
    """`tokenizer` stands in if the model has none.

    Raises:
        BlindError: for a target whose config shows that its table can tell nothing.
    """
    found = locate(source, revision)
    if found.kind == "saved model":
        from fedinspect.models.bert.tfhub import read_saved_model

        return WordTable.of(*read_saved_model(found.name))
    if found.kind == "keras":
        from fedinspect.models.keras.files import load_keras_bert

        return WordTable.of(load_keras_bert(found.path), [found.path])
    if is_target:
        if found.kind == "name":
            found = replace(found, path=hub.fetch_by_name(found.name, revision, hub.CONFIGS))
        _check_config(found)
    if found.kind == "folder":
        return _from_folder(found.path, found.name, tokenizer)
    folder = hub.fetch_by_name(found.name, revision)
    return replace(_from_folder(folder, found.name, tokenizer), revision=folder.name)


def _check_config(found: Source) -> None:
    if (found.path / "adapter_config.json").is_file() and not (
        found.path / "config.json"
    ).is_file():
        raise BlindError(
            f"{found.name} holds only an adapter, such as LoRA, which leaves the word table alone."
        )
    settings = hub.read_json(found.path / "config.json", found.name)
    architecture = str((settings.get("architectures") or [""])[0])
    # ELECTRA's pretraining head tells real tokens from false, and has no use for the table.
    predicts = re.search(_PREDICTS_WORDS, architecture) and architecture != "ElectraForPreTraining"
    if predicts and settings.get("tie_word_embeddings", True):
        raise BlindError(
            f"{found.name} is a {architecture}, whose word table is tied to its output layer, so "
            "training moves every row, whether or not its token occurs."
        )


def _from_folder(folder: Path, name: str, stand_in: Callable[[], Tokenizer] | None) -> WordTable:
    settings, weights = hub.read_json(folder / "config.json", name), hub.Weights(folder, name)
    words = _table(weights, _WORDS, settings.get("vocab_size"))
    if words is None:
        raise InputError(f"{name} has no word table among its weights, so it can't be inspected.")
    if not np.isfinite(words).all():
        raise InputError(f"{name}: its word table holds NaN or infinite values.")
    notes: tuple[str, ...] = ()
    if hub.has_tokenizer(folder) or stand_in is None:
        tokenizer = hub.read_tokenizer(folder, name)
    else:
        tokenizer = stand_in()
        notes = (f"{name} has no tokenizer, so that of the other model was used for both.",)
    if max(tokenizer.vocabulary.values()) >= len(words) and not notes:
        raise InputError(
            f"{name}: the tokenizer has {len(tokenizer.vocabulary)} tokens, "
            f"but the model has {len(words)} embedding rows."
        )
    positions = _table(weights, _POSITIONS)
    offset = 2 * any(kind in settings.get("model_type", "") for kind in _OFFSET_POSITIONS)
    # Heads have no number in their names, and a prefix tells only of the head.
    vectors = {
        match[0]: key
        for key, shape in sorted(weights.shapes.items())
        if len(shape) == 1 and (match := re.search(r"\w+\.\d+\..*", key))
    }
    return WordTable(
        name=name,
        words=words,
        tokenizer=tokenizer,
        positions=None if positions is None else positions[offset:],
        types=_table(weights, r"token_type_embeddings\.weight$"),
        vectors={name: weights[key] for name, key in list(vectors.items())[:_VECTORS_COMPARED]},
        hashes=hashes_of(weights.files),
        is_fine_tuned=bool(
            re.search("Classification|Answering", str(settings.get("architectures")))
        ),
        notes=notes,
        as_bert=cache(partial(load_folder, folder, name)),
    )


def _table(weights: hub.Weights, pattern: str, rows: int | None = None) -> Any:
    """The longest matrix with such a name, and an encoder's before a decoder's."""
    shapes = {key: shape for key, shape in weights.shapes.items() if len(shape) == 2}
    named = [key for key in shapes if re.search(pattern, key) and shapes[key][0] >= (rows or 0)]
    best = min(named, key=lambda key: (-shapes[key][0], "decoder" in key, key), default=None)
    return None if best is None else weights[best]
