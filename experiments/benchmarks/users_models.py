"""Users' own models under plain FedAvg: `users_models.py --kind cnn`, `lstm` or `gru`.

The CNN is that of pfl's CIFAR-10 benchmark, with SIZE clients of 50 images. They are digits, blown
up to CIFAR's size. The text models have SIZE / 5 clients of 160 IMDb reviews, of 100 words each.
"""

import zlib
from argparse import Namespace
from functools import partial

import federations
import numpy as np
import pandas as pd
from race import race
from recipes import WORDS
from sklearn.datasets import load_digits

TEST = 500


def data(given: Namespace) -> tuple[list[tuple], tuple]:
    if given.kind == "cnn":
        x, y = load_digits(return_X_y=True)
        x = np.kron(x.reshape(-1, 8, 8, 1) / 16, np.ones((1, 4, 4, 3))).astype(np.float32)
        parts = np.random.default_rng(0).integers(TEST, len(y), size=(given.size, 50))
    else:
        rows = pd.read_parquet(given.imdb).sample(TEST + 32 * given.size, random_state=0)
        ids = [[zlib.crc32(w.encode()) % WORDS for w in t.lower().split()] for t in rows.text]
        x, y = np.array([([0] * 100 + row)[-100:] for row in ids], np.int32), rows.label.to_numpy()
        parts = np.arange(TEST, len(y)).reshape(-1, 160)
    return [(x[rows], y[rows]) for rows in parts], (x[:TEST], y[:TEST])


def contender(run: object, given: Namespace, **options: object) -> dict:
    return run(given.kind, *data(given), given.rounds, **options)


if __name__ == "__main__":
    contenders = {
        "ours": partial(contender, federations.ours, secure=False),
        "bfloat16": partial(contender, federations.ours, policy="mixed_bfloat16", secure=False),
        "built": partial(contender, federations.ours, built=True, secure=False),
        "module": partial(contender, federations.ours, module=True, secure=False),
        "threads": partial(contender, federations.threads),
        "pfl": partial(contender, federations.pfl),
    }
    race(__doc__, contenders, size=50, rounds=6, kinds=("cnn", "lstm", "gru"))
