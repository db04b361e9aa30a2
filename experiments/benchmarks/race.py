"""Runs a benchmark's contenders, each in a process of its own, and compares them.

They take their laps in turn, so that a machine whose speed drifts is alike for all.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path

Contender = Callable[[argparse.Namespace], dict]
"""Gives `seconds`, a list of timings of the same work, and anything else that is worth showing."""

# Flower's Ray probes cloud addresses, so it runs in a network that has only loopback.
_ISOLATED = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_PROCESSES = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
_LAP = "a lap has ended"


class Laps:
    """Times from one call to the next, less any wait for the other contenders."""

    in_race = False

    def __init__(self) -> None:
        self._starts: list[float] = []
        self._ends: list[float] = []

    def __call__(self) -> None:
        self._ends.append(time.perf_counter())
        if self.in_race:
            print(_LAP, flush=True)
            input()
        self._starts.append(time.perf_counter())

    @property
    def warm(self) -> list[float]:
        """Without the first lap, which compiles and starts workers."""
        return [b - a for a, b in zip(self._starts[1:-1], self._ends[2:], strict=True)]


def timed(work: Callable[[], object], times: int) -> list[float]:
    """After one untimed call."""
    laps = Laps()
    for _ in range(times + 1):
        laps()
        work()
    laps()
    return laps.warm


def race(
    description: str | None,
    contenders: dict[str, Contender],
    size: int,
    rounds: int | None = None,
    kinds: tuple[str, ...] = (),
) -> None:
    """The first contender is the one that the others are compared with."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--imdb", type=Path, help="IMDb as a table with text, label and movie")
    parser.add_argument("--pfl", help="the Python of an environment with pfl and transformers")
    if kinds:
        parser.add_argument("--kind", choices=kinds, default=kinds[0])
    parser.add_argument("--size", type=int, default=size)
    if rounds:
        parser.add_argument("--rounds", type=int, default=rounds, help="the first is untimed")
    parser.add_argument("--turns", type=int, default=2)
    parser.add_argument("--only", nargs="+", default=list(contenders), choices=list(contenders))
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        Laps.in_race = True
        found = contenders[given.inside](given)
        peak = max(resource.getrusage(who).ru_maxrss for who in _PROCESSES) // 1024
        print(json.dumps(found | {"peak MiB": peak}))
        return
    runs: dict[str, list[dict]] = {name: [] for name in given.only if given.pfl or name != "pfl"}
    for _ in range(given.turns):
        for step in zip_longest(*(_run(name, given) for name in runs)):
            for found, result in zip(runs.values(), step, strict=True):
                found += [result] if result else []
    first = None
    for name, found in runs.items():
        seconds = [lap for turn in found for lap in turn.pop("seconds")]
        median = statistics.median(seconds)
        first = first or median
        print(
            f"{name}: {median:.4g} s ({min(seconds):.4g} to {max(seconds):.4g}), "
            f"{median / first:.2f}x, {found[-1]}"
        )


def _run(name: str, given: argparse.Namespace) -> Iterator[dict | None]:
    """A contender's process, which takes a lap at each step. The last step gives its result."""
    line = [given.pfl if name == "pfl" else sys.executable, *sys.argv, "--inside", name]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as errors:
        environment = os.environ | {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
        if name == "flower":
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            models = os.environ.get("HF_HOME", os.path.expanduser("~/.cache/huggingface"))
            environment |= {
                "HOME": home,
                "HF_HOME": models,
                "HF_HUB_OFFLINE": "1",
                "RAY_USAGE_STATS_ENABLED": "0",
            }
            environment |= {
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
                "PYTHONPATH": str(Path(__file__).parent),
            }
            line = _ISOLATED + line
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(line, text=True, env=environment, **pipes) as process:
            for printed in process.stdout:
                if _LAP in printed:
                    yield None
                    print(file=process.stdin, flush=True)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{name} failed:\n{errors.read()[-3000:]}")
    yield json.loads(printed)
