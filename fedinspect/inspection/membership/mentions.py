"""Each bag's uncommon tokens, and how common they are among other origins."""

from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse

from fedinspect.arrays import Array
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.subject import Subject

# For each row of ten that has a token, about this share of other origins' rows may have it too.
_UNCOMMON = 0.01


@dataclass(frozen=True)
class Mentions:
    """Arrays have an entry for each pair of a bag and one of its uncommon tokens."""

    bags: Bags
    bag: Array
    token: Array
    rows_with: Array
    """The bag's rows that have the token."""
    usual_rate: Array
    """The share of other origins' rows that show the token to the model."""
    burstiness: Array
    """How many of an origin's rows tend to have it, if one does."""
    description: Array
    """Features from the texts alone."""

    def __getitem__(self, index: Array) -> "Mentions":
        return Mentions(self.bags, *(getattr(self, f.name)[index] for f in fields(self)[1:]))

    def total(self, values: Array) -> Array:
        return np.bincount(self.bag, values, len(self.bags))

    def of(self, by_bag: sparse.csr_array) -> Array:
        """These entries of a matrix by (bag, token)."""
        return pick(by_bag, self.bag, self.token)


def find_mentions(subject: Subject, bags: Bags) -> Mentions:
    corpus, rows = subject.corpus, subject.unseen
    anywhere, early = subject.background
    found = (bags.matrix @ corpus.has).tocoo()
    bag, token, rows_with = found.row, found.col, found.data

    own = pick(anywhere, bags.origins[bag], token)
    elsewhere = anywhere.sum(axis=0)[token] - own
    sizes = bags.sizes[bag]
    keep = elsewhere / len(rows) < _UNCOMMON * (rows_with - 0.6) * 10 / np.maximum(sizes, 10)
    bag, token, rows_with, own, elsewhere, sizes = (
        a[keep] for a in (bag, token, rows_with, own, elsewhere, sizes)
    )
    early_elsewhere = early.sum(axis=0)[token] - pick(early, bags.origins[bag], token)
    # Late mentions steady the estimate for a rare token.
    usual_rate = (0.7 * early_elsewhere + 0.15 * elsewhere + 0.3) / len(rows)
    burstiness = (anywhere.power(2).sum(axis=0)[token] - own**2 + 1) / (elsewhere + 1)
    early_rows, times, capitals = (
        pick(bags.matrix @ matrix, bag, token)
        for matrix in (corpus.has_early, corpus.counts, corpus.capitals)
    )
    description = [
        rows_with,
        rows_with / sizes,
        early_rows / sizes,
        times / rows_with,
        capitals / times,
    ]
    features = np.column_stack([*description, usual_rate, burstiness]).astype(np.float32)
    return Mentions(bags, bag, token, rows_with, usual_rate, burstiness, features)


def pick(matrix: sparse.sparray, rows: Array, columns: Array) -> Array:
    """By column, since an uncommon token's is short and needs no sorting."""
    return matrix.tocsc()[rows, columns] if len(rows) else np.zeros(0)
