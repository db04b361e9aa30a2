"""The words of a text that a model can't have been trained on, however the vendor cleaned it."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from fedinspect.arrays import Array
from fedinspect.inspection.target import Target

# Vocabularies begin with their commonest tokens, which hold every list of stop words.
_COMMON = 0.1
_REPEATS = 5
_TOKENS_IF_UNKNOWN = 32
_MOST_TOKENS_OF_WORD = 4096
# Tags with the words beside them, entities, addresses and handles.
_OFTEN_REMOVED = re.compile(r"(?<!\S)(?:[^\s<]*<[^<>]{0,200}>\S*|\S*?(?:[<>@#&]|://|www\.)\S*)")
_NOT_LETTERS = re.compile(r"[\W\d_]+")


@dataclass(frozen=True)
class Words:
    """The words that some rows have, within the tokens that the model surely read."""

    has: sparse.csr_array
    """By (row, word)."""
    spelled: Array
    unmoved: Array
    rarity: Array
    """The place in the vocabulary of each one's rarest token, or 0 if it can tell nothing."""


def surely_read(target: Target) -> int:
    """How many of a trained text's first tokens, at the least."""
    model = target.model
    limits = [target.given_tokens or model.max_tokens, target.trained_positions]
    limit = min(filter(None, limits), default=model.tokenizer.cuts_at or _TOKENS_IF_UNKNOWN)
    return max(1, (limit - 3) // 2 if target.saw_pairs else limit - 2)


def find_words(texts: Sequence[str], target: Target) -> Words:
    heads = target.model.tokenizer.beginnings(texts, surely_read(target))
    by_row = [_OFTEN_REMOVED.sub(" ", head).split() for head in heads]
    codes, spelled = pd.factorize(np.array([word for row in by_row for word in row], object))
    starts = np.cumsum([0, *map(len, by_row)])
    own = ~_in_boilerplate(codes, np.repeat(np.arange(len(texts)), np.diff(starts)))
    has = sparse.csr_array((own * 1.0, codes, starts), (len(texts), len(spelled)))
    has.sum_duplicates()
    has.eliminate_zeros()
    telling = _telling(target)
    unseen = telling * ~target.drift.touched
    rarity = _highest([f" {word}" for word in spelled], target, telling, unseen)
    unmoved = rarity[1] > 0
    # A word counts only if none of the forms that cleaning could give it was seen.
    forms = [_forms(word) for word in spelled[unmoved]]
    (each,) = _highest([form for own in forms for form in own], target, unseen)
    owners = np.repeat(np.arange(len(forms)), list(map(len, forms)))
    unmoved[unmoved] = np.bincount(owners, each == 0, len(forms)) == 0
    return Words(has.sign(), spelled, unmoved, rarity[0])


def _in_boilerplate(words: Array, rows: Array) -> Array:
    """Which words stand in a run of three that several rows have, as in a header."""
    found = np.zeros(len(words), bool)
    runs = pd.DataFrame({0: words[:-2], 1: words[1:-1], 2: words[2:], "row": rows[:-2]})
    runs = runs[rows[:-2] == rows[2:]]
    starts = runs.index[runs.groupby([0, 1, 2]).row.transform("nunique") >= _REPEATS].to_numpy()
    found[np.r_[starts, starts + 1, starts + 2]] = True
    return found


def _forms(word: str) -> list[str]:
    plain = "".join(c for c in unicodedata.normalize("NFKD", word) if not unicodedata.combining(c))
    spellings = {word, word.lower(), plain, plain.lower()}
    spellings |= {_NOT_LETTERS.sub(gap, one) for one in spellings for gap in ("", " ")}
    return [start + one for one in spellings for start in ("", " ")]


def _telling(target: Target) -> Array:
    """By token: its id if it is made of letters, is not common and is in the base; else 0."""
    ids, size = np.zeros(len(target.drift.lengths), int), len(target.base.words)
    for token, at in target.model.tokenizer.vocabulary.items():
        if _COMMON * size <= at < size and token.lstrip("#\u2581").isalpha():
            ids[at] = at
    return ids


def _highest(words: list[str], target: Target, *by_token: Array) -> list[Array]:
    """For each of those arrays, its highest value among each word's tokens."""
    found = [np.zeros(len(words), int) for _ in by_token]
    if words:
        tokens = target.model.tokenizer.tokenize(words, _MOST_TOKENS_OF_WORD)
        owners = np.repeat(np.arange(len(words)), tokens.lengths)
        for highest, values in zip(found, by_token, strict=True):
            np.maximum.at(highest, owners, values[tokens.ids])
    return found
