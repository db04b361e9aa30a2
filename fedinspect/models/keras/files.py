"""Models from `.keras` files, in Keras's safe mode, which runs no code from the file."""

import warnings
import zipfile
from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert_keras import BertClassifier
from fedinspect.models.keras.runtime import keras


def load_keras(path: Path, compiled: bool = False) -> keras.Model:
    if path.is_file() and not zipfile.is_zipfile(path):
        raise InputError(f"{path} can't be loaded: it is damaged, or not a .keras file.")
    try:
        return keras.saving.load_model(path, compile=compiled, safe_mode=True)
    except Exception as error:  # a damaged archive fails in zipfile, json, h5py or Keras
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(
            f"{path} can't be loaded as a Keras model: {reason} If it has code of its own, build "
            "the model in Python: fedinspect.load(folder, model) gives it a run's weights."
        ) from error


def load_keras_bert(path: Path) -> Bert:
    model = load_keras(path)
    if not isinstance(model, BertClassifier):
        raise InputError(
            f"{path} holds a {type(model).__name__}, not a fedinspect BertClassifier. "
            "Only BERT models can be inspected or trained on tokens."
        )
    return model.to_bert(str(path))


def load_into(model: keras.Model, path: Path) -> keras.Model:
    """The user's own model, with the weights of a file."""
    try:
        model.load_weights(path)
    except (ValueError, OSError) as error:
        raise InputError(f"The weights in {path} don't fit the model: {error}") from error
    return model


def save_keras(model: keras.Model, path: Path) -> bool:
    """Whether Keras could save it."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model.save(path)
    except OSError:
        raise
    except Exception:  # whatever a user's get_config raises
        return False
    return True
