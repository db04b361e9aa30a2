"""An unchanged PyTorch app with SIZE clients: our whole command, and Flower's simulation."""

import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from race import race

ROOT = Path(__file__).resolve().parents[2]
APP = ROOT / "experiments/apps/pytorch"


def whole(*line: object) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        subprocess.run(
            [sys.executable, *map(str, line)], cwd=scratch, capture_output=True, check=True
        )
        return {"seconds": [time.perf_counter() - began]}


def ours(given: Namespace) -> dict:
    """Like Flower's, without secure aggregation, and with only the score that costs least."""
    settings = [f"federation.clients={given.size}", "federation.secure=false"]
    settings.append("contribution.scores=['i1i']")
    return whole("-m", "fedinspect", "run", APP, *(f"--set={one}" for one in settings))


def flower(given: Namespace) -> dict:
    return whole(ROOT / "tests/programs/flower_apps.py", ".", given.size, APP)


if __name__ == "__main__":
    race(__doc__, {"ours": ours, "flower": flower}, size=100)
