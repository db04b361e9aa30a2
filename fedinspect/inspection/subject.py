"""A model under examination: the target, or a shadow whose training is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.inspection.corpus import Bags, Corpus
from fedinspect.inspection.usage import Usage, estimate_usage
from fedinspect.inspection.word_drift import WordDrift, measure_drift
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.workers import Pool


class Subject:
    """Its word table's drift and, if it is a BERT that is to be run, its outputs."""

    def __init__(
        self,
        model: Bert | None,
        drift: Callable[[], WordDrift],
        corpus: Corpus,
        pool: Pool,
        trained_on: Array | None = None,
    ) -> None:
        self._model, self._drift, self.corpus, self._pool = model, drift, corpus, pool
        self.trained_on = np.empty(0, int) if trained_on is None else trained_on
        """The corpus's rows that it was trained on. The target was trained on none of them."""
        self.others: list[Subject] = []
        """The shadows other than itself."""

    @classmethod
    def of(
        cls, model: Bert, base: Bert, corpus: Corpus, pool: Pool, trained_on: Array | None = None
    ) -> Subject:
        return cls(model, lambda: measure_drift(model, base), corpus, pool, trained_on)

    @property
    def model(self) -> Bert:
        if self._model is None:
            raise InputError(
                "Some evidence asks for the model's outputs, and only a BERT classifier with "
                "labelled tables can be run."
            )
        return self._model

    @cached_property
    def drift(self) -> WordDrift:
        return self._drift()

    @cached_property
    def usage(self) -> Usage:
        return estimate_usage(self.drift, self.corpus, self.unseen)

    @cached_property
    def unseen(self) -> Array:
        """The corpus's rows that it was not trained on."""
        return np.setdiff1d(np.arange(len(self.corpus)), self.trained_on)

    @cached_property
    def background(self) -> tuple[sparse.csc_array, sparse.csc_array]:
        """By (origin, token): its unseen rows that have the token anywhere, and early."""
        corpus, rows = self.corpus, self.unseen
        entries = np.ones(len(rows), np.float32), (corpus.origins[rows], rows)
        by_origin = sparse.csr_array(entries, (corpus.origins.max() + 1, len(corpus)))
        return (by_origin @ corpus.has).tocsc(), (by_origin @ corpus.has_early).tocsc()

    def pooled(self, rows: Array) -> Array:
        """The classifier's input for rows of the corpus. Each row is computed once."""
        return self._outputs.pooled(rows)

    def logits(self, rows: Array) -> Array:
        arrays = self.model.arrays
        return self.pooled(rows) @ arrays["classifier.kernel"] + arrays["classifier.bias"]

    def hidden_states(self, rows: Array) -> Array:
        """Every layer's output by (row, layer, token, unit)."""
        return self._outputs.hidden_states(rows)

    @cached_property
    def _outputs(self) -> Any:
        model = self.model
        from fedinspect.inspection.outputs import Outputs

        return Outputs(model, self.corpus.rows.x, self._pool)


@dataclass(frozen=True)
class Shadow:
    """A shadow with bags whose membership is known: what evidence learns from."""

    subject: Subject
    bags: Bags
    members: Array

    def __getitem__(self, index: Array) -> Shadow:
        return Shadow(self.subject, self.bags[index], self.members[index])
