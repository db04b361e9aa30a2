"""The model that a config names, with the table's rows encoded for it."""

import inspect
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedinspect import plugins
from fedinspect.arrays import Array, Rows
from fedinspect.config import Config, TrainingConfig
from fedinspect.data.encoding import Column, encode_columns, fit_columns, hash_words
from fedinspect.data.split import Split
from fedinspect.data.table import Table
from fedinspect.errors import InputError, suggest
from fedinspect.models.bert_keras import BertClassifier
from fedinspect.models.bert_model import Bert
from fedinspect.models.bert_network import BertNetwork, usual_rate
from fedinspect.models.dense import build_dense
from fedinspect.models.keras_network import KerasNetwork
from fedinspect.models.loading import find_keras_file, load_bert
from fedinspect.models.loading.keras_file import load_keras
from fedinspect.models.network import Network
from fedinspect.models.runtime import keras
from fedinspect.models.training import Recipe
from fedinspect.seeds import seeded_globals

_DENSE = ("logistic", "mlp")
_WORD_RATE_FACTOR = 10


@dataclass(frozen=True)
class Learner:
    name: Any
    network: Network
    weights: Array
    recipe: Recipe
    train: Rows
    validation: Rows
    classes: tuple[str, ...]
    columns: list[Column] | None = None


def build_learner(split: Split, config: Config) -> Learner:
    name = config.model.name
    if name is None:
        name = "logistic" if split.table.texts is None else "small-bert"
    if isinstance(name, str) and name.strip().lower() in (*_DENSE, "small-bert"):
        name = name.strip().lower()
    found = _find(name, split.table)
    if isinstance(found, BertClassifier):
        found = found.to_bert(plugins.name_of(name))
    if isinstance(found, Bert):
        return _bert_learner(name, found, split, config)
    if config.inspection is not None:
        raise InputError(
            "Inspection needs a BERT model. Remove [inspection], or change model.name."
        )
    return _keras_learner(name, found, split, config)


def _find(name: Any, table: Table) -> Any:
    if not isinstance(name, str | Path) or (":" in str(name) and "/" not in str(name)):
        return plugins.load("models", name)
    if name in _DENSE:
        return name
    if (file := find_keras_file(Path(name).expanduser())) is not None:
        return load_keras(file)
    if table.texts is None:
        hint = (
            "BERT needs text: set data.text."
            if name == "small-bert"
            else suggest(str(name), _DENSE)
        )
        raise InputError(f"model.name {str(name)!r} is not a model for a table of features. {hint}")
    return load_bert(name)


def _bert_learner(name: Any, bert: Bert, split: Split, config: Config) -> Learner:
    table, max_tokens = split.table, config.model.max_tokens
    if table.texts is None:
        raise InputError("BERT needs text: set data.text.")
    bert.check_length(max_tokens)
    known = [label.lower() for label in bert.labels]
    if sorted(known) == sorted(table.classes):
        table = table.with_classes(known)
    elif not bert.has_head or bert.config.classes != len(table.classes):
        bert = bert.with_new_head(len(table.classes), config.seed)
    local = Path(bert.name).expanduser()
    base = str(local.resolve()) if local.exists() else bert.name
    bert = replace(bert, labels=table.classes, base=base, max_tokens=max_tokens)
    rate = usual_rate(bert.config)
    train, validation = (
        Rows(bert.tokenizer.encode(list(split.table.texts[rows]), max_tokens), table.labels[rows])  # type: ignore[index]
        for rows in (split.train, split.validation)
    )
    # A word's row moves only when the word occurs, and averaging over clients then shrinks that.
    recipe = _recipe(config.training, "adam", rate, round(_WORD_RATE_FACTOR * rate, 10))
    network = BertNetwork(bert, config.training.precision)
    return Learner(name, network, bert.weights, recipe, train, validation, table.classes)


def _keras_learner(name: Any, found: Any, split: Split, config: Config) -> Learner:
    table, columns = split.table, None
    if config.training.precision != "float32":
        raise InputError(
            "training.precision is for BERT. Give your own model a Keras dtype policy."
        )
    if isinstance(table.features, pd.DataFrame):
        columns = fit_columns(table.features.iloc[split.train])
    train, validation = (_encoded(table[rows], columns) for rows in (split.train, split.validation))
    classes, key = len(table.classes), ""
    if isinstance(found, str):
        if train.x.ndim > 2:
            train, validation = (Rows(r.x.reshape(len(r), -1), r.y) for r in (train, validation))
        hidden = config.model.hidden if found == "mlp" else []
        build = partial(build_dense, train.x.shape[1], classes, hidden, config.seed)
        key = f"dense {train.x.shape[1]} {hidden} {classes}"
        recipe = _recipe(config.training, "sgd", 0.1)
    else:
        build = partial(_users_model, found, train.x.shape[1:], classes, config.seed)
        recipe = _recipe(config.training, "adam", 1e-3)
    network = KerasNetwork(build, train.x, key)
    if network.classes != classes:
        raise InputError(f"The model scores {network.classes} classes, and the data has {classes}.")
    return Learner(
        name, network, network.initial, recipe, train, validation, table.classes, columns
    )


def _encoded(table: Table, columns: list[Column] | None) -> Rows:
    if table.texts is not None:
        return Rows(hash_words(table.texts), table.labels)
    x = np.asarray(table.features) if columns is None else encode_columns(table.features, columns)
    return Rows(x, table.labels)


def _users_model(found: Any, shape: tuple[int, ...], classes: int, seed: int) -> Any:
    """A model as it is, or from `build()` or `build(input_shape, classes)`."""
    if isinstance(found, keras.Model) or not callable(found):
        return found
    required = [p for p in inspect.signature(found).parameters.values() if p.default is p.empty]
    with seeded_globals(seed, "model"):  # Keras seeds its initialisers from Python's generator
        return found(shape, classes) if len(required) == 2 else found()


def _recipe(
    config: TrainingConfig, optimizer: str, rate: float, word_rate: float | None = None
) -> Recipe:
    if config.optimizer not in (None, optimizer):
        optimizer, rate, word_rate = config.optimizer, 0.01, None
    if config.learning_rate is not None:
        rate, word_rate = config.learning_rate, None
    return Recipe(
        epochs=config.epochs,
        batch_size=config.batch_size,
        optimizer=optimizer,
        learning_rate=rate,
        embedding_learning_rate=config.embedding_learning_rate or word_rate,
        weight_decay=config.weight_decay,
    )
