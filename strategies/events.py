"""What went wrong in a round, put into its summary by the clients' names."""

import logging
from collections.abc import Iterable, Mapping

from fedinspect.messages.names import DROPPED_OUT
from fedinspect.results.run import RoundSummary

from .replies import has_left

Names = Mapping[int, str]
_log = logging.getLogger("flwr")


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
