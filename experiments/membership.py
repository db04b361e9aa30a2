"""How well inspection does on IMDb: on skewed training sets."""

from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from harness import Measures, imdb, main

import fedinspect
from fedinspect.inspection.properties.fairness import WOMEN

SHOWN = 10


def measures(result: fedinspect.Result) -> Measures:
    found = result.inspection
    membership = found.membership
    names = ("accuracy", "auc", "recall", "found_at_1_percent", "false_positive_rate", "power")
    table = {name: getattr(membership, name) for name in names}
    table["blind"] = bool(membership.blind)
    table["p <= 5% among non-members"] = np.mean(
        [o.p_value <= 0.05 for o in found.origins if not o.member]
    )
    table["members called non-members"] = sum(
        o.member and o.verdict == "non-member" for o in found.origins
    )
    table |= {f"AUC of {name}": auc for name, auc in membership.evidence_auc.items()}
    table |= {f"control: {name}": curve.auc for name, curve in membership.controls.items()}
    for name in ("diversity", "fairness"):
        section = getattr(found, name)
        for key in ("ks", "ks_perfect_verdicts", "ks_random_guess"):
            table[f"{name} {key}"] = getattr(getattr(section.by_origin, key), "statistic", None)
    table["called narrower"] = found.diversity.finding == "narrower"
    table["called less fair"] = found.fairness.finding == "lower"
    estimates = {
        "share": membership.share,
        "similarity of rows": found.diversity.similarity,
        "similarity of origins": found.diversity.inter_origin_similarity,
        "similarity within origins": found.diversity.intra_origin_similarity,
        "overlap": found.diversity.vocabulary_overlap,
        "effective origins": found.diversity.effective_origins,
        "gap": found.fairness.gap,
        "parity ratio": found.fairness.parity_ratio,
    }
    for name, estimate in estimates.items():
        known = estimate.interval and estimate.truth is not None
        table[f"covers {name}"] = (
            estimate.interval[0] <= estimate.truth <= estimate.interval[1] if known else None
        )
    return table


class Draw:
    """Movies with 20 or more reviews, in a random order, and each one's reviews shuffled."""

    def __init__(self, seed: int, given: Namespace) -> None:
        self.random = np.random.default_rng(seed)
        self.rows = imdb(given.imdb).sample(frac=1, random_state=seed)
        self.turn = self.rows.groupby("origin").cumcount()
        sizes = self.rows.origin.value_counts().sort_index()
        self.large = self.random.permutation(sizes.index[sizes >= 2 * SHOWN].to_numpy())
        self.small = self.random.permutation(sizes.index[sizes < 2 * SHOWN].to_numpy())

    def of(self, origins: np.ndarray, first: int = 0, end: object = np.inf) -> pd.DataFrame:
        return self.rows[self.rows.origin.isin(origins) & (self.turn >= first) & (self.turn < end)]


def skewed(kind: str, seed: int, given: Namespace) -> Measures:
    """The members are the 102 of 297 movies that most make the set unfair, or narrow."""
    draw = Draw(seed, given)
    proxies, others, pool = np.split(draw.large, [300, 402])
    rows = draw.of(pool)
    words = WOMEN if kind == "unfair" else "horror scary gore killer murder thriller".split()
    merit = rows.text.str.contains(rf"\b(?:{'|'.join(words)})\b", case=False).astype(float)
    if kind == "unfair":
        merit = (merit - merit.mean()) * (rows.label.mean() - rows.label)
    members = merit.groupby(rows.origin).mean().nlargest(102).index.to_numpy()
    training = draw.of(members, SHOWN)
    config = {"seed": seed, "data": {"text": "text"}, "federation": {"rounds": 2}}
    model = fedinspect.run(
        config, data=training, validation=draw.of(others, SHOWN)[:100], progress=False
    ).model
    candidates, proxy = (
        draw.of(np.r_[members, others], end=SHOWN),
        draw.of(np.r_[proxies, draw.small[:600]]),
    )
    return measures(
        fedinspect.inspect(model, candidates, proxy, truth=training, seed=seed, progress=False)
    )


CASES = {
    "unfair": partial(skewed, "unfair"),
    "narrow": partial(skewed, "narrow"),
}

if __name__ == "__main__":
    main(__doc__, CASES, seeds=5)
