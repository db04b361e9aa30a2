"""A linear scikit-learn model's evaluation, with its `coef_` and `intercept_` as the weights."""

from typing import Any, Literal

import numpy as np
from sklearn import linear_model
from sklearn.base import is_regressor

from fedinspect.arrays import Array, Layout, Rows
from fedinspect.errors import InputError
from fedinspect.models.model import Evaluator, Part
from fedinspect.models.output_kind import OutputCountError
from fedinspect.models.tasks import Classification, Regression, Task

_LINKED = (
    linear_model.PoissonRegressor,
    linear_model.GammaRegressor,
    linear_model.TweedieRegressor,
)


def task_of(estimator: Any) -> Literal["regression", "classification"]:
    return "regression" if is_regressor(estimator) else "classification"


def linear_layout(estimator: Any, features: int, task: Task) -> Layout:
    """The shapes of `coef_`, and of `intercept_` if it is fitted. Other estimators are refused."""
    classes = max(2, len(getattr(estimator, "classes_", task.names)))
    if isinstance(task, Classification) and classes != task.units:
        raise OutputCountError(classes, task)
    binary = isinstance(task, Classification) and task.units == 2
    if isinstance(task, Regression):
        plain = is_regressor(estimator) and not isinstance(estimator, _LINKED)
        known = plain and hasattr(estimator, "fit_intercept")
    else:
        stochastic = isinstance(estimator, linear_model.SGDClassifier)
        logistic = isinstance(estimator, linear_model.LogisticRegression)
        known = logistic or (stochastic and binary and estimator.loss == "log_loss")
    if not known:
        raise InputError(
            f"No objective can be made of a {type(estimator).__name__} for {task.name}. Give a "
            "LogisticRegression, a linear regressor, or a function of the arrays."
        )
    units = 1 if binary else task.units
    return Layout.of([np.empty((units, features)), *[np.empty(units)] * estimator.fit_intercept])


class LinearEvaluator(Evaluator):
    """Logistic or linear regression on some rows."""

    def __init__(self, layout: Layout, task: Task, rows: Rows) -> None:
        self._layout, self.task, self.labels, self.part = layout, task, rows.y, Part(rows.x)
        self.cost = layout.size * len(rows)

    def outputs(self, stack: Array) -> Array:
        outputs = np.zeros((len(stack), len(self.labels), self.task.units))
        for own, weights in zip(outputs, stack, strict=True):
            coefficients, *intercepts = self._layout.split(weights.astype(float))
            own[:, -len(coefficients) :] = self.part.x @ coefficients.T + sum(intercepts)
        return self.task.normalised(outputs)

    def gradient(
        self, weights: Array, power: float, unit_weights: Array, share: slice = slice(None)
    ) -> Array:
        outputs, labels = self.predict(weights), self.labels
        if isinstance(self.task, Classification):
            fit = outputs[np.arange(len(labels)), labels]
            slopes = np.eye(self.task.units)[labels] - np.exp(outputs)
        else:
            fit = -(np.square(outputs - labels) * unit_weights).mean(axis=1)
            slopes = 2 * (labels - outputs) * unit_weights / self.task.units
        slopes = (slopes * np.exp(power * fit)[:, None])[share, -self._layout.shapes[0][0] :]
        parts = [(self.part.x[share].T @ slopes).T.ravel(), slopes.sum(axis=0)]
        return np.concatenate(parts[: len(self._layout.shapes)]) / len(labels)
