"""A finished model and its baselines on held-out rows: the test set, and each client's own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from flwr.app import RecordDict

from fedinspect.arrays import Array, Rows
from fedinspect.clients.trainer import configured, training_seed
from fedinspect.config import Config
from fedinspect.data.split import Split
from fedinspect.messages.flower_internals import FIRST_NODE
from fedinspect.messages.records import to_flat
from fedinspect.models.model import Model, Recipe
from fedinspect.models.tasks import LOSS
from fedinspect.results.run import Measured, RunRecord
from fedinspect.seeds import generator
from fedinspect.simulation.federation import Federation
from fedinspect.strategies.personal import OWN, own_model
from fedinspect.workers import Pool

_DRAWS = 200


@dataclass(frozen=True)
class HeldOut:
    """The test rows, or without any the validation rows, with the client that each belongs to."""

    model: Model
    rows: Rows
    holders: Array
    headline: str

    def outputs(self, weights: Array, index: Array | slice = slice(None)) -> Array:
        return self.model.evaluator(self.rows[index]).predict(weights)

    def measure(self, outputs: Array, index: Array | None = None) -> Measured | None:
        """Of all rows, with an interval; or of those in `index`, whose `outputs` they are."""
        labels, task = self.rows.y if index is None else self.rows.y[index], self.model.task
        if not len(labels) or not np.isfinite(outputs).all():
            return None
        shown = (LOSS, task.headline, self.headline)
        metrics = {m.name: m for m in task.metrics if index is None or m.name in shown}
        with np.errstate(all="ignore"):
            found = {name: float(metric(labels, outputs)) for name, metric in metrics.items()}
        found = {n: v if metrics[n].bounded else -v for n, v in found.items() if np.isfinite(v)}
        interval = None
        if index is None and self.headline in found:
            draws = generator("bootstrap").exponential(size=(len(labels), _DRAWS))
            values = metrics[self.headline].weighted(labels, outputs, draws / draws.sum(axis=0))
            low, high = np.quantile(values, [0.025, 0.975])
            interval = low, high
        return Measured(rows=len(labels), metrics=found, interval=interval)


def add_held_out(
    result: RunRecord,
    config: Config,
    split: Split,
    rows_of: Callable[[Array], Rows],
    federation: Federation,
    pool: Pool,
) -> None:
    data, members = federation.blueprint.nodes.data, federation.blueprint.members
    assert data is not None
    index = split.test if len(split.test) else split.validation
    rows = rows_of(index) if len(split.test) else data.validation
    held = HeldOut(data.model, rows, split.holders[index], result.headline)
    outputs, order = held.outputs(federation.weights), np.argsort(held.holders, kind="stable")
    own_rows = np.split(order, np.cumsum(np.bincount(held.holders, minlength=len(split.names))))
    result.test = held.measure(outputs) if len(split.test) else None
    for client, at in zip(result.clients, members, strict=True):
        own, state = own_rows[at], federation.grid.states.get(FIRST_NODE + at, RecordDict())
        if OWN in state and len(own):
            outputs[own] = held.outputs(to_flat(own_model(federation.scored.arrays, state)), own)
        client.held_out = held.measure(outputs[own], own)
    baselines = config.federation.baselines
    if "pooled" in baselines:
        starts = data.training.starts
        together = np.concatenate([np.arange(starts[at], starts[at + 1]) for at in members])
        whole = len(together) == len(data.training.rows)
        pooled = [(0, data.training.rows if whole else data.training.rows[together])]
        (outputs,) = _trained_alone(held, federation, pooled, pool)
        result.pooled = held.measure(outputs)
    if "local" in baselines:
        alone = _trained_alone(held, federation, [(at, data.training(at)) for at in members], pool)
        for client, at, outputs in zip(result.clients, members, alone, strict=True):
            client.alone = held.measure(outputs[own_rows[at]], own_rows[at])
            client.alone_on_all = held.measure(outputs, np.arange(len(outputs)))


def _trained_alone(
    held: HeldOut, federation: Federation, clients: list[tuple[int, Rows]], pool: Pool
) -> Iterator[Array]:
    """The outputs of a model for each, from the same start and for as many rounds and epochs."""
    blueprint = federation.blueprint
    assert blueprint.nodes.data is not None
    configs = [blueprint.run_config, blueprint.train_config]
    rounds = range(1, blueprint.rounds + 1)
    recipes = [configured(blueprint.nodes.data.recipe, configs).in_round(at) for at in rounds]
    shared = held, to_flat(blueprint.start), recipes, blueprint.nodes.seed
    return pool.map(_train_alone, clients, pool.share(shared))


def _train_alone(shared: tuple[HeldOut, Array, list[Recipe], int], task: tuple[int, Rows]) -> Array:
    (held, weights, recipes, seed), (client, rows) = shared, task
    for number, recipe in enumerate(recipes, 1):
        seeds = [training_seed(seed, number, client)]
        weights = held.model.train(weights[None], [rows], recipe, seeds)[0].weights
    return held.outputs(weights)
