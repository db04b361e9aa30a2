"""Federated learning on Flower: who contributed what, and what the model was trained on."""

import importlib
import os
from typing import TYPE_CHECKING, Any

# Flower reads these as it is imported.
os.environ.setdefault("FLWR_TELEMETRY_ENABLED", "0")
os.environ.setdefault("FLWR_DISABLE_UPDATE_CHECK", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

if TYPE_CHECKING:
    from fedinspect.config import Config
    from fedinspect.errors import InputError
    from fedinspect.objectives import objective
    from fedinspect.pipeline import inspect, run
    from fedinspect.report.result import Result, Sweep
    from fedinspect.standalone import score
    from fedinspect.stored import load, load_sweep
    from fedinspect.sweeps import sweep

__all__ = [
    "Config",
    "InputError",
    "Result",
    "Sweep",
    "inspect",
    "load",
    "load_sweep",
    "objective",
    "run",
    "score",
    "sweep",
]

# Imported on first use, so that `fedinspect --help` answers at once.
_HOMES = {
    "Config": "config",
    "InputError": "errors",
    "Result": "report.result",
    "Sweep": "report.result",
    "objective": "objectives",
    "inspect": "pipeline",
    "load": "stored",
    "load_sweep": "stored",
    "run": "pipeline",
    "score": "standalone",
    "sweep": "sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedinspect' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedinspect.{_HOMES[name]}"), name)
