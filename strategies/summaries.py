"""A round's summary: how good its model is, and what went wrong, by the clients' names."""

import logging
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord

from fedinspect.contribution.objective import Objective
from fedinspect.errors import InputError
from fedinspect.messages.names import DROPPED_OUT
from fedinspect.messages.records import named, to_flat
from fedinspect.results.run import RoundSummary

from .replies import has_left

Names = Mapping[int, str]
_log = logging.getLogger("flwr")


def checked_model(arrays: ArrayRecord, old: ArrayRecord, number: int, maker: str) -> ArrayRecord:
    """A round's new model, with its arrays in the old one's order."""
    new = named(arrays)
    if new.keys() == old.keys():
        new = {key: new[key] for key in old}
    if [a.shape for a in new.values()] != [tuple(a.shape) for a in old.values()]:
        raise InputError(f"{maker} gave arrays that don't have the model's shapes.")
    if not all(np.isfinite(array).all() for array in new.values()):
        raise InputError(
            f"Training diverged: {maker} made NaN or infinite weights in round {number}. Lower "
            "its learning rate, or the clients'."
        )
    return ArrayRecord({key: arrays[key] for key in new})


def evaluated(number: int, arrays: ArrayRecord, objective: Objective | None) -> RoundSummary:
    """The summary of a round that ended with that model."""
    if objective is None:
        return RoundSummary(round=number)
    found = objective.evaluate(to_flat(arrays))
    if not math.isfinite(found.value):
        raise InputError(f"Training diverged in round {number}. Lower the learning rate.")
    return RoundSummary(
        round=number,
        eval=found.value,
        loss=found.metrics.get("loss"),
        accuracy=found.metrics.get("accuracy"),
        headline=found.metrics.get(objective.headline or ""),
    )


def finite_metrics(metrics: Mapping[str, Any] | None) -> dict[str, float]:
    """The metrics that are finite numbers. A list's are numbered, as in "recall.0"."""
    found: dict[str, float] = {}
    for key, value in (metrics or {}).items():
        items = (
            {f"{key}.{at}": one for at, one in enumerate(value)}
            if isinstance(value, list)
            else {key: value}
        )
        found |= {
            k: float(v) for k, v in items.items() if isinstance(v, int | float) and math.isfinite(v)
        }
    return found


def nameless(node: int) -> str:
    return f"node {node}"


def note_training(summary: RoundSummary, names: Names, faults: Names, nodes: list[int]) -> None:
    """`nodes` are those whose updates reached the model."""
    summary.participants, counted = len(nodes), set(nodes)
    summary.dropouts = sum(map(has_left, faults.values()))
    summary.faults = {
        names[node]: reason
        for node, reason in sorted(faults.items())
        if reason != DROPPED_OUT and node not in counted
    }
    note_later(summary, names, {n: faults[n] for n in counted & faults.keys()}, "unmasking")
    for name, reason in summary.faults.items():
        _log.warning("Round %s leaves out %s: %s", summary.round, name, reason)


def note_later(summary: RoundSummary, names: Names, faults: Names, step: str) -> None:
    """Faults after a node's update has counted, or apart from training."""
    for node, reason in sorted(faults.items()):
        name = names.get(node, nameless(node))
        if reason != DROPPED_OUT and name not in summary.faults:
            summary.later_faults.setdefault(name, f"in {step}, {reason}")


def note_disputes(summary: RoundSummary, names: Names, pairs: Iterable[tuple[int, int]]) -> None:
    summary.disputes += [(names[one], names[other]) for one, other in pairs]
