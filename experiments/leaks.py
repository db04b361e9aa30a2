"""What a secure federation's outputs tell of whose a rare word is: its mean, and `peer`'s."""

from argparse import Namespace
from functools import partial
from itertools import pairwise
from unittest.mock import patch

import numpy as np
import pandas as pd
from harness import Measures, imdb, main
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict

import fedinspect
from fedinspect.arrays import Array
from fedinspect.models.bert.loading import load_bert
from fedinspect.strategies.participants import RoundParticipants

SIZES = (800, 640, 480, 320, 160)
VALIDATION, TOKENS = 1000, 128


def sites(seed: int, given: Namespace, sizes: tuple[int, ...]) -> list[pd.DataFrame]:
    """Random reviews for each site, and last those for validation."""
    rows = imdb(given.imdb).sample(sum(sizes) + VALIDATION, random_state=seed)[["text", "label"]]
    edges = np.cumsum([0, *sizes, VALIDATION])
    return [rows[start:end] for start, end in pairwise(edges)]


def own_words(parts: list[pd.DataFrame]) -> tuple[Array, Array, Array]:
    """The tokens that only one site used, that site, and a review that has each."""
    tokenizer = load_bert("small-bert").tokenizer
    reviews = np.zeros((len(parts), len(tokenizer.vocabulary) + 1), int)
    for row, part in zip(reviews, parts, strict=True):
        row[tokenizer.encode(list(part.text), TOKENS)] = 1 + part.index.to_numpy()[:, None]
    words = np.flatnonzero(np.count_nonzero(reviews[:, :-1], axis=0) == 1)
    return words, reviews[:, words].argmax(axis=0), reviews[:, words].max(axis=0)


def guessed(features: Array, owners: Array, reviews: Array) -> float:
    """The accuracy of a classifier that is told the owners of other reviews' words."""
    classifier = HistGradientBoostingClassifier(early_stopping=True, random_state=0)
    guesses = cross_val_predict(classifier, features, owners, groups=reviews, cv=GroupKFold(3))
    return float(np.mean(guesses == owners))


def run(seed: int, parts: list[pd.DataFrame], **config: object) -> fedinspect.Result:
    values = {"seed": seed, "data": {"text": "text"}, **config}
    return fedinspect.run(values, data=parts[:-1], validation=parts[-1], progress=False)


def mean(word_table: str, seed: int, given: Namespace) -> Measures:
    """Five unequal sites: the site guessed from one round's movement, and the model after four."""
    parts, training = sites(seed, given, SIZES), {"word_table": word_table}
    words, owners, reviews = own_words(parts[:-1])
    first = run(seed, parts, training=training, federation={"rounds": 1})
    moved = (first.model.get_weights()[-1] - load_bert("small-bert").words)[words]
    sizes = np.column_stack([np.linalg.norm(moved, axis=1), np.sort(abs(moved))[:, 3::31]])
    return {
        "always the commonest site": np.bincount(owners).max() / len(owners),
        "from the movement's size": guessed(sizes, owners, reviews),
        "from its direction too": guessed(np.column_stack([sizes, moved]), owners, reviews),
        "task accuracy": run(seed, parts, training=training).rounds[-1].accuracy,
    }


def peer(seed: int, given: Namespace) -> Measures:
    """Six equal sites: the site guessed from which of four rounds' gradients have the word."""
    parts, seen, original = sites(seed, given, (150,) * 6), [], RoundParticipants.mean_gradient
    words, owners, reviews = own_words(parts[:-1])
    shape = load_bert("small-bert").words.shape

    def watched(participants: RoundParticipants, members: Array) -> Array | None:
        gradient = original(participants, members)
        seen.append(np.linalg.norm(gradient[-np.prod(shape) :].reshape(shape)[words], axis=1))
        return gradient

    with patch.object(RoundParticipants, "mean_gradient", watched):
        run(seed, parts, contribution={"scores": ["peer"]})
    halves, sizes = owners % 2, np.transpose(seen)
    best = sum(np.bincount(owners[halves == half]).max() for half in (0, 1)) / len(owners)
    return {
        "its half": guessed(sizes, halves, reviews),
        "always the half's commonest site": best,
        "its site": guessed(sizes, owners, reviews),
    }


CASES = {"even": partial(mean, "even"), "plain": partial(mean, "plain"), "peer": peer}

if __name__ == "__main__":
    main(__doc__, CASES, seeds=5)
