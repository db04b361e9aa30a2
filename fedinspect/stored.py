"""Opening what a run, an inspection or a sweep has stored."""

import functools
import json
from pathlib import Path
from typing import Any

import safetensors
from pydantic import TypeAdapter, ValidationError

from fedinspect.data.encoding import Column
from fedinspect.errors import InputError
from fedinspect.models.users import is_builder, is_module
from fedinspect.prediction import predict
from fedinspect.report.result import Result, Sweep
from fedinspect.results.folder import FEATURES, MODEL, RESULT, SWEEP, WEIGHTS, read_record


def load(folder: str | Path, model: Any = None) -> Result:
    """The result that a run or an inspection saved, with its model.

    Args:
        folder: the run's, in any format up to this release's.
        model: a model of the same build, or a function of no arguments that builds one, to take
            the trained weights. A PyTorch module needs it, and a Keras model with code of its
            own, since no code is ever run from a file.

    Returns:
        The `Result`. Its model is read when it is first used.

    Raises:
        InputError: if the folder holds no result, a damaged one, or one from a later release.

    Example:
        >>> _ = fedinspect.run({"data": {"source": "breast-cancer"}}, out="runs/loaded")
        >>> load("runs/loaded").model.count_params()
        62
    """
    folder = Path(folder).expanduser().resolve()
    result = read_record(Result, folder / RESULT)
    if (folder / MODEL).is_file() or (folder / WEIGHTS).is_file():
        result.model_source = functools.cache(functools.partial(_load_model, folder, model))
    if (folder / FEATURES).is_file():
        try:
            result.features = TypeAdapter(list[Column]).validate_json(
                (folder / FEATURES).read_bytes()
            )
        except ValidationError as error:
            raise InputError(f"{folder / FEATURES} is damaged: {error}") from error
    result.predictor = predict
    return result


def load_sweep(folder: str | Path) -> Sweep:
    """What a sweep saved.

    Args:
        folder: the sweep's, in any format up to this release's.

    Returns:
        The `Sweep`, with every run's result.

    Raises:
        InputError: if the folder holds no sweep, a damaged one, or one from a later release.

    Example:
        >>> config = {"data": {"source": "breast-cancer"}, "sweep": {"seed": [0, 1]}}
        >>> _ = fedinspect.sweep(config, out="runs/swept")
        >>> len(load_sweep("runs/swept").runs)
        2
    """
    return read_record(Sweep, Path(folder).expanduser() / SWEEP)


def _load_model(folder: Path, model: Any) -> Any:
    model = model() if is_builder(model) else model
    if (folder / MODEL).is_file():
        from fedinspect.models.keras.files import load_into, load_keras

        return load_keras(folder / MODEL) if model is None else load_into(model, folder / MODEL)
    try:
        with safetensors.safe_open(folder / WEIGHTS, "numpy") as file:
            arrays = {name: file.get_tensor(name) for name in json.loads(file.metadata()["order"])}
    except safetensors.SafetensorError as error:
        raise InputError(f"{folder / WEIGHTS} is damaged: {error}") from error
    try:
        if is_module(model):
            import torch

            model.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})
        elif model is not None:
            model.set_weights(list(arrays.values()))
    except (RuntimeError, ValueError) as error:
        raise InputError(f"The model is not of the build that {folder} trained: {error}") from error
    return arrays if model is None else model
