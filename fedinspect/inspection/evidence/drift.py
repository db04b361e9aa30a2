"""Embedding drift: fine-tuning moves only the embeddings of the tokens that it has seen.

An origin's own tokens (names, places) recur across its rows, so training on it leaves three marks:
they were seen more often than usual (count), they were pushed towards the origin's labels (sign),
and they moved alike, having shared rows (coherence).

The count's likelihood ratio is learned on the target itself. Proxy origins are its non-members as
they are, and become its members when their other rows are added to the counts.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fedinspect.arrays import Array
from fedinspect.inspection.case import Case
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.evidence.mentions import Mentions, find_mentions, pick
from fedinspect.inspection.subject import Subject
from fedinspect.inspection.usage import Usage
from fedinspect.seeds import generator

_PRACTICE_BAGS = 600
_MOST_REPEATS = 4
_COUNT_NOISE = 0.3
_TOKENS_SHOWN = 5
_FEWEST_RECURRING = 20
# Of a token's usual count, the share that is left unexplained once rival origins are allowed for.
_UNEXPLAINED = 0.7


class Drift:
    def prepare(self, case: Case) -> None:
        self._ratios: list[Any] = []
        self._blind: str | None = None
        usage, random = case.target.usage, generator(case.seed, "drift")
        if not usage.rows:
            self._blind = (
                "The word embeddings have not moved from the base model's by more than noise: "
                "they were frozen, or noise drowns them."
            )
            return
        shown, hidden = _practice(case, random)
        practice = find_mentions(case.target, shown)
        own = practice.of(hidden.matrix @ shown.corpus.has_early)
        if np.count_nonzero(own) < _FEWEST_RECURRING:
            self._blind = "The origins have too few words of their own."
            return
        # A member is taken to have given at least as many rows as its bag shows.
        own = own * max(1, case.plan.sizes.mean() / hidden.sizes.mean())
        noisy = np.maximum(
            own > 0, np.round(own * np.exp(random.normal(0, _COUNT_NOISE, len(own))))
        )
        self._own = _booster(HistGradientBoostingRegressor, len(own)).fit(practice.description, own)

        suspects = find_mentions(case.target, case.candidates + case.calibration)
        expected, counts = self._own.predict(practice.description), usage.counts[practice.token]
        rivals = None
        for _ in range(2):  # first each origin alone, then beside those that look like members
            states = [
                _features(practice, usage, expected, c, rivals) for c in (counts, counts + noisy)
            ]
            ratio = _booster(HistGradientBoostingClassifier, 2 * len(own))
            self._ratios.append(ratio.fit(np.vstack(states), np.repeat([0, 1], len(own))))
            if rivals is None:
                null = practice.total(ratio.decision_function(states[0]))
                self._null = np.median(null), null.std() or 1.0
                rivals = self._claims(suspects, usage, self._expected(suspects)).sum(axis=0)[
                    practice.token
                ]
        self._own_given_count = _booster(HistGradientBoostingRegressor, len(own)).fit(
            states[1], own
        )

    def blind(self, subject: Subject) -> str | None:
        return self._blind

    def score(self, subject: Subject, bags: Bags) -> dict[str, Array]:
        usage, mentions = subject.usage, find_mentions(subject, bags)
        if self._blind or not usage.rows or not len(mentions.token):
            return dict.fromkeys(("count", "sign", "coherence"), np.zeros(len(bags)))
        features, counts = self._beside_rivals(mentions, usage), usage.counts[mentions.token]
        ratios = self._ratios[1].decision_function(features)
        # A drift is a random walk, so an origin's part of it is its rows over the root of all.
        weights = (
            self._own_given_count.predict(features) * (counts > 0) / np.sqrt(np.maximum(counts, 1))
        )
        squares = mentions.total(weights**2)
        weighted = sparse.csr_array(
            (weights, (mentions.bag, mentions.token)), (len(bags), len(usage.counts))
        )
        labels = np.eye(subject.corpus.rows.y.max() + 1)[subject.corpus.rows.y]
        tilt = (bags.matrix @ labels / bags.sizes[:, None] - labels.mean(axis=0))[
            :, : usage.leanings.shape[1]
        ]
        return {
            "count": mentions.total(ratios),
            "sign": (weighted @ usage.leanings * tilt).sum(axis=1) / np.sqrt(squares + 1),
            "coherence": (((weighted @ usage.directions) ** 2).sum(axis=1) - squares)
            / (squares + 1),
        }

    def explain(self, subject: Subject, bags: Bags) -> list[str]:
        """The tokens that speak most for membership."""
        mentions = find_mentions(subject, bags)
        best: list[list[int]] = [[] for _ in range(len(bags))]
        if not self._blind and len(mentions.token):
            ratios = self._ratios[1].decision_function(self._beside_rivals(mentions, subject.usage))
            strong = np.flatnonzero(ratios > np.log(2))
            for at in strong[np.argsort(-ratios[strong], kind="stable")]:
                best[mentions.bag[at]].append(int(mentions.token[at]))
        return [
            " ".join(map(subject.model.tokenizer.token, tokens[:_TOKENS_SHOWN])) for tokens in best
        ]

    def _expected(self, mentions: Mentions) -> Array:
        """How many training rows with each token the bag's origin would give, were it a member."""
        return self._own.predict(mentions.description) if len(mentions.token) else np.zeros(0)

    def _claims(self, mentions: Mentions, usage: Usage, expected: Array) -> sparse.csr_array:
        """By (origin, token): the counts that it would explain, times how likely a member it is."""
        bags, shape = mentions.bags, (mentions.bags.corpus.origins.max() + 1, len(usage.counts))
        if not len(expected):
            return sparse.csr_array(shape)
        features = _features(mentions, usage, expected, usage.counts[mentions.token], None)
        standard = (
            mentions.total(self._ratios[0].decision_function(features)) - self._null[0]
        ) / self._null[1]
        belief = expit(2 * (standard - 1)) / np.bincount(bags.origins)[bags.origins]
        excess = np.maximum(expected - 5 * mentions.usual_rate, 0) * belief[mentions.bag]
        return sparse.csr_array((excess, (bags.origins[mentions.bag], mentions.token)), shape)

    def _beside_rivals(self, mentions: Mentions, usage: Usage) -> Array:
        """All bags are treated alike, so a non-member stays exchangeable with a calibration bag."""
        expected = self._expected(mentions)
        claims = self._claims(mentions, usage, expected)
        own = pick(claims, mentions.bags.origins[mentions.bag], mentions.token)
        rivals = np.maximum(claims.sum(axis=0)[mentions.token] - own, 0)
        return _features(mentions, usage, expected, usage.counts[mentions.token], rivals)


def _practice(case: Case, random: np.random.Generator) -> tuple[Bags, Bags]:
    """Proxy origins, each cut at random into a bag of a candidate's size and its other rows."""
    origins = case.shadow_origins
    repeats = min(_MOST_REPEATS, max(1, round(_PRACTICE_BAGS / len(origins))))
    shuffled = [random.permutation(rows) for rows in list(origins.rows) * repeats]
    sizes = np.minimum(random.choice(case.plan.sizes, len(shuffled)), case.plan.shown)
    hidden = [rows[case.plan.shown :] for rows in shuffled]
    return Bags(origins.corpus, shuffled).cut(sizes), Bags(origins.corpus, hidden)


def _features(
    mentions: Mentions, usage: Usage, expected: Array, counts: Array, rivals: Array | None
) -> Array:
    usual = usage.rows * mentions.usual_rate
    explained = usual if rivals is None else _UNEXPLAINED * usual + rivals
    excess = counts - explained
    known = [expected, mentions.rows_with, usual, mentions.burstiness, explained - usual]
    return np.column_stack([*known, counts, excess / np.sqrt(explained + 0.5), excess / expected])


def _booster(kind: Any, examples: int) -> Any:
    size: dict[str, Any] = {"max_iter": 60, "max_leaf_nodes": 31}
    if kind is HistGradientBoostingRegressor:
        size = {"loss": "poisson", "max_iter": 40, "max_leaf_nodes": 15}
    return kind(
        **size,
        learning_rate=0.15,
        min_samples_leaf=int(np.clip(examples // 100, 5, 200)),
        l2_regularization=10,
        early_stopping=False,
        random_state=0,
    )
