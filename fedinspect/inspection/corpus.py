"""Every row that the inspector uses, tokenised once, and bags of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from fedinspect.arrays import Array, Rows
from fedinspect.models.bert.tokenizer import Tokenizer, Tokens

# An origin's names recur beyond the tokens that the model reads, and tell what to look for.
_TOKENS_SEARCHED = 1024


class Corpus:
    def __init__(
        self, texts: Array, labels: Array, origins: Array, tokenizer: Tokenizer, max_tokens: int
    ) -> None:
        """`origins` numbers each row's origin from 0."""
        self.texts, self.origins, self.tokenizer = texts, origins, tokenizer
        tokens = tokenizer.tokenize(list(texts), max(max_tokens, _TOKENS_SEARCHED))
        self.rows = Rows(tokenizer.padded(tokens, max_tokens), labels)
        size = max(tokenizer.vocabulary.values()) + 1
        self.counts = _counts(tokens, size)
        """How often each token occurs, by (row, token)."""
        self.capitals = _counts(tokens, size, tokens.capitals)
        self.has = self.counts.sign()
        self.has_early = _counts(tokens.cut(max_tokens - 2), size).sign()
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

    def __getitem__(self, index: Array) -> Bags:
        return Bags(self.corpus, [self.rows[at] for at in np.arange(len(self))[index]])

    def __add__(self, other: Bags) -> Bags:
        return Bags(self.corpus, [*self.rows, *other.rows])

    def cut(self, sizes: int | Array) -> Bags:
        limits = np.broadcast_to(sizes, len(self))
        return Bags(
            self.corpus, [rows[:size] for rows, size in zip(self.rows, limits, strict=True)]
        )

    def pieces(self, most: int) -> Iterator[Bags]:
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


def _counts(tokens: Tokens, size: int, counted: Array | bool = True) -> sparse.csr_array:
    values = np.broadcast_to(counted, len(tokens.ids)).astype(np.float32)
    starts = np.r_[0, np.cumsum(tokens.lengths)].astype(np.int32 if len(values) < 2**31 else int)
    counts = sparse.csr_array((values, tokens.ids.copy(), starts), (len(tokens.lengths), size))
    counts.eliminate_zeros()
    counts.sum_duplicates()
    return counts.copy()  # without the room that the duplicates took
