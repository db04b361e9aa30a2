"""WordPiece tokenisation into padded arrays of token ids."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import tokenizers

from fedinspect.arrays import Array
from fedinspect.models.bert_config import PADDING

_TEXTS_AT_ONCE = 2048


class Tokenizer:
    def __init__(self, definition: str) -> None:
        """`definition` is the text of a `tokenizer.json`."""
        self.definition = definition
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self._backend.no_padding()
        self._backend.no_truncation()

    @classmethod
    def from_vocabulary(cls, path: Path, lowercase: bool | None = None) -> "Tokenizer":
        if lowercase is None:
            words = path.read_text(encoding="utf-8").split()
            lowercase = not any(
                word.isascii() and word.isalpha() and word.istitle() for word in words
            )
        return cls(tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowercase).to_str())

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return dict(self._backend.get_vocab())

    def token(self, token_id: int) -> str:
        return str(self._backend.id_to_token(token_id))

    def encodings(self, texts: Sequence[str], max_tokens: int) -> Iterator[tokenizers.Encoding]:
        """The tokens of each text that fit between [CLS] and [SEP], with their offsets."""
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            batch = texts[start : start + _TEXTS_AT_ONCE]
            # A word is at least one token, so a long text's tail needn't be read.
            heads = [" ".join(text.split(" ", max_tokens)[:max_tokens]) for text in batch]
            encoded = self._backend.encode_batch(heads, add_special_tokens=False)
            for text, head, encoding in zip(batch, heads, encoded, strict=True):
                if len(encoding) < max_tokens - 2 and len(head) < len(text):
                    encoding = self._backend.encode(text, add_special_tokens=False)
                encoding.truncate(max_tokens - 2)
                yield encoding

    def encode(self, texts: Sequence[str], max_tokens: int) -> Array:
        """A row of ids for each text, filled up with `PADDING`."""
        first, last = self.vocabulary["[CLS]"], self.vocabulary["[SEP]"]
        ids = np.full((len(texts), max_tokens), PADDING, np.int32)
        for row, encoding in zip(ids, self.encodings(texts, max_tokens), strict=True):
            row[: len(encoding) + 2] = [first, *encoding.ids, last]
        return ids
