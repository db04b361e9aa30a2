"""Every row that the inspector uses, tokenised once, and bags of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fedinspect.arrays import Array, Rows
from fedinspect.models.bert_config import PADDING
from fedinspect.models.tokenizer import Tokenizer

# An origin's names recur beyond the tokens that the model reads, and tell what to look for.
_TOKENS_SEARCHED = 1024


class Corpus:
    def __init__(
        self, texts: Array, labels: Array, origins: Array, tokenizer: Tokenizer, max_tokens: int
    ) -> None:
        """`origins` numbers each row's origin from 0."""
        self.texts, self.origins, self.tokenizer = texts, origins, tokenizer
        first, last = tokenizer.vocabulary["[CLS]"], tokenizer.vocabulary["[SEP]"]
        ids = np.full((len(texts), max_tokens), PADDING, np.int32)
        tokens, capitals = [], []
        encodings = tokenizer.encodings(list(texts), max(max_tokens, _TOKENS_SEARCHED))
        for row, text, encoding in zip(ids, texts, encodings, strict=True):
            tokens.append(np.array(encoding.ids, np.int32))
            capitals.append(
                np.array([text[at : at + 1].isupper() for at, _ in encoding.offsets], bool)
            )
            read = tokens[-1][: max_tokens - 2]
            row[: len(read) + 2] = [first, *read, last]
        self.rows = Rows(ids, labels)
        size = max(tokenizer.vocabulary.values()) + 1
        self.counts = _counts(tokens, size)
        """How often each token occurs, by (row, token)."""
        self.capitals = _counts([t[c] for t, c in zip(tokens, capitals, strict=True)], size)
        self.has = self.counts.sign()
        self.has_early = _counts([t[: max_tokens - 2] for t in tokens], size).sign()
        """Whether it occurs within the tokens that the model reads."""

    def __len__(self) -> int:
        return len(self.texts)


@dataclass(frozen=True)
class Bags:
    """Some rows of each of some origins."""

    corpus: Corpus
    rows: Sequence[Array]
    """For each bag, row numbers in the corpus."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array) -> "Bags":
        return Bags(self.corpus, [self.rows[at] for at in np.arange(len(self))[index]])

    def __add__(self, other: "Bags") -> "Bags":
        return Bags(self.corpus, [*self.rows, *other.rows])

    def cut(self, sizes: int | Array) -> "Bags":
        limits = np.broadcast_to(sizes, len(self))
        return Bags(
            self.corpus, [rows[:size] for rows, size in zip(self.rows, limits, strict=True)]
        )

    def pieces(self, most: int) -> Iterator["Bags"]:
        return (Bags(self.corpus, self.rows[at : at + most]) for at in range(0, len(self), most))

    @property
    def texts(self) -> list[list[str]]:
        return [list(self.corpus.texts[rows]) for rows in self.rows]

    @cached_property
    def all_rows(self) -> Array:
        return np.concatenate([np.empty(0, int), *self.rows])

    @cached_property
    def sizes(self) -> Array:
        return np.array([len(rows) for rows in self.rows], int)

    @cached_property
    def origins(self) -> Array:
        return self.corpus.origins[[rows[0] for rows in self.rows]]

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """By (bag, row): multiplying by it sums over each bag."""
        ones, starts = np.ones(len(self.all_rows), np.float32), np.r_[0, np.cumsum(self.sizes)]
        return sparse.csr_array((ones, self.all_rows.copy(), starts), (len(self), len(self.corpus)))

    def mean(self, values: Array) -> Array:
        """Each bag's mean of values that are in the order of `all_rows`."""
        return np.add.reduceat(values, np.cumsum(self.sizes) - self.sizes) / self.sizes


def _counts(tokens: list[Array], size: int) -> sparse.csr_array:
    flat, starts = np.concatenate(tokens), np.r_[0, np.cumsum([len(row) for row in tokens])]
    counts = sparse.csr_array((np.ones(len(flat), np.float32), flat, starts), (len(tokens), size))
    counts.sum_duplicates()
    return counts
