"""The models of coalitions, and their values on the validation rows."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message, RecordDict

from fedinspect.arrays import Array
from fedinspect.contribution.metrics import Metric
from fedinspect.errors import InputError
from fedinspect.federation.protocol import ARRAYS, SECURE
from fedinspect.federation.records import QuickArray, to_flat, to_record
from fedinspect.federation.rounds import aggregate
from fedinspect.models.evaluation import Evaluator
from fedinspect.workers import Pool

_GRADIENT_PIECES = 4
_VALUES_IN_BATCH = 2_000_000
_MULTIPLICATIONS_IN_BATCH = 5e9


@dataclass(frozen=True)
class Judge:
    """`eval`, for weights as `evaluator.part` takes them. It travels to each worker once."""

    evaluator: Evaluator
    metric: Metric

    def values(self, stack: Array) -> Array:
        return self.metric(self.evaluator.labels, self.evaluator.log_probabilities(stack))

    def values_of_sums(self, basis: tuple[Array, Array], coefficients: Array) -> Array:
        start, changes = basis
        # NumPy's own loop: BLAS would round differently with another number of threads.
        return self.values(start + np.einsum("cn,np->cp", coefficients.astype(np.float32), changes))

    def gradient(self, task: tuple[Array, slice]) -> Array:
        return self.evaluator.gradient(task[0], passes=task[1])


class Bench:
    """Spreads a judge's work over a pool."""

    def __init__(self, judge: Judge, pool: Pool) -> None:
        self.judge, self.part = judge, judge.evaluator.part
        self._pool, self._shared = pool, pool.share(judge)

    def values_of_sums(self, start: Array, changes: Array) -> Callable[[Array], Array]:
        """A function from rows of coefficients to values of `start + coefficients @ changes`."""
        basis = self._pool.share((start, changes))

        def values(coefficients: Array) -> Array:
            batches = self._batches(coefficients, len(start))
            return np.concatenate(
                list(self._pool.map(Judge.values_of_sums, batches, self._shared, basis))
            )

        return values

    def values(self, coalitions: Array, model_of: Callable[[Array], Array], size: int) -> Array:
        stacks = (np.stack(list(map(model_of, batch))) for batch in self._batches(coalitions, size))
        return np.concatenate(list(self._pool.map(Judge.values, stacks, self._shared)))

    def gradients(self, points: list[Array]) -> Iterable[Array]:
        # A few large gradients would leave workers idle, so each is computed in pieces.
        pieces = _GRADIENT_PIECES if self.judge.evaluator.cost > _MULTIPLICATIONS_IN_BATCH else 1
        tasks = [(point, slice(at, None, pieces)) for point in points for at in range(pieces)]
        found = self._pool.map(Judge.gradient, tasks, self._shared)
        return [np.sum(list(islice(found, pieces)), axis=0) for _ in points]

    def _batches(self, rows: Array, size: int) -> list[Array]:
        evaluator = self.judge.evaluator
        per_model = size + 32 * len(evaluator.labels)
        step = max(
            1, int(min(_VALUES_IN_BATCH / per_model, _MULTIPLICATIONS_IN_BATCH / evaluator.cost))
        )
        return [rows[at : at + step] for at in range(0, len(rows), step)]


class Rehearsal:
    """A copy of the strategy from just before it aggregated, to try with other replies."""

    def __init__(self, strategy: Any, replies: list[Message], number: int, seed: int) -> None:
        self._strategy, self._number, self._seed = _copied(strategy), number, seed
        self._replies = {
            reply.metadata.src_node_id: (
                reply.metadata,
                {
                    k: r.copy()
                    for k, r in reply.content.items()
                    if k != SECURE and not isinstance(r, ArrayRecord)
                },
            )
            for reply in replies
            if reply.has_content()
        }

    def model(self, sent: dict[int, list[Array]]) -> Array | None:
        """What the strategy would have made, had the nodes sent these arrays."""
        replies = []
        for node, arrays in sent.items():
            metadata, records = self._replies[node]
            content = RecordDict({key: record.copy() for key, record in records.items()})
            content[ARRAYS] = to_record(arrays, QuickArray)
            replies.append(Message(metadata=metadata, content=content))  # type: ignore[call-overload]
        made, _ = aggregate(_copied(self._strategy), self._number, replies, self._seed)
        return None if made is None else to_flat(made)


def _copied(strategy: Any) -> Any:
    try:
        return copy.deepcopy(strategy)
    except (TypeError, copy.Error) as error:
        raise InputError(
            f"Shapley values need a copy of the strategy, which can't be copied ({error}). "
            "Leave shapley out of contribution.scores."
        ) from error
