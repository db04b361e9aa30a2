"""Objectives from users' models, for `Scored`, `ScoreMod` and Flower apps."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fedinspect import plugins
from fedinspect.arrays import Inputs, Layout, Rows
from fedinspect.config.settings import TaskName
from fedinspect.contribution.objective import FunctionObjective, Objective
from fedinspect.contribution.rows_objective import RowsObjective
from fedinspect.data.labels import labels_from_array
from fedinspect.data.objects import as_inputs
from fedinspect.errors import InputError
from fedinspect.models.model import Model
from fedinspect.models.output_kind import OutputCountError
from fedinspect.models.tasks import TASKS, Classification, Task
from fedinspect.models.users import as_model, is_builder


def objective(
    model: Any,
    x: Any = None,
    y: Any = None,
    *,
    eval: Any = "loss",
    headline: str | None = None,
    task: TaskName | None = None,
    output: str | None = None,
) -> Objective:
    """How good a model's weights are on some rows, as `Scored` and `ScoreMod` take it.

    The model is not changed, and only its own framework is imported.

    Args:
        model: a Keras 3 model, a PyTorch module, or a scikit-learn `LogisticRegression` or linear
            regressor, whose arrays are `coef_` and `intercept_`. Without `x` and `y`, a function
            from the arrays by name to a number that is higher for a better model.
        x: the rows, which go to the model as they are.
        y: their labels. Whole numbers from 0 are the model's outputs; other classes are numbered
            in sorted order, or as in a fitted estimator's `classes_`.
        eval: a metric's name, or a function of the labels and the predictions.
        headline: the bounded metric for findings; by default accuracy, AUC or R².
        task: "classification", "multilabel" or "regression", where `y` doesn't make it plain.
        output: "logits" or "probabilities", where the model's outputs don't make it plain.

    Returns:
        An `Objective`. With the default `eval` it has the gradient that `path` and `worth` need.

    Raises:
        InputError: if the model, the rows and the labels don't fit together.

    Example:
        >>> from sklearn.linear_model import LogisticRegression
        >>> coin = objective(LogisticRegression(), [[0.0], [1.0]], [0, 1], eval="accuracy")
        >>> coin.values(np.array([[2.0, -1.0]])).item()
        1.0
    """
    if x is None and y is None and is_builder(model):
        return FunctionObjective(model, plugins.name_of(model))
    if x is None or y is None:
        raise InputError("An objective of a model needs rows and labels, `x` and `y`.")
    if hasattr(model, "get_params"):
        from fedinspect.models.linear import LinearEvaluator, linear_layout, task_of

        def linear(inputs: Inputs, kind: Task, one_hot: bool) -> tuple[Layout, Task]:
            return linear_layout(model, inputs.shape[1], kind), kind

        if hasattr(model, "classes_"):  # the rows may lack some of them
            if ((numbers := pd.Index(model.classes_).get_indexer(np.ravel(y))) < 0).any():
                raise InputError(f"y has a class that is not among the model's {model.classes_}.")
            y = numbers
        (layout, kind), rows = _fitted(linear, x, y, task or task_of(model))
        rows = Rows(
            np.asarray(x, float) if isinstance(rows.x, np.ndarray) and np.ndim(x) == 2 else rows.x,
            rows.y,
        )
        return RowsObjective(partial(LinearEvaluator, layout, kind), layout, rows, eval, headline)
    found, rows = labelled_model(model, x, y, task, output)
    return RowsObjective(found.evaluator, found.layout, rows, eval, headline)


def labelled_model(
    model: Any, x: Any, y: Any, task: TaskName | None = None, output: str | None = None
) -> tuple[Model, Rows]:
    """A user's model for evaluation alone, with rows as they are and labels as its outputs."""

    def build(inputs: Inputs, kind: Task, one_hot: bool) -> Model:
        return as_model(model, inputs, kind, output, one_hot, trains=False)

    return _fitted(build, x, y, task)


def _fitted[T](
    build: Callable[[Inputs, Task, bool], T], x: Any, y: Any, task: TaskName | None
) -> tuple[T, Rows]:
    labels = labels_from_array(y, task)
    inputs = as_inputs(x.to_numpy() if isinstance(x, pd.DataFrame) else x)
    if inputs.shape[0] != len(labels.values):
        raise InputError(f"x has {inputs.shape[0]} rows and y has {len(labels.values)}.")
    kind = TASKS[labels.task](labels.names)
    try:
        return build(inputs, kind, labels.one_hot), Rows(inputs, labels.values)
    except OutputCountError as error:
        outputs = error.classes_numbered_by(kind)
    numbers = np.array(kind.names, int)[labels.values]
    return build(inputs, Classification(outputs), labels.one_hot), Rows(inputs, numbers)
