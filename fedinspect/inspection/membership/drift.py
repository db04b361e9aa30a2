"""Embedding drift: fine-tuning moves only the embeddings of the tokens that it has seen.

An origin's own tokens (names, places) recur across its rows, so training on it leaves three marks:
they were seen more often than usual (count), they were pushed towards the origin's labels (sign),
and they moved alike, having shared rows (coherence).

The count's likelihood ratio is learned on the target itself. Proxy origins are its non-members as
they are, and become its members when the rows that they would have given are added to the counts.
"""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from fedinspect.arrays import Array
from fedinspect.inspection.case import Case
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.membership.verdicts import p_values
from fedinspect.inspection.subject import Subject
from fedinspect.inspection.usage import Usage
from fedinspect.seeds import generator

# For each row of ten that has a token, about this share of other origins' rows may have it too.
_UNCOMMON = 0.01
_PRACTICE_BAGS = 600
_MOST_REPEATS = 4
_TOKENS_SHOWN = 5
_FEWEST_RECURRING = 20
# A member is taken to have given twice the rows that its bag shows, give or take this log factor.
_ROWS_GIVEN, _SPREAD = 2, 0.6
# Mentions of less merit add noise and time. Where few have more, the best share of them is kept.
_ENOUGH_MERIT, _KEPT_AT_LEAST = 0.5, 0.3
# Of a token's usual count, the share that is left unexplained once rival origins are allowed for.
_UNEXPLAINED = 0.7
_RIVAL_ROUNDS = 2
_STRONGEST_LOG_RATIO = 8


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

    def __getitem__(self, index: Array) -> Mentions:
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
    holders = np.diff(anywhere.indptr)[token] - 1
    repeating = ((anywhere > 1).sum(axis=0)[token] - (own > 1) + 0.2) / (holders + 1)
    # Some origins repeat themselves more than others. A token's id tells how rare it is at large.
    recurrence = np.bincount(bag, rows_with > 1)[bag] / (np.bincount(bag)[bag] + 1)
    description += [usual_rate, burstiness, holders, repeating, recurrence, token]
    features = np.column_stack(description).astype(np.float32)
    return Mentions(bags, bag, token, rows_with, usual_rate, burstiness, features)


def pick(matrix: sparse.sparray, rows: Array, columns: Array) -> Array:
    """By column, since an uncommon token's is short and needs no sorting."""
    return matrix.tocsc()[rows, columns] if len(rows) else np.zeros(0)


@dataclass(frozen=True)
class _Clues:
    """The mentions that are worth weighing. Arrays are by mention, and count training rows."""

    mentions: Mentions
    expected: Array
    """Those with the token that the bag's origin would give, were it a member."""
    usual: Array
    """Those that origins at large would give."""
    counts: Array
    """Those that the model shows."""

    def explained(self, rivals: Array | None) -> Array:
        return self.usual if rivals is None else _UNEXPLAINED * self.usual + rivals

    def features(self, rivals: Array | None, added: Array | int = 0) -> Array:
        counts, explained = self.counts + added, self.explained(rivals)
        sizes = [self.expected, self.mentions.rows_with, self.usual, self.mentions.burstiness]
        excess = (counts - explained) / np.array([np.sqrt(explained + 0.5), self.expected])
        return np.vstack([np.log([*sizes, explained, counts + 0.3]), np.arcsinh(excess)]).T


class Drift:
    runs_aside = True
    usual_weights = {"count": 0.6, "sign": 0.1, "coherence": 0.3}  # tuned on IMDb federations

    def prepare(self, case: Case) -> None:
        self._blind: str | None = None
        usage, random = case.target.usage, generator(case.seed, "drift")
        if case.audited.why_blind or not usage.rows:
            self._blind = case.audited.why_blind or "The texts have no tokens."
            return
        shown, hidden = _practice(case, random)
        mentions = find_mentions(case.target, shown)
        own = mentions.of(hidden.matrix @ shown.corpus.has_early)
        if np.count_nonzero(own) < _FEWEST_RECURRING:
            self._blind = "The origins have too few words of their own."
            return
        self._rate = _rate_model(len(own)).fit(mentions.description, own / hidden.sizes.mean())
        self._rows_given = _ROWS_GIVEN * case.plan.sizes.mean()
        merits = _merit(mentions, self._rate.predict(mentions.description))
        self._least_merit = min(_ENOUGH_MERIT, np.quantile(merits, 1 - _KEPT_AT_LEAST))

        practice = self._clues(mentions, usage)
        given = random.poisson(
            practice.expected * random.lognormal(0, _SPREAD, len(practice.usual))
        )
        self._alone = _ratio_model(practice, None, given)
        null = practice.mentions.total(_log_ratios(self._alone, practice, None))
        self._null = np.median(null), null.std() or 1.0
        suspects = self._clues(
            find_mentions(case.target, case.candidates + case.calibration), usage
        )
        claims = self._claims(suspects, _log_ratios(self._alone, suspects, None))
        self._beside = _ratio_model(practice, claims.sum(axis=0)[practice.mentions.token], given)

    def members_p(self, case: Case) -> Array:
        """The p-values, by counts alone, of proxies that give the target a bag's worth of rows."""
        if self._blind:
            return np.ones(1)
        shown, hidden = _practice(case, generator(case.seed, "rehearsal"))
        enough = hidden.sizes >= min(case.plan.sizes.mean(), np.quantile(hidden.sizes, 0.75))
        shown, hidden = shown[enough], hidden[enough].cut(round(self._rows_given))
        clues = self._clues(find_mentions(case.target, shown), case.target.usage)
        given = clues.mentions.of(hidden.matrix @ shown.corpus.has_early)
        states = clues, replace(clues, counts=clues.counts + given)
        unused, used = (clues.mentions.total(_log_ratios(self._alone, one, None)) for one in states)
        return p_values(used, unused)

    def blind(self, subject: Subject) -> str | None:
        return self._blind

    def score(self, subject: Subject, bags: Bags) -> dict[str, Array]:
        usage = subject.usage
        if self._blind or not usage.rows:
            return dict.fromkeys(("count", "sign", "coherence"), np.zeros(len(bags)))
        clues, ratios, rivals = self._weighed(subject, bags)
        shares = clues.expected / (clues.expected + clues.explained(rivals))
        labels = np.eye(subject.corpus.rows.y.max() + 1)[subject.corpus.rows.y]
        tilt = bags.matrix @ labels / bags.sizes[:, None] - labels.mean(axis=0)
        # A drift is a random walk, so an origin's part of it is its rows over the root of all.
        pushes, squares = _sums(clues.mentions, shares * np.sqrt(clues.counts), usage.leanings)
        sign = (pushes * tilt[:, : pushes.shape[1]]).sum(axis=1) / np.sqrt(squares + 1)
        moves, squares = _sums(clues.mentions, shares * clues.counts.clip(max=3), usage.directions)
        coherence = ((moves**2).sum(axis=1) - squares) / (squares + 1)
        return {"count": clues.mentions.total(ratios), "sign": sign, "coherence": coherence}

    def explain(self, subject: Subject, bags: Bags) -> list[str]:
        """The tokens that speak most for membership."""
        best: list[list[int]] = [[] for _ in range(len(bags))]
        if not self._blind:
            clues, ratios, _ = self._weighed(subject, bags)
            strong = np.flatnonzero(ratios > np.log(2))
            for at in strong[np.argsort(-ratios[strong], kind="stable")]:
                best[clues.mentions.bag[at]].append(int(clues.mentions.token[at]))
        return [
            " ".join(map(subject.corpus.tokenizer.token, tokens[:_TOKENS_SHOWN])) for tokens in best
        ]

    def _clues(self, mentions: Mentions, usage: Usage) -> _Clues:
        rates = self._rate.predict(mentions.description) if len(mentions.token) else np.zeros(0)
        kept = _merit(mentions, rates) >= self._least_merit
        mentions, expected = mentions[kept], self._rows_given * rates[kept]
        return _Clues(
            mentions, expected, usage.rows * mentions.usual_rate, usage.counts[mentions.token]
        )

    def _weighed(self, subject: Subject, bags: Bags) -> tuple[_Clues, Array, Array]:
        """Clues, their log ratios, and the counts that origins which look like members explain.

        All bags are treated alike, so a non-member stays exchangeable with a calibration bag.
        """
        clues = self._clues(find_mentions(subject, bags), subject.usage)
        origin, token = bags.origins[clues.mentions.bag], clues.mentions.token
        ratios = _log_ratios(self._alone, clues, None)
        for _ in range(_RIVAL_ROUNDS):
            claims = self._claims(clues, ratios)
            rivals = np.maximum(claims.sum(axis=0)[token] - pick(claims, origin, token), 0)
            ratios = _log_ratios(self._beside, clues, rivals)
        return clues, ratios, rivals

    def _claims(self, clues: _Clues, ratios: Array) -> sparse.csr_array:
        """By (origin, token): the counts that it would explain, times how likely a member it is."""
        mentions, bags = clues.mentions, clues.mentions.bags
        standard = (mentions.total(ratios) - self._null[0]) / self._null[1]
        belief = expit(2 * standard - 3) / np.bincount(bags.origins)[bags.origins]
        places = bags.origins[mentions.bag], mentions.token
        shape = bags.corpus.origins.max() + 1, bags.corpus.has.shape[1]
        return sparse.csr_array((clues.expected * belief[mentions.bag], places), shape)


def _practice(case: Case, random: np.random.Generator) -> tuple[Bags, Bags]:
    """Proxy origins, each cut at random into a bag of a candidate's size and its other rows."""
    origins = case.practice_origins
    repeats = min(_MOST_REPEATS, max(1, round(_PRACTICE_BAGS / len(origins))))
    shuffled = [random.permutation(rows) for rows in list(origins.rows) * repeats]
    sizes = np.minimum(random.choice(case.plan.sizes, len(shuffled)), case.plan.practice_shown)
    hidden = [rows[case.plan.practice_shown :] for rows in shuffled]
    return Bags(origins.corpus, shuffled).cut(sizes), Bags(origins.corpus, hidden)


def _merit(mentions: Mentions, rates: Array) -> Array:
    """The origin's own use of a token, squared, over the variance of everyone else's."""
    return rates**2 / mentions.usual_rate


def _rate_model(examples: int) -> HistGradientBoostingRegressor:
    """For the share of an origin's other rows that show a token to the model."""
    return HistGradientBoostingRegressor(
        loss="poisson",
        max_iter=40,
        max_leaf_nodes=15,
        learning_rate=0.15,
        min_samples_leaf=int(np.clip(examples // 100, 5, 200)),
        l2_regularization=10,
        early_stopping=False,
        random_state=0,
    )


def _ratio_model(practice: _Clues, rivals: Array | None, given: Array) -> Any:
    """A smooth model, since a bag's score sums its errors over many tokens."""
    model = make_pipeline(
        StandardScaler(),
        PolynomialFeatures(include_bias=False),
        LogisticRegression(solver="newton-cholesky", tol=1e-3),
    )
    states = np.vstack([practice.features(rivals), practice.features(rivals, given)])
    return model.fit(states, np.repeat([0, 1], len(given)))


def _log_ratios(model: Any, clues: _Clues, rivals: Array | None) -> Array:
    if not len(clues.counts):
        return np.zeros(0)
    ratios: Array = model.decision_function(clues.features(rivals))
    return ratios.clip(-_STRONGEST_LOG_RATIO, _STRONGEST_LOG_RATIO)


def _sums(mentions: Mentions, weights: Array, by_token: Array) -> tuple[Array, Array]:
    """Each bag's weighted sum of its tokens' vectors, and its sum of squared weights."""
    shape = len(mentions.bags), len(by_token)
    weighted = sparse.csr_array((weights, (mentions.bag, mentions.token)), shape)
    return weighted @ by_token, mentions.total(weights**2)
