"""WordPiece tokenisation into padded arrays of token ids."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from fedinspect.arrays import Array
from fedinspect.models.bert_config import PADDING

_TEXTS_AT_ONCE = 8192
_WORDS_AT_ONCE = 1024


class Tokens(NamedTuple):
    """Texts' tokens, end to end."""

    ids: Array
    capitals: Array
    """Whether each token began with a capital letter."""
    lengths: Array

    @property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    def cut(self, most: int) -> "Tokens":
        lengths = np.minimum(self.lengths, most)
        kept = _ranges(self.starts, lengths)
        return Tokens(self.ids[kept], self.capitals[kept], lengths)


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

    @property
    def splits_at_spaces(self) -> bool:
        kinds = ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
        return type(self._backend.pre_tokenizer).__name__ in kinds

    def token(self, token_id: int) -> str:
        return str(self._backend.id_to_token(token_id))

    def tokenize(self, texts: Sequence[str], most: int) -> Tokens:
        """The first `most` tokens of each text."""
        batches = range(0, max(1, len(texts)), _TEXTS_AT_ONCE)
        pieces = [self._tokenize(texts[at : at + _TEXTS_AT_ONCE], most, 2 * most) for at in batches]
        return Tokens(*map(np.concatenate, zip(*pieces, strict=True)))

    def encode(self, texts: Sequence[str], max_tokens: int) -> Array:
        """A row of ids for each text, filled up with `PADDING`."""
        return self.padded(self.tokenize(texts, max_tokens - 2), max_tokens)

    def padded(self, tokens: Tokens, max_tokens: int) -> Array:
        tokens = tokens.cut(max_tokens - 2)
        ids = np.full((len(tokens.lengths), max_tokens), PADDING, np.int32)
        ids[:, 1:][np.arange(max_tokens - 1) < tokens.lengths[:, None]] = tokens.ids
        ids[:, 0] = self.vocabulary["[CLS]"]
        ids[np.arange(len(ids)), tokens.lengths + 1] = self.vocabulary["[SEP]"]
        return ids

    def _tokenize(self, texts: Sequence[str], most: int, most_words: int) -> Tokens:
        """WordPiece never looks past a space, so each distinct word is tokenised only once."""
        split = pc.split_pattern(pa.array(texts, pa.large_string()), " ")
        heads = pc.list_slice(split, 0, most_words)
        words = pc.dictionary_encode(pc.list_flatten(heads))
        distinct, which = self._of_words(words.dictionary.to_pylist()), words.indices.to_numpy()
        counts = distinct.lengths[which]
        picked = _ranges(distinct.starts[which], counts)
        lengths = np.diff(np.r_[0, np.cumsum(counts)][heads.offsets.to_numpy()])
        # Most words are at least one token, so a long text's tail is seldom needed.
        if ((lengths < most) & (pc.list_value_length(split).to_numpy() > most_words)).any():
            return self._tokenize(texts, most, 2 * most_words)
        return Tokens(distinct.ids[picked], distinct.capitals[picked], lengths).cut(most)

    def _of_words(self, words: list[str]) -> Tokens:
        groups = [words[at : at + _WORDS_AT_ONCE] for at in range(0, len(words), _WORDS_AT_ONCE)]
        encodings = self._backend.encode_batch(
            groups, is_pretokenized=True, add_special_tokens=False
        )
        ids, capitals, lengths = [], [], [np.zeros(0, int)]
        for group, encoding in zip(groups, encodings, strict=True):
            owners = cast(list[int], encoding.word_ids)
            ids += encoding.ids
            capitals += [
                group[w][at : at + 1].isupper()
                for w, (at, _) in zip(owners, encoding.offsets, strict=True)
            ]
            lengths.append(np.bincount(np.array(owners, int), minlength=len(group)))
        return Tokens(np.array(ids, np.int32), np.array(capitals, bool), np.concatenate(lengths))


def _ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
