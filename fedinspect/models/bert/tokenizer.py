"""Tokenisation into arrays of token ids, with a quick way for BERT's WordPiece."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tokenizers

from fedinspect.arrays import Array
from fedinspect.models.bert.config import PADDING

_CHARACTERS_AT_ONCE = 2**24
_WORDS_AT_ONCE = 1024
_LONGEST_TOKEN = 24  # characters, as a mean over a text
_UNSPACED = "\u0e00"  # from here on, scripts may have no spaces between words
_PUNCTUATION = r"""[.,!?;:"'()/-]"""


class Tokens(NamedTuple):
    """Texts' tokens, end to end."""

    ids: Array
    capitals: Array
    """Whether each token began with a capital letter."""
    lengths: Array

    @property
    def starts(self) -> Array:
        return np.cumsum(self.lengths) - self.lengths

    def cut(self, most: int) -> Tokens:
        lengths = np.minimum(self.lengths, most)
        kept = _ranges(self.starts, lengths)
        return Tokens(self.ids[kept], self.capitals[kept], lengths)


class Tokenizer:
    def __init__(self, definition: str) -> None:
        """`definition` is the text of a `tokenizer.json`."""
        self.definition = definition
        self._backend = tokenizers.Tokenizer.from_str(definition)
        self.cuts_at: int | None = (self._backend.truncation or {}).get("max_length")
        """The length that it was last set to, which `transformers` saves with it."""
        self._backend.no_padding()
        self._backend.no_truncation()

    @classmethod
    def from_vocabulary(cls, path: Path, lowercase: bool | None = None) -> Tokenizer:
        if lowercase is None:
            words = path.read_text(encoding="utf-8").split()
            lowercase = not any(
                word.isascii() and word.isalpha() and word.istitle() for word in words
            )
        return cls(tokenizers.BertWordPieceTokenizer(str(path), lowercase=lowercase).to_str())

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        return dict(self._backend.get_vocab())

    @cached_property
    def _splits_at_spaces(self) -> bool:
        added = self._backend.get_added_tokens_decoder().values()
        splits = self._splitter in ("BertPreTokenizer", "Whitespace", "WhitespaceSplit")
        return splits and not any(" " in token.content for token in added)

    @property
    def _splitter(self) -> str:
        return type(self._backend.pre_tokenizer).__name__

    def token(self, token_id: int) -> str:
        return str(self._backend.id_to_token(token_id))

    def tokenize(self, texts: Sequence[str], most: int) -> Tokens:
        """The first `most` tokens of each text."""
        batches = np.cumsum([0, *map(len, texts)])[:-1] // _CHARACTERS_AT_ONCE
        edges = pairwise([0, *np.flatnonzero(np.diff(batches)) + 1, len(texts)])
        each = self._tokenize if self._splits_at_spaces else self._tokenize_plainly
        pieces = [each(texts[start:end], most, 2 * most) for start, end in edges]
        return Tokens(*map(np.concatenate, zip(*pieces, strict=True)))

    def encode(self, texts: Sequence[str], max_tokens: int) -> Array:
        """A row of ids for each text, filled up with `PADDING`."""
        return self.padded(self.tokenize(texts, max_tokens - 2), max_tokens)

    def padded(self, tokens: Tokens, max_tokens: int) -> Array:
        tokens = tokens.cut(max_tokens - 2)
        ids = np.full((len(tokens.lengths), max_tokens), PADDING, np.int32)
        ids[:, 1:][np.arange(max_tokens - 1) < tokens.lengths[:, None]] = tokens.ids
        ids[:, 0] = self.vocabulary.get("[CLS]", PADDING)
        ids[np.arange(len(ids)), tokens.lengths + 1] = self.vocabulary.get("[SEP]", PADDING)
        return ids

    def beginnings(self, texts: Sequence[str], most: int) -> list[str]:
        """Each text up to the end of its first `most` tokens, less a word that they cut."""
        found = []
        for text, encoding in self._encodings(texts, most):
            end = len(text)
            if len(encoding) > most:
                end = encoding.token_to_chars(most)[0]
                while end and text[end - 1 : end + 1].isalnum() and text[end] < _UNSPACED:
                    end -= 1
            found.append(text[:end])
        return found

    def _encodings(self, texts: Sequence[str], most: int) -> Iterator[tuple[str, Any]]:
        for start in range(0, len(texts), _WORDS_AT_ONCE):
            heads = [
                text[: _LONGEST_TOKEN * most] for text in texts[start : start + _WORDS_AT_ONCE]
            ]
            yield from zip(heads, self._backend.encode_batch(heads, False, False), strict=True)

    def _tokenize_plainly(self, texts: Sequence[str], most: int, most_words: int) -> Tokens:
        ids, capitals, lengths = [], [], []
        for text, encoding in self._encodings(texts, most):
            ids += encoding.ids[:most]
            capitals += [text[a:b].lstrip()[:1].isupper() for a, b in encoding.offsets[:most]]
            lengths.append(min(len(encoding), most))
        return Tokens(np.array(ids, np.int32), np.array(capitals, bool), np.array(lengths, int))

    def _tokenize(self, texts: Sequence[str], most: int, most_words: int) -> Tokens:
        """WordPiece never looks past a space, so each distinct word is tokenised only once."""
        split = pc.split_pattern(pa.array(texts, pa.large_string()), " ")
        is_long = pc.list_value_length(split).to_numpy() > most_words
        marked = _joined(pc.list_slice(split, 0, most_words), self._of_words)
        lengths = np.diff(marked.offsets)
        # Most words are at least one token, so a long text's tail is seldom needed.
        if (is_long & (lengths < most)).any():
            return self._tokenize(texts, most, 2 * most_words)
        values = pc.list_slice(marked, 0, most).flatten().to_numpy()
        return Tokens(values >> 1, (values & 1).astype(bool), np.minimum(lengths, most))

    def _of_words(self, words: pa.Array) -> pa.LargeListArray:
        """BERT parts words at punctuation too, and without it a third as many are distinct."""
        added = "".join(t.content for t in self._backend.get_added_tokens_decoder().values())
        steps = (type(self._backend.normalizer).__name__, self._splitter)
        if steps != ("BertNormalizer", "BertPreTokenizer") or re.search(_PUNCTUATION, added):
            return self._marked(words)
        spaced = pc.replace_substring_regex(words, _PUNCTUATION, r" \0 ")
        return _joined(pc.split_pattern(spaced, " "), self._marked)

    def _marked(self, distinct: pa.Array) -> pa.LargeListArray:
        """Each word's tokens, as twice the id, plus one if it began with a capital letter."""
        words = distinct.to_pylist()
        groups = [words[at : at + _WORDS_AT_ONCE] for at in range(0, len(words), _WORDS_AT_ONCE)]
        encodings = self._backend.encode_batch(
            groups, is_pretokenized=True, add_special_tokens=False
        )
        values, lengths = [], [np.zeros(1, int)]
        for group, encoding in zip(groups, encodings, strict=True):
            owners = cast(list[int], encoding.word_ids)
            values += [
                2 * token + group[word][at : at + 1].isupper()
                for token, word, (at, _) in zip(encoding.ids, owners, encoding.offsets, strict=True)
            ]
            lengths.append(np.bincount(np.array(owners, int), minlength=len(group)))
        offsets = np.cumsum(np.concatenate(lengths))
        return pa.LargeListArray.from_arrays(offsets, np.array(values, np.int32))


def _joined(
    parts: pa.ListArray, of_distinct: Callable[[pa.Array], pa.LargeListArray]
) -> pa.LargeListArray:
    """For each list of strings, their tokens end to end."""
    encoded = pc.dictionary_encode(parts.flatten())
    tokens = of_distinct(encoded.dictionary).take(encoded.indices)
    return pa.LargeListArray.from_arrays(tokens.offsets.take(parts.offsets), tokens.values)


def _ranges(starts: Array, lengths: Array) -> Array:
    """`arange(start, start + length)` for each pair, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())
