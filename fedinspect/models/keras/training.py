"""Local training: many steps, and many small clients or coalitions, in one compiled call."""

from collections.abc import Sequence

import numpy as np

from fedinspect.arrays import Array, Rows, joined
from fedinspect.models.keras.dense import DenseStepper
from fedinspect.models.keras.network import Network
from fedinspect.models.keras.row_wise import RowWiseStepper
from fedinspect.models.keras.steps import Stepper, plan_steps, runs_of_steps
from fedinspect.models.model import Part, Recipe, Trained


def train(network: Network, weights: Array, rows: Rows, recipe: Recipe, seed: int) -> Trained:
    return train_together(network, weights[None], [rows], recipe, [seed])[0]


def train_together(
    network: Network, starts: Array, clients: Sequence[Rows], recipe: Recipe, seeds: Sequence[int]
) -> list[Trained]:
    """Each client from one start, or one client from each start, as if one after the other."""
    count = max(len(starts), len(clients))
    if count > 1 and not network.stackable:
        pairs = list(zip(clients, seeds, strict=True))
        return [train(network, s, rows, recipe, seed) for s in starts for rows, seed in pairs]
    x, sizes = joined([rows.x for rows in clients]), [len(rows) for rows in clients]
    y = np.concatenate([rows.y for rows in clients]).astype(network.task.label_dtype)
    # In dense steps a correction moves unused rows, as do weight decay and FedProx's pull together.
    moves_all = recipe.correction is not None or recipe.weight_decay * recipe.proximal_mu
    part = Part(x) if moves_all and not recipe.row_wise else network.reach(x)
    lengths = network.lengths(x)
    plan = plan_steps(network, clients, lengths, recipe, seeds)

    first = starts if count > 1 else part.take(starts[0])[None]
    stepper: Stepper
    if recipe.row_wise:
        stepper = RowWiseStepper(network, first[0], recipe)
    else:
        stack = np.broadcast_to(first, (count, first.shape[1]))
        stepper = DenseStepper(network, stack, recipe, shared_rows=len(starts) > 1)
    state = stepper.first
    for steps in runs_of_steps(network, plan, lengths, part.x, y, recipe, seeds):
        state = stepper.advance(steps, state)

    trained, losses = map(np.asarray, stepper.result(state))
    word_rate = recipe.embedding_learning_rate or recipe.learning_rate or 0.0
    unused_decay = 1 if recipe.row_wise else (1 - word_rate * recipe.weight_decay) ** len(plan)
    return [
        Trained(part.put(one, starts[0], unused_decay), float(loss))
        for one, loss in zip(trained, losses / (np.array(sizes) * recipe.epochs), strict=True)
    ]
