"""All that drift needs of an inspected model: a tokenizer and embeddings. Nothing is run."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fedinspect.arrays import Array
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.tokenizer import Tokenizer
from fedinspect.versions import sha256_of


class BlindError(Exception):
    """Why a model's word table can show nothing, as its config tells before any weights."""


@dataclass(frozen=True)
class WordTable:
    """A model's embeddings, by (token, unit) and in float32."""

    name: str
    words: Array = field(repr=False)
    tokenizer: Tokenizer = field(repr=False)
    positions: Array | None = field(default=None, repr=False)
    """From the row of a text's first token on."""
    types: Array | None = field(default=None, repr=False)
    vectors: dict[str, Array] = field(default_factory=dict, repr=False)
    """Some of the encoder's biases and norms, which show whether it was trained at all."""
    max_tokens: int | None = None
    """The length at which its training cut texts, where that was recorded."""
    base: str | None = None
    revision: str | None = None
    base_revision: str | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    """SHA-256, by the name of each file of weights."""
    is_fine_tuned: bool = False
    """Whether it has a head for some task."""
    notes: tuple[str, ...] = ()
    as_bert: Callable[[], Bert] | None = field(default=None, repr=False)
    """Loads the whole model, or raises an InputError if it is not a BERT that we can run."""

    @classmethod
    def of(cls, bert: Bert, files: Iterable[Path] = ()) -> WordTable:
        arrays = bert.arrays
        hashes = hashes_of(files) or {"its weights": hashlib.sha256(bert.weights.data).hexdigest()}
        return cls(
            name=bert.name,
            words=bert.words,
            tokenizer=bert.tokenizer,
            positions=arrays["positions"],
            types=arrays["types"],
            vectors={k: v for k, v in arrays.items() if v.ndim == 1 and k[0].isdigit()},
            max_tokens=bert.max_tokens,
            base=bert.base,
            revision=bert.revision,
            base_revision=bert.base_revision,
            hashes=hashes,
            is_fine_tuned=bert.has_head,
            as_bert=lambda: bert,
        )

    def has_vectors_of(self, base: WordTable) -> bool:
        shared = self.vectors.keys() & base.vectors.keys()
        return bool(shared) and all(
            np.array_equal(self.vectors[k], base.vectors[k]) for k in shared
        )


def hashes_of(files: Iterable[Path]) -> dict[str, str]:
    return {path.name: sha256_of(path) for path in files}
