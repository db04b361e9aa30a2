"""Whether a user's classifier ends in logits or in probabilities, read from its real outputs."""

from collections.abc import Callable

import numpy as np

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.models.tasks import Classification, Regression, Task

_ROUNDING = 0.02  # bfloat16's, summed over the classes
# Each step would move a linear output by this much.
_STEPS = (3.0, -3.0, 30.0, -30.0, 300.0, -300.0)


class OutputCountError(InputError):
    """A model has another number of outputs than its task."""

    def __init__(self, outputs: int, task: Task) -> None:
        what = "classes" if isinstance(task, Classification) else "targets"
        super().__init__(f"The model has {outputs} outputs, and the data has {task.units} {what}.")
        self._outputs = outputs

    def classes_numbered_by(self, task: Task) -> tuple[str, ...]:
        """All the model's classes, if the labels are numbers of some of them. Else it is raised."""
        classes = tuple(map(str, range(max(2, self._outputs))))
        if not isinstance(task, Classification) or not set(task.names) < set(classes):
            raise InputError(str(self)) from None
        return classes


def gives_probabilities(
    task: Task,
    weights: Array,
    outputs_at: Callable[[Array], Array],
    slope_at: Callable[[Array], Array],
    declared: str | None,
) -> bool:
    """`slope_at` is the gradient of the first output's mean. `declared` is `model.output`.

    Logits can lie from 0 to 1 by chance, so the weights are moved in the direction that changes
    the output most. Only a softmax or a sigmoid then stays there.
    """
    outputs = outputs_at(weights)
    _check_outputs(task, outputs)
    if isinstance(task, Regression):
        if declared is not None:
            raise InputError("model.output is for classifiers, and this task is regression.")
        return False
    single, bounded = outputs.shape[1] == 1, _in_range(outputs)
    if declared == "probabilities" and not bounded:
        raise InputError('model.output is "probabilities", but the outputs are not from 0 to 1.')
    if declared is not None or not (bounded or single):
        return declared == "probabilities"
    if not single and np.allclose(outputs.sum(axis=1), 1, atol=_ROUNDING):
        return True
    slope = np.nan_to_num(slope_at(weights).astype(float))
    if not slope.any():  # a dead or saturated output
        slope = np.random.default_rng(0).normal(size=len(weights)) / len(weights) ** 0.5
    with np.errstate(all="ignore"):
        moved = [
            outputs_at((weights + step * slope / (slope @ slope)).astype(np.float32))
            for step in _STEPS
        ]
    seen = np.concatenate([outputs, *moved])
    seen = seen[np.isfinite(seen)]
    if _in_range(seen) and np.ptp(seen) > 0:
        return True
    if seen.min() < -1 - _ROUNDING or (not single and seen.max() > 1 + _ROUNDING):
        return False
    raise InputError(
        f"The model's output lies from {seen.min():.3g} to {seen.max():.3g} whatever its weights, "
        "which is like neither a logit nor a probability. End it in a sigmoid, a softmax or no "
        'activation, or set model.output to "logits" or "probabilities".'
    )


def _in_range(outputs: Array) -> bool:
    return bool(((outputs >= 0) & (outputs <= 1)).all())


def _check_outputs(task: Task, outputs: Array) -> None:
    if outputs.ndim != 2:
        raise InputError(
            f"The model must give one row of outputs for each row, not shape {outputs.shape[1:]}."
        )
    if not np.isfinite(outputs).all():
        raise InputError("The model gives NaN or infinity before any training. Check its inputs.")
    classifies = isinstance(task, Classification)
    if max(outputs.shape[1], 2 * classifies) != task.units:
        raise OutputCountError(outputs.shape[1], task)
