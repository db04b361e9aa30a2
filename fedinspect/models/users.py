"""A user's model in either framework, or the function that builds it, as a `Model`."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from fedinspect.arrays import Array, Inputs, flatten
from fedinspect.errors import InputError
from fedinspect.models.model import Model
from fedinspect.models.tasks import Task
from fedinspect.seeds import seeded_globals


def is_module(thing: Any) -> bool:
    """Whether it is a PyTorch module. It can't be unless the user has imported PyTorch."""
    return "torch" in sys.modules and isinstance(thing, sys.modules["torch"].nn.Module)


def is_keras(thing: Any) -> bool:
    return "keras" in sys.modules and isinstance(thing, sys.modules["keras"].Model)


def is_builder(thing: Any) -> bool:
    """Whether it is a function or a class, rather than a model, which is callable too."""
    return inspect.isroutine(thing) or isinstance(thing, type | partial)


@dataclass(frozen=True)
class Builder:
    """A user's `build()` or `build(input_shape, classes)`, called under the run's seed."""

    function: Callable[..., Any]
    shape: Any
    units: int

    def __call__(self, seed: int) -> Any:
        if "keras" in sys.modules:  # it must start with our settings
            import fedinspect.models.keras.runtime  # noqa: F401
        parameters = inspect.signature(self.function).parameters.values()
        named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        required = sum(parameter.default is parameter.empty for parameter in named)
        if required not in (0, 2):
            raise InputError("A model's builder must be build() or build(input_shape, classes).")
        with seeded_globals(seed, "model", frameworks=True):
            return self.function(self.shape, self.units) if required else self.function()

    def weights(self, x: Inputs, task: Task, seed: int) -> Array:
        """Those that another seed would start from."""
        built = self(seed)
        if is_keras(built) and built.built:
            return flatten(built.get_weights())
        with seeded_globals(seed, "lazy layers", frameworks=True):
            return as_model(built, x, task, trains=False).initial


def as_model(
    built: Any,
    x: Inputs,
    task: Task,
    output: str | None = None,
    one_hot: bool = False,
    rebuild: Callable[[], Any] | None = None,
    trains: bool = True,
) -> Model:
    """`rebuild` makes the same model again, if it came from a builder and so is ours to change.

    Unless the built-in client `trains` it, what it holds for training is not looked at.
    """
    if is_module(built):
        from fedinspect.models.torch.model import TorchModel
        from fedinspect.models.torch.network import TorchNetwork

        return TorchModel(TorchNetwork(built, x, task, output), trains)
    if not is_keras(built):
        kind = f"{type(built).__module__.partition('.')[0]}.{type(built).__name__}"
        raise InputError(f"The model must be a Keras 3 model or a PyTorch module, not a {kind}.")
    from fedinspect.models.keras.adapter import KerasNetwork
    from fedinspect.models.keras.model import KerasModel

    network = KerasNetwork(
        built, x, task, output=output, one_hot=one_hot, rebuild=rebuild, trains=trains
    )
    return KerasModel(network, network.initial)
