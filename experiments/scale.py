"""Time and peak memory of large runs, each in a process of its own, and a run that is killed."""

import json
import multiprocessing
import random
import resource
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments
from sklearn.datasets import load_digits

import fedinspect
from fedinspect.config import DataConfig
from fedinspect.data.generated import generate_reviews
from fedinspect.data.sources import load_table


def digits(clients: int, scores: list | None, given: Namespace, **federation: object) -> dict:
    x, y = load_digits(return_X_y=True)
    rows = np.random.default_rng(0).integers(len(y), size=32 * clients)
    config = {
        "federation": {"clients": clients, **federation},
        "contribution": scores and {"scores": scores},
    }
    with tempfile.TemporaryDirectory() as out:
        result = fedinspect.run(
            config, data=(x[rows] / 16, y[rows]), validation=(x / 16, y), model="mlp", out=out
        )
        size = Path(out, "result.json").stat().st_size / 1e6
    return {
        "result.json, MB": size,
        "failed rounds": sum(bool(summary.failure) for summary in result.rounds),
        **result.seconds,
    }


def bert_clients(given: Namespace) -> dict:
    data = {"source": "imdb", "path": given.imdb, "rows": 1800, "validation": 200}
    config = {
        "data": data,
        "federation": {"clients": 100, "rounds": 1},
        "contribution": {"scores": ["path"]},
    }
    return fedinspect.run(config).seconds


def images(given: Namespace) -> dict:
    data = {"source": "fashion-mnist", "path": given.fashion}
    config = {"data": data, "federation": {"clients": 100, "rounds": 1}}
    return fedinspect.run(config | {"contribution": {"scores": ["path"]}}).seconds


def table(rows: int, given: Namespace) -> dict:
    values = np.random.default_rng(0).integers(10**4, size=(rows, 10)) / 100
    with tempfile.TemporaryDirectory() as scratch:
        frame = pd.DataFrame(values).assign(kind="a", label=np.arange(rows) % 2)
        frame.to_csv(f"{scratch}/rows.csv", index=False)
        began = time.perf_counter()
        load_table(DataConfig(source=f"{scratch}/rows.csv"))
    return {"loading": time.perf_counter() - began}


def candidates(count: int, given: Namespace) -> dict:
    rows = generate_reviews(count + 600, seed=given.first_seed)
    film, turn = rows.origin.factorize()[0], rows.groupby("origin").cumcount()
    training = rows[(film < 100) & (turn >= 10)]
    model = fedinspect.run({"data": {"text": "text"}}, data=training).model
    asked, settings = rows[(film < count) & (turn < 10)], {"inspection.cache": False}
    result = fedinspect.inspect(
        model, asked, rows[film >= count], truth=training, settings=settings
    )
    found = result.inspection.membership
    return {**result.seconds, "auc": found.auc, "false positives": found.false_positive_rate}


def killed(given: Namespace) -> dict:
    """SIGKILL at 20 random moments after a resumed run has begun to write."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "run.toml").write_text(
            '[data]\nsource = "digits"\n[model]\nname = "mlp"\n[contribution]\n'
            '[federation]\nrounds = 150\nstrategy = "fedadam"\ndropout = 0.1\nfraction = 0.8\n'
        )
        line = [sys.executable, "-m", "fedinspect", "run", "run.toml", "--resume", "--out"]
        state, kills = Path(scratch, "killed/checkpoint/state.npz"), 0
        for _ in range(20):
            began = time.time()
            process = subprocess.Popen([*line, "killed"], cwd=scratch, stdout=subprocess.DEVNULL)
            while process.poll() is None and not (state.exists() and state.stat().st_mtime > began):
                time.sleep(0.01)
            time.sleep(random.uniform(0, 0.3))
            kills += process.poll() is None
            process.kill()
            process.wait()
        results = []
        for out in ("killed", "alone"):
            subprocess.run([*line, out], cwd=scratch, stdout=subprocess.DEVNULL, check=True)
            results.append(
                json.loads(Path(scratch, out, "result.json").read_text()) | {"seconds": None}
            )
    return {"kills": kills, "equal": results[0] == results[1]}


CASES = {
    **{f"dropouts-{n}": partial(digits, n, None, rounds=1, dropout=0.3) for n in (100, 1000)},
    "sampled-10000": partial(digits, 10_000, ["path"], rounds=4, fraction=0.01),
    **{f"plain-{n}": partial(digits, n, None, rounds=2, secure=False) for n in (1000, 10_000)},
    **{f"rounds-{n}": partial(digits, 10, ["path", "i1i"], rounds=n) for n in (20, 200)},
    "scored-5000": partial(digits, 5000, ["path", "i1i", "l1o"], rounds=100, fraction=0.004),
    "path-100": partial(digits, 100, ["path"], rounds=4),
    "bert-100": bert_clients,
    "fashion-100": images,
    **{f"table-{n}": partial(table, n) for n in (100_000, 1_000_000)},
    **{f"candidates-{n}": partial(candidates, n) for n in (1000, 10_000)},
    "killed": killed,
}


def measured(name: str, given: Namespace) -> str:
    began, found = time.perf_counter(), CASES[name](given)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    details = ", ".join(f"{key} {value:.3g}" for key, value in found.items())
    return f"{name}: {time.perf_counter() - began:.1f} s, {peak:.2f} GiB; {details}"


if __name__ == "__main__":
    given = arguments(__doc__, CASES, seeds=1)
    for name in given.cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as own:
            print(own.submit(measured, name, given).result(), flush=True)
