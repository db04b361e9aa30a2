"""What an inspector is given."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fedinspect.arrays import Array
from fedinspect.config import AuditConfig
from fedinspect.data.audit_tables import AuditTables
from fedinspect.inspection.corpus import Bags, Corpus
from fedinspect.inspection.membership.verdicts import beyond_chance
from fedinspect.inspection.plan import Plan, make_plan, rows_by_origin, sampled
from fedinspect.inspection.properties.bootstrap import Bootstrap, Measure
from fedinspect.inspection.subject import Subject
from fedinspect.inspection.target import Target
from fedinspect.inspection.words import WordVectors
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.progress import Progress
from fedinspect.seeds import generator
from fedinspect.workers import Pool

_REFERENCE_TEXTS = 4000


@dataclass
class Case:
    audited: Target
    berts: tuple[Bert, Bert] | None
    """The model and its base, if they are to be run."""
    tables: AuditTables
    config: AuditConfig
    seed: int
    pool: Pool
    progress: Progress
    findings: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What earlier inspectors found, by their names."""
    columns: dict[str, Array] = field(default_factory=dict)
    """Their values for each candidate, such as "verdict" and "score"."""

    def __post_init__(self) -> None:
        self.model, self.base = self.audited.model, self.audited.base
        self.max_tokens = self.audited.max_tokens
        self.plan: Plan = make_plan(self.tables, self.config, self.seed, self.berts is not None)
        self.names = self.plan.names
        """The candidate origins. Everything by candidate is in this order."""

    @property
    def found(self) -> Array:
        """Which candidates were called members."""
        return self.columns["verdict"] == "member"

    @property
    def has_members(self) -> bool:
        """Whether more were called members than chance would give, so that there is a group."""
        p = np.where(self.found, self.columns["p_value"], 1)
        level = max(self.config.rate, 0.05)
        return beyond_chance(p, len(self.plan.calibration), level)

    def likeliest(self, share: float) -> Array:
        """That share of the candidates, by their scores."""
        places = np.argsort(np.argsort(-self.columns["score"], kind="stable"))
        return places < max(1, share * len(places))

    def draws(self, measure: Measure, random: np.random.Generator) -> Bootstrap:
        """A measure of the members, allowing for false calls and for members that were missed."""
        draws = Bootstrap.of(measure, self.found, self.false_rates, random)
        share = self.findings["membership"]["share"].interval
        if share is None or not self.found.any():
            return draws
        # The members that are missed are the least distinct, so scores can't pick them out.
        possible = (self.columns["verdict"] != "non-member") | self.likeliest(share[1])
        return replace(draws, with_missed=measure(possible[None] * 1.0)[0])

    @cached_property
    def target(self) -> Subject:
        return Subject(
            self.berts and self.berts[0],
            lambda: self.audited.drift,
            self.candidates.corpus,
            self.pool,
        )

    @property
    def candidates(self) -> Bags:
        return self._bags[0]

    @property
    def calibration(self) -> Bags:
        return self._bags[1]

    @property
    def shadow_origins(self) -> Bags:
        return self._bags[2]

    @property
    def practice_origins(self) -> Bags:
        return self._bags[3]

    @property
    def filler(self) -> Array:
        return self._bags[4].all_rows

    @cached_property
    def common_size(self) -> int:
        """The bag size at which origins are compared: one that three candidates in four have."""
        return int(np.quantile(self.plan.sizes, 0.25, method="lower"))

    @cached_property
    def word_vectors(self) -> WordVectors:
        """Weighted by both sides or by neither: an origin's own words would seem common."""
        plan, texts = self.plan, np.asarray(self.tables.proxies.texts)
        if self.berts is None:  # every proxy may be compared
            own = np.asarray(self.tables.candidates.texts)[np.concatenate(plan.candidates)]
            texts = np.concatenate([own, *(texts[rows] for rows in plan.calibration)])
        else:
            origins = pd.Series(self.tables.proxies.origins)
            texts = texts[~origins.isin(origins[[rows[0] for rows in plan.calibration]]).to_numpy()]
        return WordVectors(texts[sampled(texts, _REFERENCE_TEXTS)])

    @cached_property
    def candidate_words(self) -> sparse.csr_array:
        """By row of the candidates' table."""
        return self.word_vectors(np.asarray(self.tables.candidates.texts))

    @cached_property
    def calibration_words(self) -> sparse.csr_array:
        """By the rows that `calibration_bags` numbers."""
        rows = np.concatenate([np.empty(0, int), *self.plan.calibration])
        return self.word_vectors(np.asarray(self.tables.proxies.texts)[rows])

    def calibration_bags(self, size: int) -> list[Array]:
        sizes = np.array([len(rows) for rows in self.plan.calibration], int)
        return [np.arange(start, start + size) for start in np.cumsum(sizes) - sizes]

    @cached_property
    def false_rates(self) -> Array:
        """Draws of the chance that a non-member was called a member, given this calibration."""
        count = len(self.plan.calibration)
        level = self.columns["p_value"][self.found].max(initial=0)
        rank = max(1, round(level * (count + 1)))
        return generator(self.seed, "false rates").beta(rank, max(1, count + 1 - rank), 300)

    @cached_property
    def members(self) -> Array | None:
        """The truth, where it is known. It is for measuring an inspection, never for making one."""
        truth = self.tables.truth
        if truth is None:
            return None
        trained = set(np.asarray(truth.origins))
        return np.array([name in trained for name in self.names])

    @cached_property
    def true_bags(self) -> list[Array]:
        assert self.tables.truth is not None
        return list(rows_by_origin(self.tables.truth, self.seed).values())

    @cached_property
    def _bags(self) -> list[Bags]:
        plan, tables = self.plan, self.tables
        groups = [plan.calibration, plan.shadow, plan.practice, [plan.filler]]
        used = pd.unique(np.concatenate([np.empty(0, int), *(r for g in groups for r in g)]))
        own, known = tables.candidates[np.concatenate(plan.candidates)], tables.proxies[used]
        corpus = Corpus(
            np.concatenate([np.asarray(own.texts), np.asarray(known.texts)]),
            np.concatenate([own.labels, known.labels]) * tables.labelled,
            pd.factorize(np.concatenate([np.asarray(own.origins), np.asarray(known.origins)]))[0],
            self.model.tokenizer,
            self.max_tokens,
        )
        places = np.zeros(len(tables.proxies), int)
        places[used] = len(own) + np.arange(len(used))
        asked = np.split(np.arange(len(own)), np.cumsum(plan.sizes)[:-1])
        return [Bags(corpus, asked), *(Bags(corpus, [places[r] for r in g]) for g in groups)]
