"""BERT from a TF Hub handle, or a SavedModel in the format of Google's model garden.

`hub.KerasLayer` can leave the encoder's weights out under Keras 3, so the variables are read and
mapped into our own BERT. To be trained further, that must reproduce the SavedModel's outputs.
"""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.models.bert.checkpoint import Bert
from fedinspect.models.bert.config import WORDS, BertConfig
from fedinspect.models.bert.forward import ACTIVATIONS, BertPass
from fedinspect.models.bert.tokenizer import Tokenizer
from fedinspect.models.keras.runtime import ops

_LAYERS = {
    WORDS: "word_embeddings/embeddings",
    "positions": "position_embedding/embeddings",
    "types": "type_embeddings/embeddings",
    "embedding_norm": "embeddings/layer_norm",
    "query": "self_attention/query",
    "key": "self_attention/key",
    "value": "self_attention/value",
    "attention_out": "self_attention/attention_output",
    "attention_norm": "self_attention_layer_norm",
    "inner": "intermediate",
    "out": "output",
    "out_norm": "output_layer_norm",
    "pooler": "pooler_transform",
}
_TOLERANCE = 1e-3


def load_saved_model(name: str) -> Bert:
    """With the activation that it really has, which takes running its graph."""
    bert, _ = read_saved_model(name)
    try:
        saved = _hub().load(name)
    except Exception as error:  # TensorFlow has many kinds
        raise InputError(f"{name} can't be loaded as a TF Hub model: {error}") from error
    return _with_matching_activation(bert, saved)


def read_saved_model(name: str) -> tuple[Bert, list[Path]]:
    """Its weights, and their files. Its graph is neither loaded nor run."""
    try:
        folder = Path(name).expanduser()
        folder = folder if folder.is_dir() else Path(_hub().resolve(name))
        stored = _variables(folder)
    except Exception as error:  # urllib, tarfile and TensorFlow each have their own kinds
        raise InputError(f"{name} can't be loaded as a TF Hub model: {error}") from error

    def take(key: str) -> Array:
        path = _stored_name(key)
        found = [other for other in stored if other == path or other.endswith(f"/{path}")]
        if len(found) != 1:
            raise InputError(f"{name} lacks the BERT weight {path!r}.")
        array: Array = stored[found[0]]
        used.add(found[0])
        return array

    used: set[str] = set()
    words = take(WORDS)
    config = BertConfig(
        vocabulary_size=len(words),
        hidden_size=words.shape[1],
        layers=len(set(re.findall(r"transformer/layer_(\d+)/", " ".join(stored)))),
        heads=take("0.query.kernel").shape[1],
        inner_size=take("0.inner.kernel").shape[1],
        positions=len(take("positions")),
        types=len(take("types")),
        activation="gelu_tanh",  # the model garden's own
    )
    arrays = {
        key: take(key).reshape(shape)
        for key, shape in config.shapes().items()
        if not key.startswith("classifier")
    }
    rest = sorted((stored[key] for key in stored.keys() - used if stored[key].ndim), key=np.ndim)
    if [array.ndim for array in rest] == [1, 2] and len(rest[1]) == config.hidden_size:
        bias, kernel = rest
        if len(bias) == 1:  # one logit, as in TensorFlow's tutorial
            bias, kernel = np.pad(bias, (1, 0)), np.pad(kernel, ((0, 0), (1, 0)))
        arrays |= {"classifier.kernel": kernel, "classifier.bias": bias}
        config = replace(config, classes=len(bias))
    elif rest:
        extra = sorted(stored.keys() - used)[0]
        raise InputError(
            f"{name} has the weight {extra!r}, which a BERT classifier has no use for."
        )
    tokenizer = _tokenizer(folder, name, stored.get("do_lower_case"))
    return Bert.from_arrays(name, config, arrays, tokenizer), sorted(folder.glob("variables/*"))


def _hub() -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # tensorflow_hub's own use of pkg_resources
        import tensorflow_hub

    return tensorflow_hub


def _variables(folder: Path) -> dict[str, Array]:
    """By the names that they had in the model, less an optimiser's."""
    import tensorflow as tf
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    reader = tf.train.load_checkpoint(str(folder / "variables/variables"))
    graph = TrackableObjectGraph.FromString(reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH"))
    keys = [(one.full_name, one.checkpoint_key) for node in graph.nodes for one in node.attributes]
    return {
        "do_lower_case" if "do_lower_case" in key else name: np.asarray(reader.get_tensor(key))
        for name, key in keys
        if "optimizer" not in key.lower()
    }


def _stored_name(key: str) -> str:
    parts = key.split(".")
    prefix = f"transformer/layer_{parts.pop(0)}/" if parts[0].isdigit() else ""
    return prefix + "/".join([_LAYERS[parts[0]], *parts[1:]])


def _tokenizer(folder: Path, name: str, lowercase: Array | None) -> Tokenizer:
    found = [*folder.glob("assets/*vocab*.txt"), *folder.glob("vocab.txt")]
    if not found:
        raise InputError(f"{name} has no assets/vocab.txt. Copy the model's vocabulary there.")
    return Tokenizer.from_vocabulary(found[0], None if lowercase is None else bool(lowercase))


def _with_matching_activation(bert: Bert, saved: Any) -> Bert:
    """A SavedModel doesn't name its activation, so find the one that gives its outputs."""
    shape = (2, min(16, bert.config.positions))
    ids = np.random.default_rng(0).integers(bert.config.vocabulary_size, size=shape, dtype=np.int32)
    inputs = {"input_word_ids": ids, "input_mask": ids * 0 + 1, "input_type_ids": ids * 0}
    try:
        outputs = saved(inputs, training=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{bert.name} does not take {', '.join(inputs)} as its inputs.") from error
    weights = {key: ops.convert_to_tensor(array) for key, array in bert.arrays.items()}

    def error_with(activation: str) -> float:
        ours = BertPass(replace(bert.config, activation=activation), weights, ids).outputs()
        if isinstance(outputs, dict):
            return float(np.abs(ours["pooled_output"] - outputs["pooled_output"]).max())
        return float(np.abs(ours["logits"][:, -outputs.shape[1] :] - outputs).max())

    activation = min(ACTIVATIONS, key=error_with)
    if error_with(activation) > _TOLERANCE:
        raise InputError(f"{bert.name} has BERT's weights, but doesn't compute what BERT does.")
    return replace(bert, config=replace(bert.config, activation=activation))
