"""Whether these very rows were trained on.

A row with a word whose embedding never moved was not, and that needs no proxies. The other rows are
"possible". An origin is a member if it has more of those than unused rows would, which takes
unused rows to compare with.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import betabinom, binom, mannwhitneyu

from fedinspect.arrays import Array
from fedinspect.config import AuditConfig
from fedinspect.data.audit_tables import AuditTables
from fedinspect.data.table import Table
from fedinspect.inspection.membership.truth import measured
from fedinspect.inspection.membership.verdicts import called_members, counted
from fedinspect.inspection.target import Target
from fedinspect.inspection.unmoved_words import Words, find_words, surely_read
from fedinspect.results.inspection import Collection, Membership, Origin
from fedinspect.results.record import Estimate

# An origin with rows that were surely not trained on is called a member at this part of the rate.
_IN_PART = 0.02
_AS_RARE_AS_PROXIES = 0.5
_MOST = 0.9
_PLAINLY = 0.001
# However rare that is among the proxies, so that one row alone never accuses.
_LEAST_CHANCE = 0.15
_RARITY_BINS = 8
_WORDS_SHOWN = 5
_FEWEST_CLEARED = 0.01
# So many of the words that many origins share are unmoved only if the vendor rewrote its texts.
_SHARED_BY, _FEWEST_SHARED, _MOST_SHARED_UNMOVED = 0.2, 10, 0.3


@dataclass(frozen=True)
class _Null:
    """How often an unused row is possible: a beta distribution's mean, and its precisions."""

    chance: float
    rows: float
    """How many independent rows it is known from."""
    between: float
    """The precision of one origin's chance around it."""

    @classmethod
    def of(cls, possible: Array, sizes: Array) -> _Null:
        chance, total, count = (possible.sum() + 0.5) / (sizes.sum() + 1), sizes.sum(), len(sizes)
        correlation = 0.0
        if 1 < count < total:  # by the analysis of variance
            squares = ((possible - chance * sizes) ** 2 / sizes).sum() / (chance * (1 - chance))
            typical = (total - (sizes**2).sum() / total) / (count - 1)
            correlation = float(np.clip((squares / (count - 1) - 1) / (typical - 1), 0, 0.9))
        rows = total / (1 + correlation * (total / count - 1))
        return cls(max(chance, _LEAST_CHANCE), rows + 1, 1 / max(correlation, 1e-9) - 1)

    def p_values(self, possible: Array, sizes: Array, origins: Array) -> Array:
        cases, each = np.unique([possible, sizes, origins], axis=1, return_inverse=True)
        possible, sizes, origins = cases  # SciPy sums each tail term by term
        precision = 1 / (1 / self.rows + 1 / (self.between * origins))
        shape = self.chance * precision, (1 - self.chance) * precision
        # By symmetry, which SciPy sums without cancellation.
        return np.minimum(betabinom.cdf(sizes - possible, sizes, *shape[::-1]), 1)[each.ravel()]


@dataclass(frozen=True)
class _Evidence:
    """Arrays are by origin, with a last entry for the whole collection."""

    rows: Array
    possible: Array
    as_if_unused: Array
    """Whether unused rows might well have left so many possible."""
    p_values: Array
    unlike: Array
    false_rates: Array
    """The chance that it would be accused if it were unused."""


def inspect_exact(
    target: Target, tables: AuditTables, config: AuditConfig
) -> tuple[Membership, list[Origin], Collection]:
    asked, proxy = tables.candidates, tables.proxy
    texts = [*np.asarray(asked.texts), *(np.asarray(proxy.texts) if proxy else ())]
    words, (codes, names) = find_words(texts, target), pd.factorize(asked.origins)
    groups, unseen = _groups(codes), words.has @ words.unmoved
    found = _weigh(words, groups, proxy, config.rate)
    blind = _why_blind(target, words, groups)
    verdicts = np.where(bool(blind), "undecided", _verdicts(found, config))
    cleared = (found.rows - found.possible) * (not blind)
    scores = (found.possible / found.rows)[:-1]
    shown = (groups @ words.has[: len(asked)]).multiply(words.unmoved).tocsr()
    shown.eliminate_zeros()
    truth = None if tables.truth is None else np.isin(names, np.asarray(tables.truth.origins))
    origins = [
        Origin(
            origin=name,
            score=scores[at],
            p_value=found.p_values[at],
            verdict=verdicts[at],
            rows=found.rows[at],
            rows_used=found.rows[at],
            rows_cleared=cleared[at],
            unlike=found.unlike[at],
            tokens=_listed(words, shown, at) if config.show_tokens and not blind else None,
            member=None if truth is None else truth[at],
        )
        for at, name in enumerate(names)
    ]
    cautions = [*target.model.notes]
    if not blind and np.mean(unseen > 0) < _FEWEST_CLEARED and (proxy or not unseen.any()):
        cautions.append(
            "The model has seen nearly every word of these rows"
            + (" and of the unused ones, so this test can tell little." if proxy else ".")
        )
    chance = 1 - np.prod(1 - found.false_rates[:-1])
    chance = min(chance, config.rate) if config.false_discoveries else chance
    membership = Membership(
        rate=config.rate,
        false_discoveries=config.false_discoveries,
        blind=blind,
        cautions=cautions,
        counts=counted(verdicts[:-1]),
        share=Estimate(value=None),
        calibration_origins=len(set(np.asarray(proxy.origins))) if proxy else 0,
        any_false_accusation=chance if proxy and not blind else None,
        **({} if truth is None else measured(truth, verdicts[:-1] == "member", scores, {}, {})),
    )
    collection = Collection(
        verdict=verdicts[-1],
        p_value=found.p_values[-1],
        rows=len(asked),
        rows_cleared=cleared[-1],
        proxy_rows=len(proxy) if proxy else 0,
        proxy_rows_cleared=int(np.count_nonzero(unseen[len(asked) :])),
        tokens_read=surely_read(target),
    )
    return membership, origins, collection


def _weigh(words: Words, origins: sparse.csr_array, proxy: Table | None, rate: float) -> _Evidence:
    (count, asked), unseen = origins.shape, words.has @ words.unmoved
    groups, possible = sparse.vstack([origins, np.ones((1, asked))], "csr"), unseen[:asked] == 0
    rows, found = (np.rint(groups @ one).astype(int) for one in (np.ones(asked), possible))
    # Rows that have unmoved words show how often an unused row has none, if counts are geometric.
    own = 1.0 if possible.all() else 1 / unseen[:asked][~possible].mean()
    by_own, nothing = binom.sf(found - 1, rows, own), np.zeros(count + 1)
    expected, usual = _expected(words, groups.multiply(possible).tocsr(), asked)
    # Possible rows that should have had many unmoved words speak for a part that was trained on.
    telling = expected > math.log(1 / (_IN_PART * rate))
    if proxy is None:
        unused = by_own > np.where(telling, 2 * rate, _IN_PART * rate)
        return _Evidence(rows, found, unused, nothing + 1, nothing > 0, nothing)
    known, sources = _groups(pd.factorize(proxy.origins)[0]), np.r_[np.ones(count), count]
    null = _Null.of(known @ (unseen[asked:] == 0), known.sum(axis=1))
    counts = [one[one > 0] for one in np.split(unseen, [asked])]
    if _are_fewer(*counts):  # the candidates are nearer to the training set than the proxies are
        null = replace(null, chance=max(null.chance, min(own, 0.99)))
    ordinary, least = (null.p_values(one, rows, sources) for one in (found, rows))
    p = np.where(found == rows, ordinary, np.minimum(np.maximum(ordinary, by_own) / _IN_PART, 1))
    needed = _AS_RARE_AS_PROXIES * usual * found
    needed = np.where(found == rows, np.minimum(needed, math.log(1 / rate)), needed)
    unlike = (expected < needed) & (p <= rate)
    p[unlike] = 1
    if count > 1:  # by its rows together, its most suspect origin, or how many are suspect
        bags = 1 + null.rows / np.median(rows[:-1])
        calm = np.count_nonzero(p[:-1] > rate)
        many = betabinom.cdf(calm, count, (1 - rate) * bags, rate * bags)
        p[-1] = min(1, 3 * min(p[-1], count * p[:-1].min(), many))
    false_rates = np.minimum(least + _IN_PART * rate, rate) * (least <= rate)
    unused = ordinary > np.where(telling, 2 * rate, _IN_PART * rate)
    return _Evidence(rows, found, unused, p, unlike, false_rates)


def _are_fewer(ours: Array, theirs: Array) -> bool:
    if not (len(ours) and len(theirs)):
        return False
    return bool(mannwhitneyu(ours, theirs, alternative="less").pvalue < _PLAINLY)


def _verdicts(found: _Evidence, config: AuditConfig) -> Array:
    rate, p = config.rate, found.p_values
    called = np.r_[called_members(p[:-1], rate, config.false_discoveries), p[-1] <= rate]
    cleared = (found.possible < found.rows) & found.as_if_unused
    if len(p) > 2:
        # Without proxies nobody is called, so most origins must have been cleared.
        compared = found.false_rates.any()
        cleared[-1] &= called[:-1].mean() <= rate if compared else cleared[:-1].mean() > _MOST
    return np.select([called, cleared], ["member", "non-member"], "undecided")


def _groups(codes: Array) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))


def _expected(words: Words, groups: sparse.csr_array, asked: int) -> tuple[Array, float]:
    """The unmoved words that each group would have if it were unused, and that a proxy row has.

    Rows of plain words are possible whether or not they were trained on, and so show nothing.
    """
    bins = np.ceil(_RARITY_BINS * words.rarity / words.rarity.max(initial=1)).astype(int)
    known = words.has[asked:] if words.has.shape[0] > asked else words.has
    times = known.sum(axis=0)
    chances = (np.bincount(bins, times * words.unmoved) / (np.bincount(bins, times) + 1))[bins]
    return (groups @ words.has[:asked]).sign() @ chances, times @ chances / known.shape[0]


def _why_blind(target: Target, words: Words, origins: sparse.csr_array) -> list[str]:
    if target.why_blind:
        return [target.why_blind]
    if not target.drift.is_sharp:
        return [
            "Noise, rounding or a very large training set leave no clear gap between the words "
            "that moved and those that didn't, so no row can be ruled out."
        ]
    holders = (origins @ words.has[: origins.shape[1]]).sign().sum(axis=0)
    shared = (holders >= max(_SHARED_BY * origins.shape[0], _FEWEST_SHARED)) & (words.rarity > 0)
    others = words.has[origins.shape[1] :].sum(axis=0) > 0
    shared &= others | ~others.any()
    if shared.sum() >= _FEWEST_SHARED and words.unmoved[shared].mean() > _MOST_SHARED_UNMOVED:
        return [
            "The model has never seen many of the words that these origins share. Either it saw no "
            "text of their kind, or its texts were rewritten first, by stemming for example."
        ]
    return []


def _listed(words: Words, by_origin: sparse.csr_array, at: int) -> str:
    own = by_origin.indices[by_origin.indptr[at] : by_origin.indptr[at + 1]]
    return " ".join(word[:40] for word in words.spelled[np.sort(own)[:_WORDS_SHOWN]])
