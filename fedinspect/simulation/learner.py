"""The model that a config names, with the table's rows encoded for it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedinspect import plugins
from fedinspect.arrays import Array, Inputs, Rows, each_input, flatten
from fedinspect.config import Config, ModelConfig, TrainingConfig
from fedinspect.config.settings import IMAGES
from fedinspect.data.encoding import (
    HASHED_WORDS,
    Column,
    encode_columns,
    fit_columns,
    hash_words,
    image_inputs,
    plain_columns,
)
from fedinspect.data.split import Split
from fedinspect.data.table import Table
from fedinspect.errors import InputError, suggest
from fedinspect.models.model import Model, Recipe
from fedinspect.models.output_kind import OutputCountError
from fedinspect.models.tasks import TASKS, Regression, Task
from fedinspect.models.users import Builder, as_model, is_builder, is_keras, is_module
from fedinspect.seeds import seeded_globals
from fedinspect.simulation.recipe import recipe_for, users_recipe

_BUILT_IN = ("logistic", "linear", "mlp", "cnn")
_SMALLEST_IMAGE = 10
_WORD_RATE_FACTOR = 10


@dataclass(frozen=True)
class Learner:
    """A run's model and local training, with every row as the model takes it."""

    name: Any
    model: Model
    recipe: Recipe
    rows: Callable[[Array], Rows]
    """From numbers of the table's rows to those rows."""
    inputs: str
    """How the model gets them, in words."""
    start_for: Callable[[int], Array] | None = None
    """From another seed to the weights that it would start from, where the seed decides them."""
    columns: list[Column] | None = None
    bert: Any = None
    """The `Bert` that it starts from, if it is one."""


def build_learner(split: Split, config: Config) -> Learner:
    name = config.model.name
    if name is None:
        dense = "linear" if split.table.task == "regression" else "logistic"
        dense = "cnn" if split.table.name in IMAGES else dense
        name = dense if split.table.texts is None else "small-bert"
    if isinstance(name, str) and name.strip().lower() in (*_BUILT_IN, "small-bert"):
        name = name.strip().lower()
    if config.model.batch_norm and name not in ("mlp", "cnn"):
        raise InputError("model.batch_norm is for the mlp and the cnn.")
    found = find_model(name, config.model, split.table)
    if hasattr(found, "tokenizer") and type(found).__module__.startswith("fedinspect."):
        return _bert_learner(name, found, split, config)
    if config.inspection is not None:
        raise InputError(
            "Inspection needs a BERT model. Remove [inspection], or change model.name."
        )
    if config.training.precision != "float32":
        raise InputError("training.precision is for BERT. Give your own model a dtype policy.")
    for key in ("embedding_learning_rate", "word_table"):
        if getattr(config.training, key) != getattr(TrainingConfig(), key):
            raise InputError(f"training.{key} is for BERT. Remove it.")
    if isinstance(found, str):
        return _built_in_learner(found, split, config)
    try:
        return _users_learner(name, found, split, config)
    except OutputCountError as error:
        table = split.table.with_classes(error.classes_numbered_by(_task(split.table)))
        return _users_learner(name, found, replace(split, table=table), config)


def find_model(name: Any, config: ModelConfig, table: Table) -> Any:
    """A built-in model's name, a BERT, or a user's model or builder."""
    is_name = isinstance(name, str | Path) and (":" not in str(name) or "/" in str(name))
    if not is_name or name in _BUILT_IN:
        if config.revision is not None:
            raise InputError("model.revision is for a model on Hugging Face.")
        return name if is_name else plugins.load("models", name)
    if str(name) in plugins.imported:  # a worker has no files of the user's
        return copy.deepcopy(plugins.imported[str(name)])
    from fedinspect.models.bert.loading import find_keras_file, load_bert
    from fedinspect.models.keras.files import load_keras

    path = Path(name).expanduser()
    if (file := find_keras_file(path)) is not None:
        return load_keras(file, compiled=True)
    if path.suffix in (".h5", ".hdf5", ".pt", ".pth", ".pkl", ".keras"):
        way = "Load it yourself, and save it as .keras or give the object."
        raise InputError(
            f"{path} is not a .keras file. {way}" if path.exists() else f"There is no {path}."
        )
    if table.texts is None:
        hint = (
            "BERT needs text: set data.text."
            if name == "small-bert"
            else suggest(str(name), _BUILT_IN)
        )
        raise InputError(f"model.name {str(name)!r} is not a model for a table of features. {hint}")
    return load_bert(name, config.revision)


def _bert_learner(name: Any, found: Any, split: Split, config: Config) -> Learner:
    from fedinspect.models.bert.network import BertNetwork, usual_rate
    from fedinspect.models.keras.model import KerasModel

    bert = found.to_bert(plugins.name_of(name)) if is_keras(found) else found
    table, max_tokens, start_for = split.table, config.model.max_tokens, None
    if table.texts is None or table.task != "classification":
        raise InputError("BERT needs texts with one class each: set data.text and data.label.")
    bert.check_length(max_tokens)
    known = {label.lower(): at for at, label in enumerate(bert.labels)}
    if sorted(known) == sorted(map(str.lower, table.classes)):
        table = table.with_classes(sorted(table.classes, key=lambda label: known[label.lower()]))
    elif not bert.has_head or bert.config.classes != len(table.classes):
        bert = bert.with_new_head(len(table.classes), config.seed)
        start_for = partial(_with_head, bert)
    local = Path(bert.name).expanduser()
    base = str(local.resolve()) if local.exists() else bert.name
    bert = replace(
        bert, labels=table.classes, base=base, base_revision=bert.revision, max_tokens=max_tokens
    )
    rate = usual_rate(bert.config)
    # A word's row moves only when the word occurs, and averaging over clients then shrinks that.
    recipe = recipe_for(
        config, replace(split, table=table), "adam", rate, round(_WORD_RATE_FACTOR * rate, 10)
    )
    model = KerasModel(BertNetwork(bert, config.training.precision), bert.weights)
    if config.training.word_table == "even":
        model.evenly_averaged = model.layout.names[-1:]
        recipe = replace(recipe, row_wise=recipe.optimizer == "adam")

    def rows(index: Array) -> Rows:
        ids = bert.tokenizer.encode(list(np.asarray(table.texts)[index]), max_tokens)
        return Rows(ids, table.labels[index])

    return Learner(
        name, model, recipe, rows, f"each text's first {max_tokens} tokens", start_for, bert=bert
    )


def _with_head(bert: Any, seed: int) -> Array:
    return bert.with_new_head(bert.config.classes, seed).weights


def _built_in_learner(name: str, split: Split, config: Config) -> Learner:
    from fedinspect.models.keras.adapter import KerasNetwork
    from fedinspect.models.keras.builtin import CNN_FILTERS, build_model
    from fedinspect.models.keras.model import KerasModel

    table, task = split.table, _task(split.table)
    x, columns, inputs = _encoded(split, config, None)
    if len(sample := each_input(x[:1])) > 1:
        raise InputError(
            f"The {name} model takes one input. Join them, or give a model of your own."
        )
    scale, targets = None, table.labels[split.train]
    unit_weights = task.unit_weights(targets)
    if isinstance(task, Regression):
        scale = (unit_weights**-0.5).tolist(), targets.mean(axis=0).tolist()
    shape, filters = sample[0].shape[1:], CNN_FILTERS if name == "cnn" else ()
    if filters and (len(shape) not in (2, 3) or min(shape[:2]) < _SMALLEST_IMAGE):
        raise InputError(
            f"The cnn takes images by (height, width, channel), of at least {_SMALLEST_IMAGE} "
            f"pixels a side, and these rows have the shape {shape}."
        )
    hidden = config.model.hidden if name in ("mlp", "cnn") else []
    eight_bit = table.images or (bool(filters) and x.dtype == np.uint8)
    options: dict[str, Any] = {
        "filters": filters,
        "batch_norm": config.model.batch_norm,
        "scale": scale,
    }
    options["pixels"] = eight_bit and not config.data.standardise
    build = partial(build_model, shape, task.units, hidden, **options)
    key = f"{build.args} {build.keywords} {task.name}"
    rebuild = partial(build, config.seed)
    network = KerasNetwork(rebuild(), x, task, rebuild=rebuild, key=key)
    network.unit_weights = unit_weights
    recipe = recipe_for(config, split, "sgd", 0.01 if scale else 0.05 if filters else 0.1)
    start_for = partial(_weights_of, build) if hidden or filters else None
    rows = Rows(x, table.labels).__getitem__
    return Learner(
        name, KerasModel(network, network.initial), recipe, rows, inputs, start_for, columns
    )


def _weights_of(build: Callable[[int], Any], seed: int) -> Array:
    return flatten(build(seed).get_weights())


def _users_learner(name: Any, found: Any, split: Split, config: Config) -> Learner:
    table, task = split.table, _task(split.table)
    x, columns, inputs = _encoded(split, config, None if is_builder(found) else found)
    built, rebuild, start_for = found, None, None
    if is_builder(found):
        shapes = [one.shape[1:] for one in each_input(x[:1])]
        builder = Builder(found, shapes[0] if len(shapes) == 1 else shapes, task.units)
        rebuild = partial(builder, config.seed)
        built = rebuild()
        x, columns, inputs = _encoded(split, config, built)
        start_for = partial(builder.weights, x[:4], task)
    with seeded_globals(config.seed, "lazy layers", frameworks=not is_keras(built)):
        model = as_model(
            built,
            x,
            task,
            config.model.output,
            table.one_hot,
            rebuild,
            config.federation.client_app is None,
        )
    recipe = users_recipe(config, split, built)
    return Learner(
        name, model, recipe, Rows(x, table.labels).__getitem__, inputs, start_for, columns
    )


def _task(table: Table) -> Task:
    return TASKS[table.task](table.classes)


def _encoded(split: Split, config: Config, model: Any) -> tuple[Inputs, list[Column] | None, str]:
    """All rows as inputs, with how the columns were encoded. `model` is the user's, if built."""
    table, standardise, why = split.table, config.data.standardise, "as data.standardise asks"
    if is_keras(model):
        from fedinspect.models.keras import adapter

        if table.texts is not None and adapter.takes_texts(model):
            return table.texts, None, "the texts as they are"
        if standardise is None and adapter.prepares_inputs(model):
            standardise, why = False, "since it has layers that scale or encode them"
    if table.texts is not None:
        if model is not None and _has_embedding(model):
            raise InputError(
                "The model has an Embedding, so it takes token ids, and the data has texts. Begin "
                "it with a TextVectorization layer, or give arrays of ids."
            )
        return (
            hash_words(table.texts),
            None,
            f"which of {HASHED_WORDS:,} hashed words each text has",
        )
    if table.images:
        images, how = image_inputs(
            np.asarray(table.features), config.data.standardise, is_module(model)
        )
        return images, None, how
    if not isinstance(table.features, pd.DataFrame):
        if standardise:
            raise InputError("data.standardise is for columns. Arrays go to the model as they are.")
        return table.features, None, "the arrays as they are"
    if standardise is False:
        columns, how = plain_columns(table.features, why), f"the numbers as they are, {why}"
    else:
        columns = fit_columns(table.features.iloc[split.train])
        how = "numbers standardised and categories one-hot, as features.json records"
    return encode_columns(table.features, columns), columns, how


def _has_embedding(model: Any) -> bool:
    if is_keras(model):
        from fedinspect.models.keras.adapter import takes_token_ids

        return takes_token_ids(model)
    return any(hasattr(one, "num_embeddings") for one in getattr(model, "modules", list)())
