"""Who masks with whom: everyone in a small federation, a random ring in a large one."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import gammaln

from fedinspect.arrays import Array

FAILURE_TARGET = 1e-6
COLLUDING = 0.1
"""The usual share of clients that may side with the server."""
_LARGEST_COMPLETE, _FARTHEST = 40, 2000


@dataclass(frozen=True)
class Graph:
    neighbourhoods: dict[int, list[int]]
    """Each node with its neighbours, sorted. They hold the shares of its secrets."""
    threshold: int
    """The shares that recover a secret."""
    cut: set[tuple[int, int]] = field(default_factory=set)
    """Pairs, both ways round, that hold none of each other's shares and have no common mask."""

    @classmethod
    def draw(
        cls, nodes: Sequence[int], quorum: int, seed: int, colluding: float = COLLUDING
    ) -> Graph:
        """A graph that almost surely works, and hides each update, whenever `quorum` nodes stay."""
        reach, threshold, _ = plan(len(nodes), quorum, int(colluding * len(nodes) + 1e-9))
        if reach is None:
            return cls(dict.fromkeys(nodes, sorted(nodes)), threshold)
        # The ring is no secret. It only has to be unrelated to who drops out or colludes.
        ring = random.Random(seed).sample(list(nodes), len(nodes))
        steps = range(-reach, reach + 1)
        neighbourhoods = {
            node: sorted(ring[(at + step) % len(ring)] for step in steps)
            for at, node in enumerate(ring)
        }
        return cls(neighbourhoods, threshold)

    def neighbours(self, node: int, among: Collection[int]) -> list[int]:
        linked = compress(self.neighbourhoods[node], self.links(node, among))
        return [other for other in linked if other != node]

    def links(self, node: int, among: Collection[int]) -> list[bool]:
        """For each of its neighbourhood, whether it is among those and not cut off from it."""
        near, cut = self.neighbourhoods[node], self.cut
        return [other in among and not (cut and (node, other) in cut) for other in near]

    def connects(self, nodes: Collection[int]) -> bool:
        """If `nodes` fell into parts, unmasking would give away each part's own sum."""
        unseen = set(nodes)
        frontier = [unseen.pop()]
        while frontier and unseen:
            reached = set(self.neighbours(frontier.pop(), unseen))
            unseen -= reached
            frontier.extend(reached)
        return not unseen


@lru_cache(maxsize=64)
def plan(count: int, quorum: int, corrupt: int) -> tuple[int | None, int, float]:
    """(neighbours on each side, or None for all; share threshold; failure probability).

    After Bell et al. (2020): no node has a threshold of corrupt neighbours, each has that many that
    stay, and the ring holds together without the corrupt and the gone.
    """
    if count > _LARGEST_COMPLETE:
        for reach in range(4, min((count - 1) // 2, _FARTHEST)):
            exposed = count * _tails(count - 1, corrupt, 2 * reach)
            threshold = int(np.argmax(exposed <= FAILURE_TARGET / 2))
            threshold = max(threshold, smallest_threshold(2 * reach + 1))
            short = count * _tails(count - 1, count - quorum, 2 * reach)[2 * reach - threshold + 1]
            failure = exposed[threshold] + short + _breaks(count, quorum - corrupt, reach)
            if failure <= FAILURE_TARGET:
                return reach, threshold, float(failure)
    return None, max(quorum, corrupt + 1, smallest_threshold(count)), 0.0


def smallest_threshold(neighbourhood: int, colluding: float = COLLUDING) -> int:
    """That a client accepts for so many holders of its shares."""
    return max(2, int(colluding * neighbourhood) + 1)


def _tails(count: int, marked: int, drawn: int) -> Array:
    """The chance of drawing at least 0, 1, ..., `drawn + 1` of the marked nodes."""
    hits = np.arange(drawn + 2)
    logs = (
        _log_comb(marked, hits) + _log_comb(count - marked, drawn - hits) - _log_comb(count, drawn)
    )
    return np.cumsum(np.exp(logs)[::-1])[::-1]


def _breaks(count: int, sound: int, reach: int) -> float:
    """A union bound on the ring of the sound nodes breaking in two places, each just after one."""
    if sound < 2:
        return 1.0
    return math.comb(sound, 2) * float(_tails(count - 2, count - sound, 2 * reach)[2 * reach])


def _log_comb(count: int, chosen: Any) -> Array:
    """Minus infinity where there is no such choice."""
    return gammaln(count + 1) - gammaln(chosen + 1) - gammaln(count - chosen + 1)
