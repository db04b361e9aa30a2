"""Changes to a thread's copy of a module that make it faster on a CPU, and nothing else."""

import torch
from torch import nn


class OwnDropout(nn.Dropout):
    """Dropout that draws from its own generator, so that clients can train side by side."""

    generator: torch.Generator | None = None

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not (self.training and 0 < self.p < 1):
            return super().forward(input)
        draws = torch.empty_like(input, dtype=torch.float32).uniform_(generator=self.generator)
        return input * draws.ge_(self.p).div_(1 - self.p).to(input.dtype)


def seed_dropout(module: nn.Module, seed: int) -> None:
    """Give its plain dropout layers a generator with that seed."""
    generator = torch.Generator().manual_seed(seed)
    for layer in module.modules():
        if type(layer) in (nn.Dropout, OwnDropout):
            layer.__class__ = OwnDropout
            vars(layer)["generator"] = generator


def with_channels_last(module: nn.Module) -> None:
    """The layout that oneDNN's convolutions prefer. A `view` of their output then fails."""
    for layer in module.modules():
        if type(layer) is nn.Conv2d:
            layer.to(memory_format=torch.channels_last)
