"""Fits the learning curve of `worth` to `retrained`. Use development seeds: --first-seed 100."""

from dataclasses import replace
from math import comb

import numpy as np
from harness import arguments
from retraining import ROUNDS, exact, run
from scipy.optimize import least_squares
from splits import EIGHT, SLOW, TWO_CLASSES, federation

from fedinspect.contribution import worth
from fedinspect.contribution.game import all_coalitions
from fedinspect.contribution.totals import shares_of

RIDGE = 0.1


def games(name, seed, given):
    """Pairs of the game that `worth` infers, and the shares by retraining."""
    split, kept = federation(name, seed, given), []

    class Keeping(worth.Worth):
        def game(self, rounds, rows):
            kept.append(super().game(rounds, rows))
            return kept[-1]

    contribution = {"scores": ["retrained", Keeping], "federations": exact(split), "repeats": 2}
    settings = {"contribution": contribution, "federation.secure": False}
    for model in ("logistic", "mlp"):
        for rounds in ROUNDS:
            result = run(split, model, rounds, seed, **settings)
            if not isinstance(kept[-1], str):
                yield kept[-1], shares_of(np.array(result.contribution["retrained"].values))


def shapley_matrix(count):
    """All coalitions, and the matrix that turns their values into Shapley values."""
    members = all_coalitions(count)
    weights = np.array([1 / (count * comb(count - 1, size)) for size in range(count)] + [0])
    sizes = members.sum(axis=1, keepdims=True)
    return members, np.where(members, weights[sizes - 1], -weights[sizes]).T


def fit(cases):
    matrices = {count: shapley_matrix(count) for count in {len(truth) for _, truth in cases}}

    def errors(parameters):
        found = [RIDGE * parameters]
        for game, truth in cases:
            members, matrix = matrices[len(truth)]
            game = replace(game, curve=parameters.reshape(worth.CURVE.shape))
            found.append(shares_of(matrix @ game.values(members)) - truth)
        return np.concatenate(found)

    start = worth.CURVE.ravel()
    return least_squares(errors, start, loss="soft_l1", f_scale=0.02, max_nfev=30).x


if __name__ == "__main__":
    given = arguments(__doc__, dict.fromkeys([*EIGHT, *TWO_CLASSES, *SLOW]), seeds=3)
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    found = fit([one for n in given.cases for seed in seeds for one in games(n, seed, given)])
    print(found.reshape(worth.CURVE.shape).round(2).tolist())
