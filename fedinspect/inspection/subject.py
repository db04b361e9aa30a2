"""A model under examination: the target, or a shadow whose training is known."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy import sparse

from fedinspect.arrays import Array
from fedinspect.inspection.corpus import Bags, Corpus
from fedinspect.inspection.word_drift import Usage, WordDrift, estimate_usage, measure_drift
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.network import BertNetwork
from fedinspect.models.keras import runtime
from fedinspect.models.keras.evaluation import passes
from fedinspect.workers import Pool

_ROWS_PER_TASK = 128


class Subject:
    def __init__(
        self, model: Bert, base: Bert, corpus: Corpus, pool: Pool, trained_on: Array | None = None
    ) -> None:
        self.model, self.base, self.corpus = model, base, corpus
        self.trained_on = np.empty(0, int) if trained_on is None else trained_on
        """The corpus's rows that it was trained on. The target was trained on none of them."""
        self.others: list[Subject] = []
        """The shadows other than itself."""
        self._pool = pool
        self._pooled = np.empty((len(corpus), model.config.hidden_size), np.float32)
        self._done = np.zeros(len(corpus), bool)

    @cached_property
    def drift(self) -> WordDrift:
        return measure_drift(self.model, self.base)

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
        new = np.unique(rows[~self._done[rows]])
        new = new[np.argsort(-BertNetwork.lengths(self.corpus.rows.x[new]), kind="stable")]
        tasks = [new[at : at + _ROWS_PER_TASK] for at in range(0, len(new), _ROWS_PER_TASK)]
        if tasks:
            inputs = (self.corpus.rows.x[task] for task in tasks)
            for task, pooled in zip(
                tasks, self._pool.map(pooled_outputs, inputs, self._network), strict=True
            ):
                self._pooled[task], self._done[task] = pooled, True
        return self._pooled[rows]

    def logits(self, rows: Array) -> Array:
        arrays = self.model.arrays
        return self.pooled(rows) @ arrays["classifier.kernel"] + arrays["classifier.bias"]

    def hidden_states(self, rows: Array) -> Array:
        """Every layer's output by (row, layer, token, unit)."""
        network, ids = BertNetwork(self.model), self.corpus.rows.x[rows]
        part = network.reach(ids)
        run = _compiled(network, "encoder_outputs")
        return np.asarray(run(part.take(self.model.weights), part.x))

    @cached_property
    def _network(self) -> Any:
        return self._pool.share(BertNetwork(self.model))


@dataclass(frozen=True)
class Shadow:
    """A shadow with bags whose membership is known: what evidence learns from."""

    subject: Subject
    bags: Bags
    members: Array

    def __getitem__(self, index: Array) -> "Shadow":
        return Shadow(self.subject, self.bags[index], self.members[index])


def pooled_outputs(network: BertNetwork, ids: Array) -> Array:
    part, run = network.reach(ids), _compiled(network, "pooled")
    weights = runtime.ops.convert_to_tensor(part.take(network.bert.weights))
    pooled = np.empty((len(ids), network.bert.config.hidden_size), np.float32)
    for index, x in passes(network, part.x):
        pooled[index] = np.asarray(run(weights, *x))[: len(index)]
    return pooled


@lru_cache(maxsize=8)
def _compiled(network: BertNetwork, output: str) -> Callable[..., Any]:
    def compute(weights: runtime.Tensor, ids: runtime.Tensor) -> runtime.Tensor:
        started = network.start(weights, ids)
        return started.pooled() if output == "pooled" else started.outputs()[output]

    return runtime.compiled(
        compute, [((None,), "float32"), ((None, None), "int32")], network.static_shapes
    )
