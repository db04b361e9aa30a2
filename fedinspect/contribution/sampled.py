"""Shapley values from a sample of coalitions.

Paired KernelSHAP, with coalitions spread evenly over sizes and never repeated. Pairing cancels
all even-order interactions, so what is left of the error is mostly cubic. The regression
therefore also gets cubic terms whose Shapley values are known, shrunk as far as leaving one pair
out shows to be best. The same leave-one-out residuals give the variances.
"""

import itertools
import math

import numpy as np
from scipy.linalg import orth

from fedinspect.arrays import Array
from fedinspect.contribution.game import Game
from fedinspect.contribution.round import Values

_SHRINKAGES = np.logspace(2, -6, 17)


def smallest_budget(players: int) -> int:
    """Both ends, each player alone and left out, and as many pairs again."""
    return 4 * players + 2


def sampled_shapley(game: Game, budget: int, random: np.random.Generator) -> Values:
    count = game.players
    coalitions, weights, unsampled = _sample(count, budget // 2 - 1, random)
    both = np.concatenate([np.ones((1, count), bool), coalitions])
    inside, outside = game(np.concatenate([both, ~both])).reshape(2, -1)
    odd = (inside - outside) / 2
    signs = 2.0 * coalitions - 1
    root = np.sqrt(weights)[:, None]
    # Every term is made to vanish on the whole federation, so the values sum to the gain.
    even_split = np.full(count, 2 * odd[0] / count)
    target = root[:, 0] * (odd[1:] - odd[0] * signs.mean(axis=1))
    contrasts = orth(np.eye(count) - 1 / count)
    basis, triangle = np.linalg.qr(root * signs @ contrasts)
    linear = 2 * contrasts @ np.linalg.solve(triangle, basis.T)

    terms, their_values = _cubic_terms(signs, even_split + linear @ target)
    terms *= root
    # Only what the linear terms can't explain is left for the cubic ones to fit.
    their_values -= linear @ terms
    terms -= basis @ (basis.T @ terms)
    left, singular, right = np.linalg.svd(terms, full_matrices=False)
    rest = target - basis @ (basis.T @ target)
    leverage = (basis**2).sum(axis=1)

    def left_out(kept: Array) -> Array:
        residuals = rest - left @ (kept * (left.T @ rest))
        misses: Array = residuals / np.maximum(1 - leverage - left**2 @ kept, 1e-9)
        return misses

    squares = singular**2 + np.finfo(float).tiny
    choices = [squares / (squares + shrinkage * squares.max()) for shrinkage in _SHRINKAGES]
    kept = min(choices, key=lambda kept: unsampled @ left_out(kept) ** 2)
    estimator = linear + (their_values @ right.T * (kept * singular / squares)) @ left.T
    variances = estimator**2 @ (unsampled * left_out(kept) ** 2)
    return Values(even_split + estimator @ target, variances, evaluations=2 * len(both))


def _cubic_terms(signs: Array, first_guess: Array) -> tuple[Array, Array]:
    """Terms `z_i (a.z) (b.z)` by (pair, term), and their Shapley values by (player, term).

    `a` and `b` are the coalition's size and its worth by the first guess: in federated games
    these are what a client's effect mostly depends on.
    """
    count = signs.shape[1]
    size = np.full(count, count**-0.5)
    worth = first_guess - first_guess.mean()
    worth /= np.linalg.norm(worth) or 1.0
    eye = np.eye(count)
    terms, values = [], []
    for a, b in itertools.combinations_with_replacement((size, worth), 2):
        at_whole = a.sum() * b.sum()
        product = (signs @ a) * (signs @ b)
        terms.append(signs * product[:, None] - at_whole * signs.mean(axis=1, keepdims=True))
        # z_i z_j z_k gives each of three players 2/3; with two alike it is the third's z, worth 2.
        mixed = np.outer(a * b.sum() + b * a.sum() - 2 * a * b, np.ones(count))
        crossed = np.outer(a, b) + np.outer(b, a)
        shapley = (1 - eye) * (2 / 3 * (mixed - crossed) + 2 * crossed)
        shapley += eye * (2 * at_whole - shapley.sum(axis=0))
        values.append(shapley - 2 * at_whole / count)
    return np.hstack(terms), np.hstack(values)


def _sample(count: int, pairs: int, random: np.random.Generator) -> tuple[Array, Array, Array]:
    """One coalition of each pair, its weight, and the unsampled share of its size's pairs."""
    sizes = range(1, count // 2 + 1)
    middle = {size: 2 if 2 * size == count else 1 for size in sizes}
    totals = {size: math.comb(count, size) // middle[size] for size in sizes}
    mass = {size: 1 / (size * (count - size) * middle[size]) for size in sizes}
    rows, weights, unsampled = [], [], []
    for size in sizes:
        later = sum(1 / middle[other] for other in sizes[size - 1 :])
        # All single players keep the regression from ever being singular.
        wanted = count if size == 1 else round(pairs / middle[size] / later)
        taken = min(totals[size], wanted, pairs)
        pairs -= taken
        rows += _distinct(count, size, taken, totals[size], random)
        weights += [mass[size] / max(taken, 1)] * taken
        unsampled += [1 - taken / totals[size]] * taken
    coalitions = np.zeros((len(rows), count), bool)
    for coalition, members in zip(coalitions, rows, strict=True):
        coalition[list(members)] = True
    return coalitions, np.array(weights), np.array(unsampled)


def _distinct(
    count: int, size: int, taken: int, total: int, random: np.random.Generator
) -> list[tuple[int, ...]]:
    # A coalition of half the players stands for its complement too: keep the one with player 0.
    fixed = (0,) if 2 * size == count else ()
    free, drawn = range(len(fixed), count), size - len(fixed)
    if total <= 4 * taken:
        every = list(itertools.combinations(free, drawn))
        return [fixed + every[at] for at in random.choice(total, taken, replace=False)]
    found: dict[tuple[int, ...], None] = {}
    while len(found) < taken:
        found[fixed + tuple(np.sort(random.permutation(free)[:drawn]).tolist())] = None
    return list(found)
