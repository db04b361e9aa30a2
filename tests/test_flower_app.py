"""Our strategy and mod in an ordinary Flower app, on a real SuperLink and SuperNodes."""

import os
import sys
from pathlib import Path

import pytest
from tiny import ROOT, can_isolate, isolated


@pytest.mark.skipif(not can_isolate(), reason="its fixed ports need a network namespace")
def test_the_example_runs():
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = isolated(["bash", ROOT / "experiments/flower_app/run.sh"], env={"PATH": path})
    assert "mean 2.0 products [5, 15]" in done.stdout
