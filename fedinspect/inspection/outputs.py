"""A BERT's outputs for some rows."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from fedinspect.arrays import Array
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.network import BertNetwork
from fedinspect.models.keras import runtime
from fedinspect.models.keras.evaluation import passes
from fedinspect.workers import Pool

_ROWS_PER_TASK = 128


class Outputs:
    """For the rows of `ids`. Each row's input to the classifier is computed once."""

    def __init__(self, model: Bert, ids: Array, pool: Pool) -> None:
        self._network, self._ids, self._pool = BertNetwork(model), ids, pool
        self._shared = pool.share(self._network)
        self._pooled = np.empty((len(ids), model.config.hidden_size), np.float32)
        self._done = np.zeros(len(ids), bool)

    def pooled(self, rows: Array) -> Array:
        new = np.unique(rows[~self._done[rows]])
        new = new[np.argsort(-BertNetwork.lengths(self._ids[new]), kind="stable")]
        tasks = [new[at : at + _ROWS_PER_TASK] for at in range(0, len(new), _ROWS_PER_TASK)]
        if tasks:
            found = self._pool.map(pooled_outputs, (self._ids[t] for t in tasks), self._shared)
            for task, pooled in zip(tasks, found, strict=True):
                self._pooled[task], self._done[task] = pooled, True
        return self._pooled[rows]

    def hidden_states(self, rows: Array) -> Array:
        part, run = (
            self._network.reach(self._ids[rows]),
            _compiled(self._network, "encoder_outputs"),
        )
        return np.asarray(run(part.take(self._network.bert.weights), part.x))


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
