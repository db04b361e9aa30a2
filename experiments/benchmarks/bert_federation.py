"""Small BERT on IMDb: 5 clients of SIZE rows, 128 tokens, batch 16. Only ours is secure."""

from argparse import Namespace

import federations
import pandas as pd
from race import race


def data(given: Namespace, encode: object = list, clients: int = 5) -> tuple[list[tuple], tuple]:
    rows = pd.read_parquet(given.imdb).sample(clients * given.size + 1000, random_state=0)
    x, y = encode(list(rows.text.str.replace("<br />", " "))), rows.label.to_numpy()
    return [(x[1000 + at :: clients], y[1000 + at :: clients]) for at in range(clients)], (
        x[:1000],
        y[:1000],
    )


def peer(run: object, given: Namespace) -> dict:
    from torch_models import tokenise

    return run("bert", *data(given, tokenise), given.rounds)


if __name__ == "__main__":
    contenders = {
        "ours": lambda given: federations.ours("bert", *data(given), given.rounds),
        "bfloat16": lambda given: federations.ours(
            "bert", *data(given), given.rounds, policy="bfloat16"
        ),
        "threads": lambda given: peer(federations.threads, given),
        "pfl": lambda given: peer(federations.pfl, given),
        "flower": lambda given: peer(federations.flower, given),
    }
    race(__doc__, contenders, size=352, rounds=4)
