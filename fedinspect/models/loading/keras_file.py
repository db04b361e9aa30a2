"""Models from `.keras` files, in Keras's safe mode, which runs no code from the file."""

from pathlib import Path

from fedinspect.errors import InputError
from fedinspect.models.bert_keras import BertClassifier
from fedinspect.models.bert_model import Bert
from fedinspect.models.runtime import keras


def load_keras(path: Path) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # a damaged archive fails in zipfile, json, h5py or Keras
        reason = str(error).strip().partition("\n")[0][:300]
        raise InputError(f"{path} can't be loaded as a Keras model: {reason}") from error


def load_keras_bert(path: Path) -> Bert:
    model = load_keras(path)
    if not isinstance(model, BertClassifier):
        raise InputError(
            f"{path} holds a {type(model).__name__}, not a fedinspect BertClassifier. "
            "Only BERT models can be inspected or trained on tokens."
        )
    return model.to_bert(str(path))
