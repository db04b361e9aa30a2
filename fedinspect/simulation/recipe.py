"""A run's local training, from its `[training]` settings and what the model brings itself."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fedinspect import plugins
from fedinspect.config import Config, TrainingConfig
from fedinspect.data.split import Split
from fedinspect.errors import InputError, suggest
from fedinspect.models.model import OWN, Recipe
from fedinspect.models.users import is_keras, is_module

_COMPILED = ("sgd", "adam")


def recipe_for(
    config: Config, split: Split, optimizer: str, rate: float, word_rate: float | None = None
) -> Recipe:
    """`optimizer` and the rates are the model's defaults."""
    training = config.training
    if training.optimizer not in (None, *_COMPILED) or training.loss is not None:
        key = "optimizer" if training.loss is None else "loss"
        raise InputError(
            f"A training.{key} of your own is for a PyTorch module. Compile a Keras model with it. "
            + (suggest(str(training.optimizer), _COMPILED) if key == "optimizer" else "")
        )
    if training.optimizer not in (None, optimizer):
        optimizer, rate, word_rate = training.optimizer, 0.01, None
    if training.learning_rate is not None:
        rate, word_rate = training.learning_rate, None
    if training.momentum and optimizer != "sgd":
        raise InputError('training.momentum is for training.optimizer = "sgd".')
    return Recipe(
        epochs=training.epochs,
        batch_size=training.batch_size,
        optimizer=optimizer,
        learning_rate=rate,
        embedding_learning_rate=training.embedding_learning_rate or word_rate,
        weight_decay=training.weight_decay,
        momentum=training.momentum,
        clip_norm=training.clip_norm,
        class_weights=_class_weights(training.class_weights, split),
        schedule=_schedule(training.schedule, config.federation.rounds),
    )


def users_recipe(config: Config, split: Split, model: Any) -> Recipe:
    """With a Keras model's compiled optimiser, or the user's own for a PyTorch module."""
    training, own, loss = config.training, None, None
    if is_module(model):
        if training.optimizer not in (None, *_COMPILED):
            own = plugins.load("optimizers", training.optimizer)
        loss = training.loss and plugins.load("losses", training.loss)
        rest = training.model_copy(update={"loss": None} | ({"optimizer": None} if own else {}))
        config = config.model_copy(update={"training": rest})
    elif is_keras(model) and not (training.optimizer or config.federation.client_app):
        own = getattr(model, "optimizer", None)
    if own and (training.weight_decay or training.momentum):
        raise InputError("The model has an optimiser of its own: give that the decay and momentum.")
    recipe = recipe_for(config, split, "adam", 1e-3)
    if loss is not None:
        if training.class_weights is not None:
            raise InputError("training.loss is your own: give that the class weights.")
        recipe = replace(recipe, loss=plugins.instance(loss))
    if not own:
        return recipe
    rate = _own_rate(training, model, own)
    return replace(
        recipe, optimizer=OWN, learning_rate=rate, build_optimizer=is_module(model) and own
    )


def _own_rate(training: TrainingConfig, model: Any, own: Any) -> float | None:
    """None where nothing changes the optimiser's own."""
    changed = training.learning_rate or training.schedule
    if is_keras(model):
        if changed and not hasattr(own.learning_rate, "assign"):
            raise InputError(
                "The model's optimiser has a schedule. Remove training.learning_rate and schedule."
            )
        return training.learning_rate or (float(own.learning_rate.numpy()) if changed else None)
    try:
        rate = float(own(list(model.parameters())).defaults["lr"])
    except Exception as error:  # whatever a user's function raises
        raise InputError(
            f"training.optimizer must make a PyTorch optimiser from a list of parameters: {error}"
        ) from error
    return training.learning_rate or (rate if changed else None)


def _schedule(schedule: Any, rounds: int) -> tuple[float, ...]:
    numbers = range(1, rounds + 1)
    if schedule is None:
        return ()
    if schedule == "cosine":
        factors: Any = [(1 + math.cos(math.pi * (number - 1) / rounds)) / 2 for number in numbers]
    elif isinstance(schedule, int | float):
        factors = [schedule ** (number - 1) for number in numbers if 0 < schedule <= 1]
    elif isinstance(schedule, list | tuple):
        factors = schedule[:rounds]
    else:
        factors = list(map(plugins.load("schedules", schedule), numbers))
    if len(factors) < rounds or not all(np.isreal(one) and 0 <= one < math.inf for one in factors):
        raise InputError(
            'training.schedule must be "cosine", a decay above 0 and at most 1, or a list or a '
            f"function that gives a factor from 0 up for each of the {rounds} rounds."
        )
    return tuple(map(float, factors))


def _class_weights(given: Any, split: Split) -> tuple[float, ...] | None:
    if given is None:
        return None
    table = split.table
    if table.task != "classification":
        raise InputError(f"training.class_weights is for classification, not {table.task}.")
    if given == "balanced":
        counts = np.bincount(table.labels[split.train], minlength=len(table.classes))
        return tuple(counts.sum() / np.count_nonzero(counts) / counts.clip(1))
    weights = dict.fromkeys(map(str.casefold, table.classes), 1.0)
    for name, weight in given.items():
        if name.strip().casefold() not in weights:
            raise InputError(f"There is no class {name!r} to weigh. {suggest(name, table.classes)}")
        weights[name.strip().casefold()] = weight
    return tuple(weights.values())
