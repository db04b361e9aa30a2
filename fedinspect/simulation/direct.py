"""A round without messages, where nothing but the clients' mean would ever be read from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, Message
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedinspect.arrays import Array
from fedinspect.clients.trainer import configured, training_seed
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.messages.records import to_flat, to_record
from fedinspect.models.model import Cohort, Recipe, Trained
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
    data, first, nodes = blueprint.nodes.data, messages[0], grid.host
    assert data is not None
    assert isinstance(nodes, Nodes)
    sizes, number = np.diff(data.training.starts), int(first.metadata.group_id)
    clients = sorted(message.metadata.dst_node_id - FIRST_NODE for message in messages)
    counts = np.stack([sizes, np.ones_like(sizes) if blueprint.evens_out else sizes])
    configs: Any = [blueprint.run_config, *first.content.config_records.values()]
    try:
        recipe, averager = configured(data.recipe, configs).in_round(number), nodes.averager
        shared = to_flat(start), recipe, number, counts / counts[:, clients].sum(1, keepdims=True)
        cohorts = averager.cohorts(clients, recipe)
        parts = grid.on_hosts(_weighted, cohorts, shared, averager.threads)
        mean, loss = next(parts)
        for at, (part, own) in enumerate(parts):  # the first may be read-only
            mean, loss = np.add(mean, part, out=mean if at else None), loss + own
    except Exception:  # it is raised again in the client's own reply, and so named
        return None
    if not np.isfinite(mean).all():
        return None
    arrays = ArrayRecord({**to_record(data.model.layout.named(mean)), **blueprint.frozen})
    return arrays, {FIRST_NODE + client: int(sizes[client]) for client in clients}, loss


def _weighted(nodes: Nodes, shared: tuple[Array, Recipe, int, Array], cohort: Cohort) -> Trained:
    """That cohort's part of the mean model and of the mean loss."""
    start, recipe, number, shares = shared
    seeds = [training_seed(nodes.setup.seed, number, client) for client in cohort.clients]
    own = shares[:, cohort.clients].astype(start.dtype)
    return nodes.averager.weighted_sum(start, cohort, own, recipe, seeds)
