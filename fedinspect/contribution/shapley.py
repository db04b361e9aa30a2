"""Shapley values: exact within the budget, estimated beyond it."""

import math

import numpy as np

from fedinspect.contribution.game import Game, all_coalitions
from fedinspect.contribution.round import Round, Values
from fedinspect.contribution.sampled import sampled_shapley, smallest_budget
from fedinspect.contribution.score import Score, Setting
from fedinspect.errors import InputError

MOST_PLAYERS = 1000
MOST_COALITIONS = 2**22
_MOST_UPDATE_VALUES = 2**30


def shapley_values(game: Game, *, budget: int = 2**16, random_state: int = 0) -> Values:
    """The Shapley values (Shapley, 1953) of any game.

    They are exact if all coalitions fit in the budget, and otherwise estimated by paired
    KernelSHAP (Covert and Lee, 2021) with cubic control terms.

    Args:
        game: gives coalitions' values.
        budget: the most coalitions to evaluate.
        random_state: decides which are drawn.

    Returns:
        A value for each player, with variances if they are estimates.

    Raises:
        InputError: for over 1,000 players, or a budget below `4 * players + 2` that isn't exact.

    Example:
        >>> shapley_values(Game(2, lambda members: members @ [1.0, 3.0])).values.tolist()
        [1.0, 3.0]
    """
    check_budget(game.players, budget)
    if 2**game.players > budget:
        return sampled_shapley(game, budget, np.random.default_rng(random_state))
    count = game.players
    codes = np.arange(2**count)
    coalitions = all_coalitions(count)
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


class Shapley(Score):
    """The Shapley value of the game in which coalitions take the round's step alone."""

    name, is_reference = "shapley", True
    computed_by = "nobody: it needs each update"

    def check(self, setting: Setting) -> None:
        super().check(setting)
        assert setting.objective is not None
        check_budget(setting.clients, setting.budget)
        reached = len(setting.objective.part.take(np.empty(setting.size, np.float32)))
        if setting.clients * reached > _MOST_UPDATE_VALUES:
            raise InputError(
                f'{setting.clients} updates of this model are too large for Shapley. Use "path".'
            )

    def values(self, round: Round, products: Values | None) -> Values:
        count = len(round.shares)  # more nodes may have joined since the budget was checked
        budget = max(round.budget, min(2**count, smallest_budget(count)))
        return shapley_values(round.game, budget=budget, random_state=round.seed)
