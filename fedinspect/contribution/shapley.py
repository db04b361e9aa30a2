"""Shapley values: exact within the budget, estimated beyond it."""

import math

import numpy as np

from fedinspect.contribution.game import Game
from fedinspect.contribution.round import About, Round, Values
from fedinspect.contribution.sampled import sampled_shapley, smallest_budget
from fedinspect.errors import InputError

MOST_PLAYERS = 1000
MOST_COALITIONS = 2**22


def shapley_values(game: Game, *, budget: int = 2**16, random_state: int = 0) -> Values:
    """Exact if all coalitions fit in `budget`; otherwise estimated, with variances."""
    check_budget(game.players, budget)
    if 2**game.players > budget:
        return sampled_shapley(game, budget, np.random.default_rng(random_state))
    count = game.players
    codes = np.arange(2**count)
    coalitions = (codes[:, None] >> np.arange(count) & 1).astype(bool)
    values, sizes = game(coalitions), coalitions.sum(axis=1)
    weights = np.array([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    shapley = []
    for player in range(count):
        without = codes[~coalitions[:, player]]
        shapley.append(weights[sizes[without]] @ (values[without | 1 << player] - values[without]))
    return Values(np.array(shapley), evaluations=len(codes))


def check_budget(players: int, budget: int) -> None:
    if players > MOST_PLAYERS:
        raise InputError(
            f"Shapley values are limited to {MOST_PLAYERS} clients a round, not {players}. "
            'The "path" score has no such limit.'
        )
    needed = min(2**players, smallest_budget(players))
    if not needed <= budget <= MOST_COALITIONS:
        raise InputError(
            f"Shapley values for {players} clients need contribution.budget between {needed} and "
            f'{MOST_COALITIONS} coalitions a round, and it is {budget}. Set it, or use "path".'
        )


@About("nobody: it is the simulator's ground truth")
def shapley(round: Round) -> Values:
    return shapley_values(round.game, budget=round.budget, random_state=round.seed)
