"""A PyTorch module as a function of one flat vector, usable from any thread."""

import copy
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedinspect.arrays import Array, Inputs, Layout, each_input, flat_dtype, flatten
from fedinspect.errors import InputError
from fedinspect.models.output_kind import gives_probabilities
from fedinspect.models.tasks import Classification, Multilabel, Task

_SAMPLE_ROWS = 4
_SMALLEST_PROBABILITY = 1e-30


class TorchNetwork:
    """The user's module is never changed: each thread works on a copy of its own."""

    def __init__(self, module: torch.nn.Module, x: Inputs, task: Task, output: str | None) -> None:
        self.task, self._input_names = task, x.dtype.names
        self._local = threading.local()
        self.template = copy.deepcopy(module).cpu().eval()
        floats = [p.dtype for p in self.template.parameters() if p.is_floating_point()]
        self.dtype = floats[0] if floats else torch.float32
        self._takes_ids = any(
            isinstance(one, torch.nn.Embedding | torch.nn.EmbeddingBag) for one in module.modules()
        )
        self.sample = each_input(x[:_SAMPLE_ROWS])
        if any(one.dtype == object for one in self.sample):
            raise InputError("A PyTorch module takes numbers. Turn the texts into token ids first.")
        self.row_cost = self._first_pass()
        arrays = {key: _numpy(value) for key, value in self.template.state_dict().items()}
        self.layout = Layout.of(arrays)
        self.initial = flatten(list(arrays.values()), flat_dtype(arrays.values()))
        self.probabilities = gives_probabilities(
            task, self.initial, self._raw_outputs, self._slope, output
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_local": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _local=threading.local())

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")

    @property
    def module(self) -> torch.nn.Module:
        """This thread's copy."""
        if not hasattr(self._local, "module"):
            self._local.module = copy.deepcopy(self.template).to(self.device)
        return self._local.module

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.tensor(array, device=self.device)

    def state(self, weights: torch.Tensor) -> dict[str, torch.Tensor]:
        """Flat weights as a `state_dict`, through which gradients flow."""
        pieces = zip(
            self.template.state_dict().items(), weights.split(self.layout.sizes), strict=True
        )
        return {
            key: (piece if own.is_floating_point() else piece.round()).view(own.shape).to(own.dtype)
            for (key, own), piece in pieces
        }

    def call(self, function: Callable[..., Any], x: Sequence[Array]) -> torch.Tensor:
        """A module's one output by (row, unit), for inputs in the form that the user gave."""
        device = next(iter(getattr(function, "parameters", self.module.parameters)())).device
        tensors = [torch.tensor(one, device=device) for one in x]
        tensors = [
            t.long() if self._takes_ids and not t.is_floating_point() else t.to(self.dtype)
            for t in tensors
        ]
        if self._input_names and self._input_names[0] != "0":
            outputs = function(**dict(zip(self._input_names, tensors, strict=True)))
        else:
            outputs = function(*tensors)
        outputs = getattr(outputs, "logits", outputs)
        if not isinstance(outputs, torch.Tensor):
            raise InputError("A module with several outputs is not supported. Give it one.")
        return outputs[:, None] if outputs.ndim == 1 else outputs

    def apply(self, weights: torch.Tensor, x: Sequence[Array]) -> torch.Tensor:
        """The module's own outputs, outside training."""
        module, state = self.module.eval(), self.state(weights)

        def forward(*inputs: Any, **named: Any) -> Any:
            return torch.func.functional_call(module, state, inputs, named, tie_weights=False)

        if not weights.requires_grad:
            return self.call(forward, x)
        # cuDNN's recurrent layers have no gradient outside training.
        with _DifferentiableStatistics(), torch.backends.cudnn.flags(enabled=False):
            return self.call(forward, x)

    def as_tasks(self, outputs: torch.Tensor) -> torch.Tensor:
        """The module's outputs as logits for each class or label, or as values."""
        outputs = outputs if outputs.dtype == torch.float64 else outputs.float()
        exclusive = isinstance(self.task, Classification) and outputs.shape[1] > 1
        if self.probabilities:
            odds_against = 0 if exclusive else (1 - outputs).clamp(_SMALLEST_PROBABILITY).log()
            outputs = outputs.clamp(_SMALLEST_PROBABILITY).log() - odds_against
        if isinstance(self.task, Classification) and not exclusive:
            return functional.pad(outputs, (1, 0))
        return outputs

    def log_likelihood(self, outputs: torch.Tensor, y: Array, unit_weights: Array) -> torch.Tensor:
        """Minus each row's loss, from the module's own outputs."""
        outputs, labels = self.as_tasks(outputs), self.tensor(y)
        if isinstance(self.task, Classification):
            return -functional.cross_entropy(outputs, labels.long(), reduction="none")
        if isinstance(self.task, Multilabel):
            return -functional.softplus(outputs * (1 - 2 * labels)).mean(-1)
        return -((outputs - labels).square() * self.tensor(unit_weights)).mean(-1)

    def _first_pass(self) -> float:
        """Builds lazy layers, and counts the multiplications in one row's pass."""
        from torch.utils.flop_counter import FlopCounterMode

        try:
            with torch.no_grad():
                self.call(self.template, self.sample)
                with FlopCounterMode(display=False) as counter:
                    self.call(self.template, self.sample)
        except InputError:
            raise
        except Exception as error:  # whatever a user's layers raise
            shapes = " and ".join(str(one.shape[1:]) for one in self.sample)
            raise InputError(f"The module can't take rows of shape {shapes}: {error}") from error
        return max(1.0, counter.get_total_flops() / 2 / len(self.sample[0]))

    def _raw_outputs(self, weights: Array) -> Array:
        with torch.no_grad():
            return _numpy(self.apply(self.tensor(weights), self.sample))

    def _slope(self, weights: Array) -> Array:
        at = self.tensor(weights).requires_grad_()
        return _numpy(torch.autograd.grad(self.apply(at, self.sample)[:, 0].mean(), at)[0])


class _DifferentiableStatistics(TorchFunctionMode):
    """BatchNorm written out, since PyTorch's own has no gradient for its running statistics."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), named: Any = None
    ) -> Any:
        named = named or {}
        if function is not functional.batch_norm or named.get("training"):
            return function(*arguments, **named)
        x, mean, variance = arguments
        shape = (-1, *[1] * (x.ndim - 2))
        x = (x - mean.view(shape)) * torch.rsqrt(variance.view(shape) + named["eps"])
        x = x if named["weight"] is None else x * named["weight"].view(shape)
        return x if named["bias"] is None else x + named["bias"].view(shape)


def _numpy(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().cpu()
    return np.asarray(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)
