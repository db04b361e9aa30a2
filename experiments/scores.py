"""The scores of a round's step against its exact Shapley values, under secure aggregation."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
from harness import Measures, main
from sklearn.metrics import roc_auc_score

import fedinspect
from fedinspect.contribution import Game, Round, shapley_values

EVERY = ["shapley", "i1i", "l1o", "eee", "fp", "ee", "path"]
MODELS = {"logistic": "breast-cancer", "mlp": "digits", "small-bert": "imdb"}


def run(
    model: str, seed: int, given: Namespace, scores: list, **federation: object
) -> fedinspect.Result:
    data = {"source": MODELS[model]}
    if model == "small-bert":
        data |= {"path": given.imdb, "rows": 3450, "validation": 250}
    config = {
        "seed": seed,
        "data": data,
        "federation": federation,
        "contribution": {"scores": scores},
    }
    return fedinspect.run(config, model=model, progress=False)


def agreement(result: fedinspect.Result) -> Measures:
    table = {}
    for name, score in result.contribution.items():
        if name != "shapley":
            table |= {
                f"{name} rank correlation": score.rank_correlation,
                f"{name} error": score.relative_error,
            }
    return table


def noisy(model: str, clients: int, noise: str, seed: int, given: Namespace) -> Measures:
    """Noise rises evenly from the first client to the last."""
    most = 0.5 if noise == "label" else {"logistic": 2.0, "mlp": 1.0}[model]
    levels = {f"{noise}_noise": np.linspace(0, most, clients).tolist()}
    scores = EVERY + ["peer"] * (clients >= 6)
    return agreement(run(model, seed, given, scores, clients=clients, **levels))


def bert_path(seed: int, given: Namespace) -> Measures:
    """Alone with Shapley, so that each bears the whole of its own cost."""
    noise = np.linspace(0, 0.5, 8).tolist()
    result = run("small-bert", seed, given, ["shapley", "path"], clients=8, label_noise=noise)
    return {
        **agreement(result),
        "path's share of Shapley's time": result.seconds["path"] / result.seconds["shapley"],
    }


def hospitals(seed: int, given: Namespace) -> Measures:
    settings = {"seed": seed, "data.source": given.heart, "contribution.scores": EVERY}
    return agreement(
        fedinspect.run(Path(__file__).with_name("heart.toml"), settings=settings, progress=False)
    )


def harmful(model: str, seed: int, given: Namespace) -> Measures:
    """Of 20 clients, one sends nothing, one flips its update and two have wrong labels."""
    plans = [{"client": 0, "kind": "free-rider"}, {"client": 1, "kind": "sign-flip"}]
    noise = [0, 0, 1.0, 0.6] + [0] * 16
    result = run(
        model, seed, given, [*EVERY, "peer"], clients=20, misbehaviour=plans, label_noise=noise
    )
    bad = np.arange(20) < 4
    return {
        f"{name} AUC": roc_auc_score(bad, -np.array(s.values, float))
        for name, s in result.contribution.items()
    }


def probation(seed: int, given: Namespace) -> Measures:
    """Accuracy after 20 rounds with 10 clients, of which two flip their updates."""
    table = {"clean": run("mlp", seed, given, ["path"], clients=10, rounds=20).rounds[-1].accuracy}
    for factor in (1, 3):
        plans = [{"client": at, "kind": "sign-flip", "factor": factor} for at in (0, 1)]
        for strategy in ("fedavg", "probation"):
            settings = {"clients": 10, "rounds": 20, "misbehaviour": plans, "strategy": strategy}
            result = run("mlp", seed, given, ["path"], **settings)
            table[f"{strategy}, times -{factor}"] = result.rounds[-1].accuracy
    return table


def cheating(kind: str, seed: int, given: Namespace) -> Measures:
    """The cheat's score over the mean of the others', of 8 like clients."""
    plans = [] if kind == "honest" else [{"client": 0, "kind": kind}]
    result = run("mlp", seed, given, [*EVERY, "peer"], clients=8, misbehaviour=plans)
    return {name: s.values[0] / np.mean(s.values[1:]) for name, s in result.contribution.items()}


def sampled(model: str, clients: int, budget: int, seed: int, given: Namespace) -> Measures:
    """Relative errors on the real games of four rounds, beside shapiq's estimators."""
    import shapiq

    peers = {
        "KernelSHAP, paired": partial(shapiq.KernelSHAP, pairing_trick=True),
        "KernelSHAP": shapiq.KernelSHAP,
        "SVARM": partial(shapiq.SVARM, pairing_trick=True),
        "kADDSHAP": partial(shapiq.kADDSHAP, pairing_trick=True),
        "permutations": shapiq.PermutationSamplingSV,
        "stratified": shapiq.StratifiedSamplingSV,
    }
    found: dict[str, list[float]] = {}

    def compare(round: Round) -> np.ndarray:
        exact = shapley_values(round.game, budget=2**clients).values
        ours = shapley_values(round.game, budget=budget, random_state=round.seed)
        estimates = {"ours": ours.values}
        centred = Game(clients, lambda rows: round.game(rows) - round.before)
        for name, peer in peers.items():
            values = peer(n=clients, random_state=round.seed).approximate(budget, centred)
            estimates[name] = [values[(at,)] for at in range(clients)]
        for name, values in estimates.items():
            found.setdefault(f"{name}, error %", []).append(
                100 * np.linalg.norm(values - exact) / np.linalg.norm(exact)
            )
        found.setdefault("coverage", []).append(
            np.mean(abs(ours.values - exact) <= 1.96 * ours.variances**0.5)
        )
        return exact

    run(
        model,
        seed,
        given,
        [compare],
        clients=clients,
        partition="dirichlet",
        label_noise=np.linspace(0, 0.5, clients).tolist(),
    )
    return {name: np.mean(values) for name, values in found.items()}


CASES = {
    **{
        f"{model}-{clients}-{noise}": partial(noisy, model, clients, noise)
        for model in ("logistic", "mlp")
        for clients in (3, 8, 10)
        for noise in ("label", "feature")
    },
    "hospitals": hospitals,
    "probation": probation,
    **{f"harmful-{model}": partial(harmful, model) for model in ("logistic", "mlp")},
    **{
        f"cheat-{k}": partial(cheating, k)
        for k in ("honest", "scale", "replay", "liar", "false-gradient")
    },
    **{
        f"sampled-{model}-{budget}": partial(sampled, model, 12, budget)
        for model in ("logistic", "mlp")
        for budget in (64, 256, 1024)
    },
    "bert-path": bert_path,
    "bert-all": partial(noisy, "small-bert", 8, "label"),
}

if __name__ == "__main__":
    main(__doc__, CASES, seeds=10)
