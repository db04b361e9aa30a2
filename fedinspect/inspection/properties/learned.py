"""The vendor's own labels, as the sensitive words' embeddings show them.

Training pushes a word towards the labels of the rows that have it. The proxies say how far each
word should have been pushed, and the sensitive words' excess is compared with that of other groups
of related words of like frequency.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from fedinspect.arrays import Array
from fedinspect.data.table import Table
from fedinspect.inspection.case import Case
from fedinspect.inspection.corpus import Corpus
from fedinspect.inspection.properties.bootstrap import FALSE_FINDINGS
from fedinspect.results.inspection import Learned

_FEWEST_ROWS, _FEWEST_TOKENS = 8, 200
_MOST_WORDS, _TELLS_ATTRIBUTE = 20, 4.0
_GROUPS, _LIKE_FREQUENCY = 600, 0.5
_LEARNED_LABELS = 0.15
# Tuned on ordinary IMDb vendors, whose z reached 3.2: an attribute's words share more rows than
# other related words do.
_HEAVY_TAILS = 1.6


def learned(
    case: Case, table: Table, positive: Array, sensitive: Array, words: Sequence[str] | None
) -> Learned:
    """From some of the proxies' rows. Without `words`, those that go with `sensitive` are taken."""
    if why := case.audited.why_blind:
        return Learned(unknown_because=why)
    drift, tokenizer = case.audited.drift, case.model.tokenizer
    has = Corpus(np.asarray(table.texts), positive, positive, tokenizer, case.max_tokens).has_early
    tokens = np.flatnonzero((has.sum(axis=0) >= _FEWEST_ROWS) & drift.touched)
    has = has[:, tokens]
    if words is None:
        leaning = _association(has, sensitive)
        own = np.argsort(-leaning)[: min(_MOST_WORDS, np.sum(leaning > _TELLS_ATTRIBUTE))]
    else:
        forms = [gap + one for word in words for gap in ("", " ") for one in (word, word.title())]
        found = tokenizer.tokenize(forms, 2)
        own = np.flatnonzero(np.isin(tokens, found.ids[found.starts[found.lengths == 1]]))
    if len(tokens) < _FEWEST_TOKENS or not len(own) or not 0 < positive.mean() < 1:
        return Learned(unknown_because="The proxies have too few words that mark the attribute.")
    rows = np.log(has.sum(axis=0))
    first = pd.factorize(table.origins, sort=True)[0] % 2 == 0
    halves = [_association(has[half], positive[half]) for half in (first, ~first)]
    excess, agreement = _excess(drift.change[tokens], halves, rows)
    if agreement < _LEARNED_LABELS:
        return Learned(unknown_because="The embeddings don't follow the proxies' labels.")
    weights = np.exp(rows[own] / 2)
    others = excess[_like_groups(case.base.words[tokens], rows, own)] @ weights
    z = float((excess[own] @ weights - others.mean()) / others.std())
    beyond = abs(z) > -_HEAVY_TAILS * ndtri(FALSE_FINDINGS / 2)
    return Learned(
        finding=("lower" if z < 0 else "higher") if beyond else "ordinary",
        z=z,
        words=[tokenizer.token(token).lstrip("\u0120\u2581") for token in tokens[own]],
    )


def _association(has: sparse.csr_array, marked: Array) -> Array:
    """By token, in standard deviations."""
    return (marked - marked.mean()) @ has / np.sqrt(has.sum(axis=0) * marked.var() + 1e-9)


def _excess(change: Array, halves: list[Array], rows: Array) -> tuple[Array, float]:
    """Each token's push beyond what its association explains, and how well the two agree."""
    association = np.mean(halves, axis=0)
    units = change / np.linalg.norm(change, axis=1, keepdims=True)
    # One step of power iteration settles the direction on the drift's main axis.
    pushes = change @ (units.T @ (units @ (units.T @ association)))
    powers = np.vander(rows - rows.mean(), 3)
    pushes /= np.exp(powers @ np.linalg.lstsq(powers, np.log(np.abs(pushes) + 1e-30))[0])
    one, other = (np.hstack([powers, powers * half[:, None]]) for half in halves)
    # Each half is the other's instrument, since a plain fit on noisy associations is too flat.
    slopes = np.linalg.lstsq(one.T @ other + other.T @ one, (one + other).T @ pushes)[0]
    excess = pushes - (one + other) / 2 @ slopes
    return excess, float(np.corrcoef(pushes, association)[0, 1])


def _like_groups(embeddings: Array, rows: Array, own: Array) -> Array:
    """By (group, place): for each of `own`, the nearest word of its frequency to a random one."""
    units = embeddings - embeddings.mean(axis=0)
    units /= np.linalg.norm(units, axis=1, keepdims=True) + 1e-20
    others = np.setdiff1d(np.arange(len(rows)), own)
    anchors = others[np.argsort(np.abs(rows[others] - rows[own].max()))[:_GROUPS]]
    nearness = units[anchors] @ units.T
    nearness[:, own] = -np.inf
    groups = np.zeros((len(anchors), len(own)), int)
    for place in np.argsort(-rows[own]):
        beyond = np.maximum(np.abs(rows - rows[own[place]]) - _LIKE_FREQUENCY, 0)
        groups[:, place] = np.argmax(nearness - 10 * beyond, axis=1)
        nearness[np.arange(len(anchors)), groups[:, place]] = -np.inf
    return groups
