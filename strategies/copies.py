"""Copies of a user's strategy, so that a run never changes it and scoring repeats no effect."""

import contextlib
import copy
import inspect
import types
from typing import Any

from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp.strategy import Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from .wrapper import layers

_LIBRARIES = ("flwr.", "fedinspect.")
# Flower's strategies call these for what they record, and never for the model.
_CALLBACKS = {
    "evaluate_fn": None,
    "fit_metrics_aggregation_fn": None,
    "train_metrics_aggr_fn": aggregate_metricrecords,
}


def copied(strategy: Any) -> Any:
    """A strategy with state of its own. Callbacks, and what can't be copied, stay shared."""
    twin = copy.copy(strategy)
    for name, value in vars(strategy).items():
        if name in getattr(strategy, "transient", ()):
            continue
        if isinstance(value, Strategy | LegacyStrategy):
            vars(twin)[name] = copied(value)
        elif inspect.ismethod(value) and value.__self__ is strategy:
            vars(twin)[name] = types.MethodType(value.__func__, twin)
        elif not callable(value):
            with contextlib.suppress(Exception):  # a lock, an open file, a logger's client
                vars(twin)[name] = copy.deepcopy(value)
    return twin


def is_repeatable(strategy: Any) -> bool:
    """Whether all its code is Flower's or ours, or says that running it again does no harm."""
    return all(_is_repeatable(type(layer)) for layer in layers(strategy))


def stand_in(strategy: Any, own_code: bool = False) -> Any | None:
    """A copy that is safe to run again, or None. It may compute something else: check that.

    A user's class gives way to its nearest repeatable parent, unless `own_code` is allowed.
    """
    twin = copied(strategy)
    for layer in layers(twin):
        vars(layer).update(
            {name: value for name, value in _CALLBACKS.items() if name in vars(layer)}
        )
        if not own_code:
            parents = (kind for kind in type(layer).__mro__ if _is_repeatable(kind))
            parent = next((k for k in parents if issubclass(k, Strategy | LegacyStrategy)), None)
            if parent is None or inspect.isabstract(parent):
                return None
            layer.__class__ = parent
    return twin


def _is_repeatable(kind: type) -> bool:
    # Not inherited, since a subclass may add side effects.
    return kind.__module__.startswith(_LIBRARIES) or bool(vars(kind).get("repeatable"))
