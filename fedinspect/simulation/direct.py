"""A round without messages, where nothing but the clients' mean would ever be read from them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedinspect.arrays import Array, joined
from fedinspect.clients.trainer import configured, training_seed
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.messages.records import to_flat, to_record
from fedinspect.models.model import Recipe
from fedinspect.simulation.blueprint import Blueprint
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.nodes import Nodes
from fedinspect.strategies.sum_only import takes_one_mean


def can_skip_messages(blueprint: Blueprint) -> bool:
    """Whether no node hides, withholds or changes anything, and the strategy only averages."""
    setup, core = blueprint.nodes, takes_one_mean(blueprint.strategy)
    eventful = setup.secure or setup.dropout or setup.misbehaviour
    own_metrics = core is None or core.train_metrics_aggr_fn is not aggregate_metricrecords
    return blueprint.only_averages and not (eventful or own_metrics)


def train_directly(
    blueprint: Blueprint, grid: SimulationGrid, messages: Sequence[Message], start: ArrayRecord
) -> tuple[ArrayRecord, dict[int, float], float] | None:
    """The mean model, each node's rows and the mean loss; None if a client must be named."""
    data, first = blueprint.nodes.data, messages[0]
    assert data is not None
    sizes, number = np.diff(data.training.starts).tolist(), int(first.metadata.group_id)
    clients = sorted(message.metadata.dst_node_id - FIRST_NODE for message in messages)
    alike = defaultdict(list)
    for client in clients:
        alike[sizes[client].bit_length()].append(client)
    most, counts = grid.host.cohort, np.array([sizes, sizes])
    if blueprint.evens_out:
        counts[1] = 1
    shares = counts / counts[:, clients].sum(axis=1, keepdims=True)
    cohorts = [own[at : at + most] for own in alike.values() for at in range(0, len(own), most)]
    configs: Any = [blueprint.run_config, *first.content.config_records.values()]
    mean, loss = np.zeros_like(flat := to_flat(start)), 0.0
    try:
        shared = flat, configured(data.recipe, configs).in_round(number), number, shares
        for part, own in grid.on_hosts(_weighted, cohorts, shared):
            mean += part
            loss += own
    except Exception:  # it is raised again in the client's own reply, and so named
        return None
    if not np.isfinite(mean).all():
        return None
    arrays = ArrayRecord({**to_record(data.model.layout.named(mean)), **blueprint.frozen})
    return arrays, {FIRST_NODE + client: sizes[client] for client in clients}, loss


def _weighted(
    nodes: Nodes, shared: tuple[Array, Recipe, int, Array], clients: list[int]
) -> tuple[Array, float]:
    """Those clients' part of the mean model and of the mean loss.

    The shares have a row for the arrays at large, and one for those that are `evenly_averaged`.
    """
    (start, recipe, number, shares), setup = shared, nodes.setup
    assert setup.data is not None
    dealt = [setup.data.training(client) for client in clients]
    seeds = [training_seed(setup.seed, number, client) for client in clients]
    model, shares = setup.data.model, shares[:, clients].astype(start.dtype)
    models, losses = zip(*model.train(start[None], dealt, recipe, seeds), strict=True)
    stack, part = joined([one[None] for one in models]), np.empty_like(start)
    cut = sum(model.layout.sizes[: len(model.layout.sizes) - len(model.evenly_averaged)])
    for own, columns in zip(shares, (slice(cut), slice(cut, None)), strict=True):
        np.einsum("c,cw->w", own, stack[:, columns], out=part[columns])
    return part, float(shares[0] @ losses)
