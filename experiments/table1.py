"""Our method beside Xu, Xu and Chen's: their Table I, featurisers, and Assumptions 2 and 3."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Measures, arguments, over_seeds
from membership import measures
from scipy.stats import ks_2samp, spearmanr

import fedinspect
from fedinspect.config import LayerOptions
from fedinspect.inspection.case import Case
from fedinspect.inspection.membership.layers import LayerOutputs
from fedinspect.inspection.membership.shadows import train_shadows
from fedinspect.inspection.properties.fairness import WOMEN, gap, tally
from fedinspect.inspection.properties.similarity import Similarities

LAYERS = ("me", "te", "pe", "ee", "ep", "ed", "es", "d", "c")
MEASURES = ("accuracy", "precision", "KS diversity", "KS fairness")
# As published: a row for each measure; random guess, then the nine layers.
PAPER = {
    "102": [
        [0.5, 0.86, 0.87, 0.86, 0.85, 0.80, 0.80, 0.83, 0.80, 0.70],
        [0.5, 0.74, 1.00, 1.00, 1.00, 0.82, 0.82, 1.00, 0.82, 0.93],
        [0.408, 0.186, 0.176, 0.175, 0.182, 0.197, 0.197, 0.212, 0.197, 0.331],
        [0.116, 0.093, 0.101, 0.090, 0.112, 0.087, 0.101, 0.112, 0.112, 0.054],
    ],
    "374": [
        [0.5, 0.82, 0.83, 0.82, 0.81, 0.80, 0.80, 0.82, 0.80, 0.78],
        [0.5, 0.75, 0.70, 0.72, 0.76, 0.67, 0.67, 0.77, 0.67, 0.89],
        [0.399, 0.194, 0.192, 0.168, 0.163, 0.163, 0.178, 0.210, 0.163, 0.243],
        [0.213, 0.068, 0.066, 0.047, 0.059, 0.050, 0.050, 0.106, 0.050, 0.119],
    ],
}


class Paper:
    """An inspector that applies the paper's method, with the shadows' threshold."""

    def inspect(self, case: Case) -> dict[str, float]:
        trials, size = train_shadows(case), case.common_size
        verdicts = {"random guess": np.random.default_rng(case.seed).random(len(case.names)) < 0.5}
        variants = [(layer, "histogram") for layer in LAYERS]
        variants += [
            (layer, f) for layer in ("te", "ep", "c") for f in ("statistics", "concatenation")
        ]
        for layer, featuriser in variants:
            method = LayerOutputs(LayerOptions(layer=layer, featuriser=featuriser))
            method.prepare(case)
            # Every token's state is dear, so those two layers learn from 300 origins a shadow.
            most = 300 if layer in ("ee", "es") else np.inf
            method.fit([trial[np.arange(len(trial.bags)) < most] for trial in trials])
            verdicts[f"{layer.upper()} {featuriser}"] = (
                method.score(case.target, case.candidates) > 0
            )
        verdicts |= {"fedinspect": case.found, "perfect verdicts": case.members}

        trained = {case.tables.truth.origins[rows[0]]: rows[:size] for rows in case.true_bags}
        true_bags = [trained[name] for name in np.array(case.names)[case.members]]
        shown = by_origin(case, case.tables.candidates, case.plan.candidates)
        truth = by_origin(case, case.tables.truth, true_bags)(np.ones(len(true_bags), bool))
        table = {}
        for name, called in verdicts.items():
            spreads = (
                map(ks, shown(called), truth, strict=True) if called.sum() > 2 else (None, None)
            )
            values = (
                (called == case.members).mean(),
                case.members[called].mean() if called.any() else None,
                *spreads,
            )
            table |= {f"{name}|{measure}": v for measure, v in zip(MEASURES, values, strict=True)}
        for number, one, other in zip((2, 3), shown(case.members), truth, strict=True):
            name = f"Assumption {number}, between disjoint rows of the same origins"
            table[f"{name}: KS p-value"] = ks_2samp(one, other, nan_policy="omit").pvalue
            table[f"{name}: rank correlation"] = spearmanr(one, other, nan_policy="omit").statistic
        return table


def by_origin(case: Case, table: object, bags: list[np.ndarray]) -> object:
    """A function from chosen bags to their similarities and their gaps."""
    similarities = Similarities(case.word_vectors(table.texts), bags)
    sensitive = pd.Series(table.texts).str.contains(rf"\b(?:{'|'.join(WOMEN)})\b", case=False)
    gaps = gap(tally(sensitive.to_numpy(), table.labels == 1, bags))
    return lambda chosen: (similarities.by_origin(chosen), gaps[chosen])


def ks(one: np.ndarray, other: np.ndarray) -> float:
    return ks_2samp(one, other, nan_policy="omit").statistic


def one_run(origins: int, seed: int, given: Namespace) -> Measures:
    settings = {"seed": seed, "data.path": given.imdb, "contribution": None}
    settings |= {"inspection.origins": origins, "inspection.inspectors": [Paper]}
    result = fedinspect.run(
        Path(__file__).with_name("imdb.toml"), settings=settings, progress=False
    )
    own = {"task accuracy": result.rounds[-1].accuracy, **measures(result)}
    return result.inspection.plugins["Paper"] | own


if __name__ == "__main__":
    cases = {name: partial(one_run, int(name)) for name in PAPER}
    for name, runs in over_seeds(cases, arguments(__doc__, cases, seeds=5)):
        cells = runs.mean().map("{:.3f}".format) + " +- " + runs.std().map("{:.3f}".format)
        methods = dict.fromkeys(key.split("|")[0] for key in cells.index if "|" in key)
        ours = pd.DataFrame(
            {m: [cells[f"{method}|{m}"] for method in methods] for m in MEASURES}, list(methods)
        )
        published = pd.DataFrame(np.transpose(PAPER[name]), list(methods)[:10], MEASURES)
        print(f"\n{name} origins, {len(runs)} seeds")
        print(ours.join(published.add_prefix("paper's ")).to_string(na_rep=""))
        print(cells[~cells.index.str.contains("|", regex=False)].to_string(), flush=True)
