"""Many federations of a small model, trained as one stack that shares each client's batches."""

import numpy as np
from flwr.app import ConfigRecord

from fedinspect.arrays import Array
from fedinspect.clients.misbehaving import DropoutMod, tampered
from fedinspect.clients.trainer import configured, training_seed
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.simulation.blueprint import Blueprint
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.nodes import Nodes
from fedinspect.strategies.copies import copied
from fedinspect.workers import LocalPool


def can_stack(blueprint: Blueprint) -> bool:
    data = blueprint.nodes.data
    return data is not None and data.model.stackable and blueprint.only_averages


def train_stack(blueprint: Blueprint, coalitions: Array, seed: int, start: Array) -> Array:
    """Each coalition's final weights. `coalitions` has a column for each of all the clients."""
    setup = blueprint.nodes
    assert setup.data is not None
    strategy = blueprint.steered(copied(blueprint.strategy), blueprint.members, seed)
    grid = SimulationGrid(Nodes(setup), len(blueprint.names), LocalPool(1))
    leaving, config = (
        DropoutMod(setup.dropout, seed, setup.as_if_secure),
        ConfigRecord(dict(blueprint.train_config)),
    )
    models = np.tile(start, (len(coalitions), 1))
    previous: dict[int, Array] = {}
    for number in range(1, blueprint.rounds + 1):
        changes, rows = np.zeros(models.shape), np.zeros(len(models))
        for message in strategy.configure_train(number, blueprint.start.copy(), config, grid):
            client = message.metadata.dst_node_id - FIRST_NODE
            plans, holding = (
                setup.misbehaviour.get(client, []),
                np.flatnonzero(coalitions[:, client]),
            )
            if (
                not len(holding)
                or leaving.has_left(number, client)
                or any(p.kind == "crash" for p in plans)
            ):
                continue
            configs = [blueprint.run_config, *message.content.config_records.values()]
            own, starts = setup.data.training(client), models[holding]
            recipe, seeds = (
                configured(setup.data.recipe, configs).in_round(number),
                [training_seed(seed, number, client)],
            )
            trained = np.stack(
                [one.weights for one in setup.data.model.train(starts, [own], recipe, seeds)]
            )
            for plan in plans:
                trained = tampered(plan, trained, starts, previous.get(client, starts))
            if plans:
                previous[client] = starts
            sound = np.isfinite(trained).all(axis=1)
            changes[holding[sound]] += len(own) * (trained - starts)[sound]
            rows[holding[sound]] += len(own)
        with np.errstate(over="ignore"):
            models += changes / np.maximum(rows, 1)[:, None]
    return models
