"""Who masks with whom: everyone in a small federation, a random ring in a large one."""

import math
import random
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

FAILURE_TARGET = 1e-6
_LARGEST_COMPLETE = 40


@dataclass(frozen=True)
class Graph:
    neighbourhoods: dict[int, list[int]]
    """Each node with its neighbours, sorted. They hold the shares of its secrets."""
    threshold: int
    """The shares that recover a secret."""

    @classmethod
    def draw(cls, nodes: Sequence[int], quorum: int, seed: int) -> "Graph":
        """A graph that almost surely works whenever any `quorum` of the nodes stay."""
        reach, threshold, _ = plan(len(nodes), quorum)
        if reach is None:
            return cls(dict.fromkeys(nodes, sorted(nodes)), threshold)
        # The ring is no secret. It only has to be unrelated to who drops out.
        ring = random.Random(seed).sample(list(nodes), len(nodes))
        steps = range(-reach, reach + 1)
        neighbourhoods = {
            node: sorted(ring[(at + step) % len(ring)] for step in steps)
            for at, node in enumerate(ring)
        }
        return cls(neighbourhoods, threshold)

    def neighbours(self, node: int, among: Collection[int]) -> list[int]:
        return [other for other in self.neighbourhoods[node] if other != node and other in among]

    def connects(self, nodes: Collection[int]) -> bool:
        """If `nodes` fell into parts, unmasking would give away each part's own sum."""
        unseen = set(nodes)
        frontier = [unseen.pop()]
        while frontier and unseen:
            reached = unseen.intersection(self.neighbourhoods[frontier.pop()])
            unseen -= reached
            frontier.extend(reached)
        return not unseen


@lru_cache(maxsize=64)
def plan(count: int, quorum: int) -> tuple[int | None, int, float]:
    """(neighbours on each side, or None for all; share threshold; failure probability)."""
    if count > _LARGEST_COMPLETE:
        for reach in range(4, (count - 1) // 2):
            threshold = math.ceil(reach / 3) + 1
            failure = _failure(count, quorum, reach, threshold)
            if failure <= FAILURE_TARGET:
                return reach, threshold, failure
    return None, quorum, 0.0


def _failure(count: int, staying: int, reach: int, threshold: int) -> float:
    """A union bound on some secret lacking shares, or the ring breaking in two places."""
    others, gone = count - 1, count - staying
    short = sum(
        math.comb(staying - 1, kept) * math.comb(gone, 2 * reach - kept)
        for kept in range(threshold)
    ) / math.comb(others, 2 * reach)
    # Each break starts just after a node that stays.
    breaks = math.comb(staying, 2) * math.comb(gone, 2 * reach) / math.comb(count - 2, 2 * reach)
    return count * short + breaks
