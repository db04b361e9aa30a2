"""What the experiment scripts share: their command line, and a table over seeds."""

import argparse
import json
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

from fedinspect.config import DataConfig
from fedinspect.data.sources import load_table

Measures = Mapping[str, float | None]
Experiment = Callable[[int, argparse.Namespace], Measures]


def arguments(
    description: str | None, cases: Mapping[str, object], seeds: int
) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(cases)}")
    parser.add_argument("--imdb", type=Path, help="a local copy of IMDb; by default a download")
    parser.add_argument("--heart", type=Path, help="the four hospitals' table")
    parser.add_argument("--sst2", type=Path, help="SST-2 as Parquet, with split and text")
    parser.add_argument("--newsgroups", type=Path, help="20 Newsgroups: text, label and author")
    parser.add_argument("--fashion", type=Path, help="a folder with Fashion-MNIST's idx files")
    parser.add_argument("--seeds", type=int, default=seeds)
    parser.add_argument(
        "--first-seed", type=int, default=1, help="100 and up were used in development"
    )
    parser.add_argument("--jobs", type=int, default=1, help="processes, which keep more cores busy")
    given = parser.parse_args()
    if unknown := set(given.cases) - cases.keys():
        parser.error(f"unknown case {unknown.pop()}")
    given.cases = given.cases or list(cases)
    return given


def over_seeds(
    cases: Mapping[str, Experiment], given: argparse.Namespace
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each case's measures, a seed to a row. Each row also goes to stderr as it comes."""
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    if given.jobs > 1:
        os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("spawn")) as pool:
        pending = {
            name: [pool.submit(cases[name], seed, given) for seed in seeds] for name in given.cases
        }
        for name, runs in pending.items():
            rows = []
            for seed, run in zip(seeds, runs, strict=True):
                rows.append(run.result())
                print(
                    json.dumps({"case": name, "seed": seed, **rows[-1]}, default=float),
                    file=sys.stderr,
                )
            yield name, pd.DataFrame(rows, seeds, dtype=float)


def main(description: str | None, cases: Mapping[str, Experiment], seeds: int) -> None:
    for name, table in over_seeds(cases, arguments(description, cases, seeds)):
        summary = table.agg(["mean", "std", "min", "max"]).T
        print(
            f"\n{name}, {len(table)} seeds\n{summary.to_string(float_format='{:.4f}'.format)}",
            flush=True,
        )


def imdb(path: Path | None) -> pd.DataFrame:
    table = load_table(DataConfig(source="imdb", path=path)).without_repeated_texts()
    return pd.DataFrame({"text": table.texts, "label": table.labels, "origin": table.origins})
