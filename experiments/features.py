"""Each feature on a small input and a large one: the whole command, and a warm call in Python."""

import os
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, imdb

import fedinspect

HERE = Path(__file__).parent
MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
BASE = "distilbert/distilbert-base-uncased"
Work = tuple[list[object], Callable[..., object]]
"""The command's arguments, and the same as a call."""


def run(config: Path, settings: dict) -> Work:
    options = [f"--set={key}={value}" for key, value in settings.items()]
    return ["run", config, *options], partial(fedinspect.run, config, settings=settings)


def table(
    rows: int, columns: int, classes: int, clients: int, rest: str, folder: Path, given: Namespace
) -> Work:
    random = np.random.default_rng(given.first_seed)
    x = random.normal(size=(rows, columns)).round(3)
    label = (x[:, :20] @ random.normal(size=(20, classes))).argmax(axis=1)
    own = pd.DataFrame({"label": label, "site": random.integers(clients, size=rows)})
    pd.DataFrame(x).add_prefix("x").join(own).to_csv(folder / "rows.csv", index=False)
    (folder / "run.toml").write_text(f'[data]\nsource = "rows.csv"\nclient = "site"\n{rest}')
    return run(folder / "run.toml", {})


def hospitals(folder: Path, given: Namespace) -> Work:
    return run(HERE / "heart.toml", {"data.source": str(given.heart)})


def app(clients: int, folder: Path, given: Namespace) -> Work:
    return run(HERE / "apps/sklearn", {"federation.clients": clients})


def exact(count: int, folder: Path, given: Namespace) -> Work:
    rows = imdb(given.imdb).sort_values("origin")[["text", "origin"]]
    files = folder / "candidates.csv", folder / "proxy.csv"
    rows[:count].to_csv(files[0], index=False)
    rows[-count:].to_csv(files[1], index=False)
    line = ["inspect", MODEL, "--base", BASE, "--exact", "--candidates", files[0], "--proxy"]
    return [*line, files[1]], partial(fedinspect.inspect, MODEL, *files, base=BASE, exact=True)


ONLY = '[contribution]\nscores = ["{}"]'.format
PRIVATE = "[federation]\nprivacy = { clipping_norm = 1.0, total_epsilon = 8.0 }"
CASES = {
    "hospitals": hospitals,
    **{f"retrained-{n}": partial(table, 300 * n, 30, 3, n, ONLY("retrained")) for n in (5, 50)},
    **{f"worth-{n}": partial(table, 300 * n, 30, 20, n, ONLY("worth")) for n in (20, 200)},
    **{f"private-{n}": partial(table, 30 * n, 30, 3, n, PRIVATE) for n in (50, 500)},
    **{f"wide-{n}": partial(table, 1000, n, 3, 5, "[contribution]") for n in (1200, 12_000)},
    **{f"app-{n}": partial(app, n) for n in (4, 40)},
    **{f"exact-{n}": partial(exact, n) for n in (2000, 20_000)},
}


def command(line: list[object], out: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory in GiB."""
    words = [sys.executable, "-m", "fedinspect", *map(str, line), "--out", str(out)]
    began, process = time.perf_counter(), subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{words} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 2**20


if __name__ == "__main__":
    given = arguments(__doc__, CASES, seeds=1)
    with tempfile.TemporaryDirectory() as scratch:
        folders = {name: Path(tempfile.mkdtemp(dir=scratch)) for name in given.cases}
        works, commands = {}, {}
        # The commands come first, since a child's peak memory starts at its parent's size.
        for name, folder in folders.items():
            works[name] = CASES[name](folder, given)
            commands[name] = command(works[name][0], folder / "command")
        fedinspect.run({"data": {"source": "digits"}}, out=Path(scratch, "imports"))
        for name, (_, call) in works.items():
            began = time.perf_counter()
            call(out=folders[name] / "call")
            print(
                f"{name}: the command {commands[name][0]:.1f} s and {commands[name][1]:.2f} GiB; "
                f"the call {time.perf_counter() - began:.1f} s",
                flush=True,
            )
