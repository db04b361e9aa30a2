"""Findings, shares and every score, against retraining with new seeds and on unseen rows."""

import time
from argparse import Namespace
from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
from harness import Measures, arguments, over_seeds
from splits import EIGHT, FASHION, SLOW, TWO_CLASSES, Federation, cnn, federation

import fedinspect
from fedinspect.contribution.totals import misallocation

ROUNDS = (4, 20, 60)
SCORES = ["retrained", "worth", "shapley", "path", "i1i", "l1o", "eee"]
CHECK_SEEDS = 3
CLEAR_HARM = 0.03


def run(split: Federation, model: str, rounds: int, seed: int, **settings) -> fedinspect.Result:
    usual = {
        "seed": seed,
        "federation.rounds": rounds,
        "training": {"optimizer": "sgd", "learning_rate": 0.1, "batch_size": 16},
    }
    return fedinspect.run(
        {},
        data=split.clients,
        validation=split.validation,
        model=cnn if model == "cnn" else model,
        settings=usual | settings,
        progress=False,
    )


def exact(split: Federation) -> int:
    return 2 ** len(split.clients) + 2 * (len(split.clients) + 1)


def checked(split: Federation, model: str, rounds: int, seed: int) -> np.ndarray:
    """Each client's `without`, from new seeds and on the test rows."""
    unseen, count = Federation(split.clients, split.test, split.test), len(split.clients)
    contribution = {
        "scores": ["retrained"],
        "repeats": CHECK_SEEDS,
        "federations": CHECK_SEEDS * (count + 1),
    }
    settings = {"contribution": contribution, "federation.secure": False}
    result = run(unseen, model, rounds, 10_000 + seed, **settings)
    return np.array([client.without.value for client in result.clients])


def against_retraining(name: str, seed: int, given: Namespace) -> Measures:
    """Misallocations are means over the models and the rounds, and the rest are counts."""
    split, counts, wrong = federation(name, seed, given), Counter(), []
    rows = np.array([len(y) for _, y in split.clients], float)
    models = ["logistic", "mlp"]
    for model in models:
        values = {}
        for rounds in ROUNDS:
            contribution = {"scores": SCORES, "federations": exact(split)}
            result = run(split, model, rounds, seed, contribution=contribution)
            frame, truth = result.to_frame(), checked(split, model, rounds, seed)
            harmed, values[rounds] = frame["finding"] == "harmed", frame
            clear = truth >= CLEAR_HARM
            counts.update({
                "harmed": harmed.sum(),
                "harmed, but doesn't": (harmed & (truth <= 0)).sum(),
                "harms by 3 points": clear.sum(),
                "and found": (clear & harmed).sum(),
                "and worth below 0": (clear & (frame["worth"] < 0)).sum(),
                "harms by 6 points": (truth >= 2 * CLEAR_HARM).sum(),
                "and found too": ((truth >= 2 * CLEAR_HARM) & harmed).sum(),
                "intervals": len(truth),
                "cover": ((frame["without_low"] <= truth) & (truth <= frame["without_high"])).sum(),
            })  # fmt: skip
            rivals = {"equal": rows**0, "rows": rows} | {s: frame[s].to_numpy() for s in SCORES[1:]}
            exact_values = frame["retrained"].to_numpy()
            wrong.append({s: misallocation(v, exact_values) for s, v in rivals.items()})
        for score in ("retrained", "worth"):
            moved = misallocation(values[20][score].to_numpy(), values[60][score].to_numpy())
            counts[f"{score}, 20 against 60"] += moved / len(models)
    return dict(pd.DataFrame(wrong, dtype=float).mean()) | counts


def cheating(kind: str, seed: int, given: Namespace) -> Measures:
    """The cheat's score over the mean of the others', among like clients."""
    settings = {
        "contribution.scores": ["worth", "path"],
        "federation.misbehaviour": [{"client": 0, "kind": kind}],
    }
    result = run(federation("even", seed, given), "mlp", 20, seed, **settings)
    return {name: s.values[0] / np.mean(s.values[1:]) for name, s in result.contribution.items()}


def stack_speed(seed: int, given: Namespace) -> Measures:
    """Exact `retrained` for 8 clients, and a run of each coalition, plain and secure; all warm."""
    usual = {"seed": seed, "data.source": "digits", "model.name": "mlp", "federation.clients": 8}
    usual |= {"federation.rounds": 20, "federation.secure": False}

    def seconds(**settings) -> float:
        began = time.perf_counter()
        fedinspect.run({}, settings=usual | settings, progress=False)
        return time.perf_counter() - began

    seconds()
    stack = seconds(contribution={"scores": ["retrained"], "federations": 255 + 18})
    outsiders = ([at for at in range(8) if code >> at & 1] for code in range(255))
    plain, secure = 0.0, 0.0
    for clients in outsiders:
        plain += seconds(**{"federation.exclude": clients})
        secure += seconds(**{"federation.exclude": clients, "federation.secure": len(clients) < 7})
    return {"stack, s": stack, "plain loop, s": plain, "loop at the defaults, s": secure}


def bert(seed: int, given: Namespace) -> Measures:
    """Five clients of unlike class mixes, of which the last has noisy labels."""
    config = {
        "seed": seed,
        "data": {"source": "imdb", "path": given.imdb, "rows": 2500, "validation": 500},
        "federation": {"clients": 5, "partition": "dirichlet", "alpha": 2.0},
        "contribution": {"scores": ["retrained", "worth", "path"], "federations": 37, "repeats": 2},
    }
    noise = {"federation.label_noise": [0, 0, 0, 0, 0.4]}
    return misplaced(fedinspect.run(config, model="small-bert", settings=noise, progress=False))


def convolutions(name: str, seed: int, given: Namespace) -> Measures:
    """A small CNN for ten rounds."""
    split = federation(name, seed, given)
    scores = {"scores": ["retrained", "worth", "path"], "federations": 63 + 7, "repeats": 2}
    return misplaced(run(split, "cnn", 10, seed, contribution=scores))


def misplaced(result: fedinspect.Result) -> Measures:
    frame = result.to_frame()
    frame["equal"], truth = 1.0, frame["retrained"].to_numpy()
    return {
        name: misallocation(frame[name].to_numpy(float), truth)
        for name in ("equal", "rows", "worth", "path")
    }


SPLITS = {name: partial(against_retraining, name) for name in (*EIGHT, *TWO_CLASSES, *SLOW)}
CASES = SPLITS | {
    "tripled": partial(cheating, "scale"),
    "replayed": partial(cheating, "replay"),
    "stack-speed": stack_speed,
    "bert": bert,
    **{name: partial(convolutions, name) for name in FASHION},
}


def main() -> None:
    tables = dict(over_seeds(CASES, arguments(__doc__, CASES, seeds=5)))
    for name in tables.keys() - SPLITS.keys():
        print(f"\n{name}\n{tables.pop(name).agg(['mean', 'std']).T.round(3)}")
    if tables:
        runs = pd.concat(tables, names=["split", "seed"])
        counted = runs.loc[:, "harmed":"cover"]
        shares = 100 * runs.drop(columns=counted.columns)
        print(
            f"\nMisallocation, %\n{shares.groupby('split', sort=False).mean().round(1).to_string()}"
        )
        print(shares.groupby("seed").mean().agg(["mean", "std"]).round(1).to_string())
        print(
            f"\nClients\n{counted.groupby('split', sort=False).sum().to_string()}\n{counted.sum()}"
        )


if __name__ == "__main__":
    main()
