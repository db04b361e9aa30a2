"""Copies of a user's Keras model. Keras makes one by saving it, and must be told its classes."""

import inspect
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fedinspect.errors import InputError
from fedinspect.models.keras.runtime import keras, ops


def layers(model: keras.Layer) -> list[keras.Layer]:
    """The model and every layer inside it, however deep."""
    return list(model._flatten_layers())


def custom_objects(model: keras.Model) -> dict[str, Any]:
    """The classes and functions in a model that aren't Keras's, by name."""
    holders = [*layers(model), *filter(None, [getattr(model, "optimizer", None)])]
    found = {}
    for item in (*holders, *(value for holder in holders for value in vars(holder).values())):
        kind = item if inspect.isfunction(item) else type(item)
        if callable(item) and not kind.__module__.startswith(("keras.", "builtins")):
            found[kind.__name__] = kind
    return found


def portable(model: keras.Model) -> Callable[[], keras.Model]:
    """A function that makes the model again, in any process."""
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.save(path := Path(folder, "model.keras"))
            return partial(_restored, path.read_bytes(), custom_objects(model))
    except Exception as error:  # whatever a user's get_config raises
        raise InputError(
            f"The model can't be sent to a worker, since Keras can't save it ({error}). Give a "
            "function that builds it."
        ) from error


def copy(model: keras.Model, sample: Any) -> keras.Model | None:
    """A copy that gives the same outputs, or None if Keras can't make one."""
    try:
        twin = portable(model)()
        outputs = (ops.cast(keras.tree.flatten(one(sample))[0], "float32") for one in (model, twin))
        first, second = map(ops.convert_to_numpy, outputs)
        return twin if np.allclose(first, second, atol=1e-6) else None
    except Exception:  # whatever a user's from_config raises
        return None


def _restored(saved: bytes, custom: dict[str, Any]) -> keras.Model:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (path := Path(folder, "model.keras")).write_bytes(saved)
        # Not a user's file: these bytes are from the object that the user's own program built.
        return keras.saving.load_model(path, custom, safe_mode=False)
