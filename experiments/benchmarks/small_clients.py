"""SIZE clients of 32 rows of digits, an MLP of 64-32-10, plain FedAvg."""

from argparse import Namespace

import federations
import numpy as np
from race import race
from sklearn.datasets import load_digits


def data(given: Namespace) -> tuple[list[tuple], tuple]:
    x, y = load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    return [
        (x[rows], y[rows])
        for rows in np.random.default_rng(0).integers(len(y), size=(given.size, 32))
    ], (x, y)


if __name__ == "__main__":
    contenders = {
        "ours": lambda given: federations.ours("mlp", *data(given), given.rounds, secure=False),
        "threads": lambda given: federations.threads("mlp", *data(given), given.rounds),
        "loop": lambda given: federations.threads("mlp", *data(given), given.rounds, workers=1),
        "pfl": lambda given: federations.pfl("mlp", *data(given), given.rounds),
        "flower": lambda given: federations.flower("mlp", *data(given), given.rounds),
    }
    race(__doc__, contenders, size=1000, rounds=5)
