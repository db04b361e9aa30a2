"""An app's own evaluation as an objective: its `evaluate_fn`, or else that of its clients."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array, Layout
from fedinspect.config import ContributionConfig
from fedinspect.contribution.objective import Evaluation, Objective
from fedinspect.errors import InputError, suggest
from fedinspect.messages.names import EXAMPLES
from fedinspect.messages.records import metrics_of, named, to_record
from fedinspect.seeds import seeded_globals
from fedinspect.simulation.grid import SimulationGrid
from fedinspect.simulation.side_effects import files_restored, variables_restored
from fedinspect.strategies.copies import stand_in
from fedinspect.strategies.screening import screen
from fedinspect.strategies.sum_only import weighted_by
from fedinspect.strategies.wrapper import layers

Measure = Callable[[ArrayRecord], Mapping[str, Any] | None]
_BOUNDED = ("acc", "auc", "f1", "r2")
_LOWER_IS_BETTER = ("loss", "err", "mse", "mae", "perplexity", "entropy")


class AppObjective(Objective):
    """One of the metrics that `measure` gives. Which, and which way up, is shown in its name."""

    def __init__(
        self, measure: Measure, start: ArrayRecord, config: ContributionConfig, whose: str
    ) -> None:
        self._measure, self.layout = measure, Layout.of(named(start))
        first = self._measured(start)
        if not isinstance(config.eval, str) or ":" in config.eval:
            raise InputError("For a Flower app, contribution.eval names one of its metrics.")
        self._loss = _only(first, ("loss",))
        self.headline = config.headline or _only(first, _BOUNDED)
        key = config.eval.removeprefix("-")
        self._key = (self._loss or self.headline or key) if key == "loss" else key
        for setting, name in (("eval", self._key), ("headline", self.headline)):
            if name is not None and name not in first:
                raise InputError(
                    f"{whose} gives no {name!r}. Name a metric in contribution.{setting}, with a "
                    f"minus sign first if lower is better. {suggest(name, first)}"
                )
        if self.headline and (_is_loss(self.headline) or first[self.headline] > 100):
            raise InputError(
                "contribution.headline must be a bounded metric that is higher when better."
            )
        self._sign = -1 if config.eval.startswith("-") or _is_loss(self._key) else 1
        self._percent = bool(self.headline and first[self.headline] > 1)
        self.name = f"{'minus ' * (self._sign < 0)}{self._key}, from {whose}"
        self.rows = int(first[EXAMPLES]) if EXAMPLES in first else None

    def values(self, weights: Array) -> Array:
        return np.array([self.evaluate(one).value for one in weights])

    def evaluate(self, weights: Array) -> Evaluation:
        assert self.layout is not None
        found = self._measured(to_record(self.layout.named(weights)))
        metrics = {"loss": found[self._loss]} if self._loss else {}
        if self.headline:
            metrics[self.headline] = found[self.headline] / (100 if self._percent else 1)
            metrics |= {"accuracy": metrics[self.headline]} if "acc" in self.headline else {}
        return Evaluation(self._sign * found[self._key], metrics)

    def _measured(self, arrays: ArrayRecord) -> dict[str, float]:
        with files_restored(), seeded_globals("evaluation", frameworks=True):
            found = self._measure(arrays) or {}
        return {key: float(value) for key, value in found.items() if not isinstance(value, list)}


def on_server(evaluate_fn: Callable[..., Any], start: ArrayRecord, rounds: int) -> Measure | None:
    """The function for the first round in which it evaluates at all, so that it is one measure."""
    # A legacy strategy's adapter holds the user's own function.
    own = getattr(layers(getattr(evaluate_fn, "__self__", None))[-1], "evaluate_fn", None)

    def measure(number: int, arrays: ArrayRecord) -> Any:
        with variables_restored(own or evaluate_fn):
            return evaluate_fn(number, arrays)

    for number in range(rounds + 1):
        with files_restored():
            if measure(number, start.copy()):
                return partial(measure, number)
    return None


def on_clients(
    strategy: Strategy, config: Mapping[str, Any], grid: SimulationGrid, spare: SimulationGrid
) -> Measure:
    """The clients' mean evaluation, by the nodes of `spare` in the state of those of `grid`."""
    twin, key = stand_in(strategy) or stand_in(strategy, own_code=True), weighted_by(strategy)
    assert twin is not None
    core = layers(twin)[-1]
    vars(core).update({"fraction_evaluate": 1.0} if hasattr(core, "fraction_evaluate") else {})

    def measure(arrays: ArrayRecord) -> dict[str, float]:
        spare.states = {node: copy.copy(state) for node, state in grid.states.items()}
        messages = twin.configure_evaluate(1, arrays, ConfigRecord(dict(config)), spare)
        asked = {message.metadata.dst_node_id: message for message in messages}
        found = screen(asked, spare.send_and_receive(asked.values()), key)
        if not (total := sum(found.weights.values())):
            why = next(iter(found.faults.values()), "none has rows to evaluate on")
            raise InputError(
                f"The app has no evaluate_fn, and its clients can't evaluate a model before they "
                f"have trained ({why}). Name an objective in contribution.objective."
            )
        means = {EXAMPLES: total, **found.partial_metrics}
        for reply, weight in zip(found.replies, found.weights.values(), strict=False):
            for name, value in metrics_of(reply).items():
                if name != key and not isinstance(value, list):
                    means[name] = means.get(name, 0.0) + value * weight / total
        return means

    return measure


def _only(metrics: Mapping[str, float], words: tuple[str, ...]) -> str | None:
    """The one metric whose name has the first of those words that any has."""
    for word in words:
        names = [name for name in metrics if word in name.lower()]
        names = [name for name in names if name.lower() in (word, "accuracy")] or names
        if names:
            return names[0] if len(names) == 1 else None
    return None


def _is_loss(name: str) -> bool:
    return any(word in name.lower() for word in _LOWER_IS_BETTER)
