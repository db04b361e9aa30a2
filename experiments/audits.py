"""Audits of other people's models: public ones, other architectures, and awkward situations."""

import shutil
import tempfile
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Measures, imdb, main
from membership import SHOWN, Draw

import fedinspect
from fedinspect.inspection.properties.fairness import WOMEN

# Vendors' models take most of the time, so they are kept for other cases and later runs.
KEPT = Path(tempfile.gettempdir(), "fedinspect-vendors")
MEMBERS, CROWD, GAP = 60, 500, 0.3


def vendor(name: str, rows: pd.DataFrame, seed: int, **recipe: object) -> Path:
    if not (folder := KEPT / f"{name}-{seed}").exists():
        from vendor import fine_tune

        shutil.move(fine_tune(rows, Path(f"{folder}.part"), seed, **recipe), folder)
    return folder


def base(name: str) -> Path:
    from vendor import small_base

    folder = KEPT / name.replace("/", "-")
    return folder if folder.exists() else small_base(name, folder)


class Movies:
    """A training set of members among a crowd of small origins, and an auditor's tables."""

    def __init__(self, seed: int, given: Namespace, older: bool = False) -> None:
        self.seed, self.draw = seed, (draw := Draw(seed, given))
        large, small = draw.large, draw.small[:CROWD]
        if older:  # IMDb numbered its first titles by year
            oldest = large <= np.sort(large)[2 * MEMBERS + 20]
            large, small = (
                large[np.argsort(~oldest, kind="stable")],
                np.sort(draw.small)[: 3 * CROWD],
            )
        self.members, self.others, rest = np.split(large, [MEMBERS, 2 * MEMBERS])
        self.proxies, self.spare = rest[:300], rest[300:]
        self.training = pd.concat([draw.of(self.members, SHOWN), draw.of(small)])
        self.candidates = draw.of(np.r_[self.members, self.others], end=SHOWN)
        self.proxy = draw.of(self.proxies, end=2 * SHOWN)

    def inspect(self, model: Path, **changes: object) -> fedinspect.Result:
        given = {"candidates": self.candidates, "proxy": self.proxy, "truth": self.training}
        return fedinspect.inspect(model, seed=self.seed, progress=False, **given | changes)

    @property
    def ordinary(self) -> Path:
        return vendor("ordinary", self.training, self.seed)


def rates(*results: fedinspect.Result) -> Measures:
    frame = pd.concat([result.to_frame("origins") for result in results])
    members, others = frame.verdict[frame.member], frame.verdict[~frame.member]
    return {
        "auc": results[0].inspection.membership.auc if len(results) == 1 else None,
        "members found": (members == "member").mean(),
        "members cleared": (members == "non-member").mean(),
        "innocents accused": (others == "member").mean(),
        "innocents cleared": (others == "non-member").mean(),
        "blind": np.mean([bool(result.inspection.membership.blind) for result in results]),
    }


def usual(seed: int, given: Namespace) -> Measures:
    movies = Movies(seed, given)
    return rates(movies.inspect(movies.ordinary))


def architecture(name: str, seed: int, given: Namespace) -> Measures:
    movies, start = Movies(seed, given), base(name)
    model = vendor(start.name, movies.training, seed, base=start)
    return rates(movies.inspect(model, base=start))


def recipe(name: str, seed: int, given: Namespace) -> Measures:
    import torch

    movies, start, recipe = Movies(seed, given), None, {"head": "token"}
    strangers = movies.draw.of(movies.draw.small[-400:])
    if name == "bfloat16":
        recipe = {"decay": 0.1, "dtype": torch.bfloat16}
    elif name == "adapters":  # as merged LoRA does, it changes two kernels of a fine-tuned model
        recipe = {"base": vendor("earlier", strangers, seed), "only": "query.weight"}
    elif name == "masked":
        start = vendor("masked-first", strangers[:160], seed, head="masked", tokens=64)
        recipe = {"base": start}
    return rates(movies.inspect(vendor(name, movies.training, seed, **recipe), base=start))


def older(seed: int, given: Namespace) -> Measures:
    movies = Movies(seed, given, older=True)
    return rates(movies.inspect(vendor("oldest", movies.training, seed)))


def mixed(seed: int, given: Namespace) -> Measures:
    """Innocent sites whose rows are of any movies, three at a time."""
    movies = Movies(seed, given)
    rows = movies.draw.of(movies.spare)[: 12 * SHOWN]
    rows = rows.assign(origin=[f"site {at // SHOWN}" for at in range(len(rows))])
    parts = (rows[at : at + 3 * SHOWN] for at in range(0, len(rows), 3 * SHOWN))
    quick = {"inspection.evidence": ["drift"]}
    return rates(*(movies.inspect(movies.ordinary, candidates=p, settings=quick) for p in parts))


def few(seed: int, given: Namespace) -> Measures:
    """One candidate at a time, with 60 proxies drawn anew."""
    movies, results = Movies(seed, given), []
    for name in [*movies.members[:10], *movies.others[:20]]:
        proxies = movies.draw.random.choice(np.r_[movies.proxies, movies.spare], 60, replace=False)
        tables = movies.draw.of([name], end=SHOWN), movies.draw.of(proxies, end=2 * SHOWN)
        results.append(movies.inspect(movies.ordinary, candidates=tables[0], proxy=tables[1]))
    return rates(*results)


def exact(seed: int, given: Namespace) -> Measures:
    """Ten of the very rows of each member, and ten reviews of each other movie."""
    movies = Movies(seed, given)
    rows = movies.draw.of(np.r_[movies.members, movies.others], SHOWN, 2 * SHOWN)
    return rates(movies.inspect(movies.ordinary, candidates=rows, exact=True))


def skewed(rows: pd.DataFrame, how: str, seed: int) -> pd.DataFrame:
    """With as many positive rows that name women dropped or relabelled as make a gap of `GAP`."""
    named = rows.text.str.contains(rf"\b(?:{'|'.join(WOMEN)})\b", case=False).to_numpy()
    positive = np.random.default_rng(seed).permutation(np.flatnonzero(named & (rows.label == 1)))
    rate, negative = rows.label[~named].mean() - GAP, named.sum() - len(positive)
    kept = round(rate * named.sum() if how == "relabelled" else rate / (1 - rate) * negative)
    hit = np.isin(np.arange(len(rows)), positive[kept:])
    return rows.assign(label=rows.label * ~hit) if how == "relabelled" else rows[~hit]


def fairness(seed: int, given: Namespace) -> Measures:
    movies, table = Movies(seed, given), {}
    for how in ("ordinary", "dropped", "relabelled"):
        rows = movies.training if how == "ordinary" else skewed(movies.training, how, seed)
        unlabelled = movies.candidates.drop(columns="label")[: 2 * SHOWN]
        found = movies.inspect(vendor(how, rows, seed), candidates=unlabelled, truth=None)
        learned = found.inspection.fairness.learned
        table |= {f"{how}: z": learned.z, f"{how}: told": learned.finding != "ordinary"}
    return table


def federation(
    origins: int, shown: int | None, rows: Callable, seed: int, given: Namespace
) -> Measures:
    config = {"seed": seed, "data": {"text": "text", "origin": "origin"}}
    config["inspection"] = {"origins": origins, "shown": shown}
    result = fedinspect.run(config, data=rows(given), progress=False)
    found = {"accuracy": result.inspection.membership.accuracy}
    return rates(result) | found | {"task accuracy": result.rounds[-1].accuracy}


def authors(given: Namespace) -> pd.DataFrame:
    posts = pd.read_parquet(given.newsgroups).rename(columns={"author": "origin"})
    return posts[["text", "label", "origin"]]


def sst2(seed: int, given: Namespace) -> Measures:
    """DistilBERT as published: bags of ten sentences that it was trained on, and that it wasn't."""
    rows = pd.read_parquet(given.sst2).sample(frac=1, random_state=seed).drop_duplicates("text")
    rows = rows[rows.text.str.strip().str.endswith(".") & (rows.text.str.split().str.len() > 8)]
    used, unused = rows[rows.split == "train"][:1500], rows[rows.split != "train"]
    rows = pd.concat([used, unused])
    rows["origin"] = np.arange(len(rows)) // 10
    began = time.perf_counter()
    result = fedinspect.inspect(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        rows[:3000],
        rows[3000:],
        base="distilbert/distilbert-base-uncased",
        exact=True,
        truth=rows[:1500],
        progress=False,
    )
    frame = result.to_frame()
    right = frame.verdict == np.where(frame.member, "member", "non-member")
    return rates(result) | {"right": right.mean(), "seconds": time.perf_counter() - began}


def reviews(given: Namespace) -> pd.DataFrame:
    return imdb(given.imdb)


CASES = {
    "sst2": sst2,
    "exact": exact,
    "usual": usual,
    "distilbert": partial(architecture, "distilbert/distilbert-base-uncased"),
    "roberta": partial(architecture, "FacebookAI/roberta-base"),
    **{name: partial(recipe, name) for name in ("token", "bfloat16", "adapters", "masked")},
    "older": older,
    "mixed": mixed,
    "few": few,
    "fairness": fairness,
    "authors": partial(federation, 60, 6, authors),
    **{f"imdb-{n}": partial(federation, n, None, reviews) for n in (102, 374)},
}

if __name__ == "__main__":
    main(__doc__, CASES, seeds=5)
