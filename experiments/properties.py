"""How often diversity and fairness call a training set unusual, given the true members."""

from argparse import Namespace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Measures, imdb, main

from fedinspect.config import Audit
from fedinspect.data.audit_tables import load_audit_tables
from fedinspect.data.generated import generate_reviews
from fedinspect.inspection.case import Case
from fedinspect.inspection.properties.diversity import DiversityInspector
from fedinspect.inspection.properties.fairness import WOMEN, FairnessInspector
from fedinspect.results.record import Estimate

SHOWN = 10
HORROR = "horror scary gore killer murder thriller".split()


def findings(rows: pd.DataFrame, members, others, proxies, seed: int) -> tuple[str, str]:
    """Of diversity and of fairness, with perfect verdicts in place of a model."""
    shown = rows[rows.origin.isin([*members, *others])].groupby("origin").head(SHOWN)
    columns = {"text": "text", "origin": "origin"}
    audit = Audit(model=None, data=columns, inspection={})
    tables = load_audit_tables(shown, rows[rows.origin.isin(proxies)], None, audit)
    no_model = Namespace(model=None, base=None, max_tokens=128, why_blind="There is no model.")
    case = Case(no_model, None, tables, audit.inspection, seed, None, None)
    found = np.isin(case.names, members)
    verdicts = np.where(found, "member", "non-member")
    case.columns |= {"verdict": verdicts, "p_value": 1.0 - found, "score": 1.0 * found}
    case.findings["membership"] = {"share": Estimate(value=found.mean(), interval=None)}
    return DiversityInspector().inspect(case)["finding"], FairnessInspector().inspect(case)[
        "finding"
    ]


@cache
def movies(path: Path | None) -> pd.DataFrame:
    rows = imdb(path)
    return rows.assign(large=rows.groupby("origin").origin.transform("size") >= 2 * SHOWN)


def draw(data: str, kind: str, seed: int, given: Namespace) -> Measures:
    """102 members: at random, or those of 297 that most make the set narrow or unfair."""
    rows = movies(given.imdb) if data == "imdb" else generate_reviews(700, 16, seed)
    rows = rows.sample(frac=1, random_state=seed)
    random, large = np.random.default_rng(seed), rows.get("large", pd.Series(True, rows.index))
    origins = random.permutation(rows.origin[large].drop_duplicates().sort_values().to_numpy())
    proxies, others, pool = np.split(origins[:699], [300, 402])
    members = pool[:102]
    if kind != "random":  # with the proxies of membership.py
        proxies = np.r_[proxies, random.choice(np.unique(rows.origin[~large]), 600, replace=False)]
        own, words = rows[rows.origin.isin(pool)], WOMEN if kind == "unfair" else HORROR
        merit = own.text.str.contains(rf"\b(?:{'|'.join(words)})\b", case=False).astype(float)
        if kind == "unfair":
            merit = (merit - merit.mean()) * (own.label.mean() - own.label)
        members = merit.groupby(own.origin).mean().nlargest(102).index.to_numpy()
    diversity, fairness = findings(rows, members, others, proxies, seed)
    return {
        **{f"called {word}": diversity == word for word in ("narrower", "wider")},
        **{f"gap called {word}": fairness == word for word in ("lower", "higher")},
    }


CASES = {
    "generated-random": partial(draw, "generated", "random"),
    **{f"imdb-{kind}": partial(draw, "imdb", kind) for kind in ("random", "narrow", "unfair")},
}

if __name__ == "__main__":
    main(__doc__, CASES, seeds=200)
