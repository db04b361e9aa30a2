"""The objective of a model on labelled rows, with its work spread over a pool."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from fedinspect.arrays import Array, Layout, Rows
from fedinspect.contribution.objective import Evaluation, Objective, Outcomes, sums
from fedinspect.errors import InputError
from fedinspect.models.metrics import Metric
from fedinspect.models.model import Evaluator
from fedinspect.models.tasks import LOSS
from fedinspect.seeds import generator
from fedinspect.workers.pool import LocalPool, Pool

BOOTSTRAP_DRAWS = 200
_GRADIENT_PIECES = 4
_VALUES_IN_BATCH = 2_000_000
_MULTIPLICATIONS_IN_BATCH = 5e9
_COST_OF_A_PREDICTION = 1_000


@dataclass(frozen=True)
class _Utility:
    """What a worker needs. It travels to each once."""

    evaluator: Evaluator
    metric: Metric

    def values(self, parts: Array) -> Array:
        return self.metric(self.evaluator.labels, self.evaluator.outputs(parts))

    def values_of_sums(self, basis: tuple[Array, Array], coefficients: Array) -> Array:
        return self.values(sums(*basis, coefficients))

    def gradient(self, task: tuple[Array, float, Array, slice]) -> Array:
        return self.evaluator.gradient(*task)


class RowsObjective(Objective):
    """A task's metric on some rows. `evaluator_of` gives the model's evaluator on any rows."""

    def __init__(
        self,
        evaluator_of: Callable[[Rows], Evaluator],
        layout: Layout,
        rows: Rows,
        metric: Any = LOSS,
        headline: str | None = None,
        pool: Pool | None = None,
    ) -> None:
        self._evaluator_of, self.data, self._pool = evaluator_of, rows, pool or LocalPool(1)
        self.evaluator = evaluator = evaluator_of(rows)
        self.task = task = evaluator.task
        if not isinstance(metric, Metric):
            metric = task.metric(metric, rows.y, "contribution.eval")
        self.metric: Metric = metric
        self._headline = task.metric(headline or task.headline, rows.y, "contribution.headline")
        if not self._headline.bounded:
            raise InputError(
                f"contribution.headline must be a bounded metric, such as {task.headline}."
            )
        self.name, self.headline = self.metric.name, self._headline.name
        self.layout, self.rows, self.part = layout, len(rows), evaluator.part
        self.differentiable = self.metric in task.metrics and self.metric.name == LOSS
        self.cost = evaluator.cost + _COST_OF_A_PREDICTION * len(rows) * task.units
        self._utility = _Utility(evaluator, self.metric)

    def on(self, rows: Rows) -> RowsObjective:
        """The same model's loss on other rows."""
        assert self.layout is not None
        return RowsObjective(self._evaluator_of, self.layout, rows, pool=self._pool)

    def values(self, weights: Array) -> Array:
        return self.part_values(np.stack([self.part.take(one) for one in weights]))

    def part_values(self, parts: Array) -> Array:
        return self._utility.values(parts)

    def gradient(self, weights: Array, power: float = 0.0) -> Array:
        return next(iter(self.gradients([weights], power)))

    def gradients(
        self, points: Sequence[Array], power: float = 0.0, unit_weights: Array | None = None
    ) -> Iterable[Array]:
        if unit_weights is None:
            ones = np.ones(self.task.units, np.float32)
            unit_weights = self.task.unit_weights(self.data.y) if power else ones
        # A few large gradients would leave workers idle, so each is computed in pieces.
        pieces = _GRADIENT_PIECES if self.evaluator.cost > _MULTIPLICATIONS_IN_BATCH else 1
        tasks = [
            (part, power, unit_weights, slice(at, None, pieces))
            for part in map(self.part.take, points)
            for at in range(pieces)
        ]
        found = self._pool.map(_Utility.gradient, tasks, self._shared)
        return [self.part.put(np.sum(list(islice(found, pieces)), axis=0), p, 0) for p in points]

    def evaluate(self, weights: Array) -> Evaluation:
        return self._evaluation(self.evaluator.predict(weights))

    def trivial(self) -> Evaluation:
        return self._evaluation(self.task.trivial(self.data.y))

    def outcomes(self, weights: Array | None) -> Outcomes:
        if weights is None:
            return Outcomes(*self._outcomes(self.task.trivial(self.data.y)[None]))
        parts = np.stack([self.part.take(one) for one in weights])
        batches = map(self.evaluator.outputs, self.batches(parts, parts.shape[1]))
        return Outcomes(*map(np.concatenate, zip(*map(self._outcomes, batches), strict=True)))

    def values_of_sums(self, start: Array, changes: Array) -> Callable[[Array], Array]:
        shared = self._shared, self._pool.share((start, changes))

        def values(coefficients: Array) -> Array:
            batches = self.batches(coefficients, len(start))
            return np.concatenate(list(self._pool.map(_Utility.values_of_sums, batches, *shared)))

        return values

    def values_of_each(self, items: Array, model_of: Callable[[Array], Array], size: int) -> Array:
        stacks = (np.stack(list(map(model_of, batch))) for batch in self.batches(items, size))
        return np.concatenate(list(self._pool.map(_Utility.values, stacks, self._shared)))

    def batches(self, items: Array, size: int) -> list[Array]:
        fitting = _VALUES_IN_BATCH / (size + max(32, 2 * self.task.units) * len(self.data))
        step = max(1, int(min(fitting, _MULTIPLICATIONS_IN_BATCH / self.evaluator.cost)))
        return [items[at : at + step] for at in range(0, len(items), step)]

    @cached_property
    def _shared(self) -> Any:
        return self._pool.share(self._utility)

    @cached_property
    def _draws(self) -> Array:
        """Weights by (row, draw): the rows as they are, and then a Bayesian bootstrap's."""
        draws = generator("bootstrap").exponential(size=(len(self.data), 1 + BOOTSTRAP_DRAWS))
        draws[:, 0] = 1
        return draws / draws.sum(axis=0)

    def _outcomes(self, outputs: Array) -> tuple[Array, Array, Array]:
        labels = self.data.y
        losses = -self.task.metrics[0](labels, outputs)
        # A federation that diverged to NaN is worth what guessing is.
        outputs[~np.isfinite(losses)] = self.task.trivial(labels)
        found = self._headline.weighted(labels, outputs, self._draws).clip(0)
        return found[:, 0], found[:, 1:], np.nan_to_num(losses, nan=np.inf)

    def _evaluation(self, outputs: Array) -> Evaluation:
        labels = self.data.y
        if not np.isfinite(outputs).all():
            return Evaluation(np.nan)
        shown = {LOSS, "accuracy", self.task.headline, self._headline.name}
        metrics = {m.name: float(m(labels, outputs)) for m in self.task.metrics if m.name in shown}
        return Evaluation(float(self.metric(labels, outputs)), metrics | {LOSS: -metrics[LOSS]})
