"""Six BERT clients of SIZE rows on one or two one-thread workers, beside two bare processes."""

import multiprocessing
import os
from argparse import Namespace

import federations
from bert_federation import data
from race import race


def on_ray(given: Namespace, workers: int) -> dict:
    return federations.ours(
        "bert", *data(given, clients=6), given.rounds, backend="ray", workers=workers
    )


def alone(given: Namespace, clients: int) -> dict:
    os.environ["TF_NUM_INTEROP_THREADS"] = "1"
    return federations.ours("bert", *data(given, clients=clients), given.rounds, workers=1)


def two_bare(given: Namespace) -> dict:
    """Three clients each, with nothing passing between them."""
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        return {
            "seconds": [
                lap for found in pool.starmap(alone, [(given, 3)] * 2) for lap in found["seconds"]
            ]
        }


if __name__ == "__main__":
    contenders = {
        "two on Ray": lambda given: on_ray(given, 2),
        "one on Ray": lambda given: on_ray(given, 1),
        "one in process": lambda given: alone(given, 6),
        "two bare": two_bare,
    }
    race(__doc__, contenders, size=256, rounds=6)
