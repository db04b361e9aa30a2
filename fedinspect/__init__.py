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
    from fedinspect.pipeline import inspect, run
    from fedinspect.result import Result
    from fedinspect.run_folder import load, load_sweep
    from fedinspect.simulation.standalone import score
    from fedinspect.sweeps import sweep

__all__ = [
    "Config",
    "InputError",
    "Result",
    "inspect",
    "load",
    "load_sweep",
    "run",
    "score",
    "sweep",
]

# Imported on first use, so that `fedinspect --help` answers at once.
_HOMES = {
    "Config": "config",
    "InputError": "errors",
    "Result": "result",
    "inspect": "pipeline",
    "load": "run_folder",
    "load_sweep": "run_folder",
    "run": "pipeline",
    "score": "simulation.standalone",
    "sweep": "sweeps",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fedinspect' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fedinspect.{_HOMES[name]}"), name)
