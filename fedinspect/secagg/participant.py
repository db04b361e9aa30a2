"""One client's side of one secure sum, after Bonawitz et al. (2017)."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress

from fedinspect.arrays import Array
from fedinspect.secagg import fixed_point, keys, shamir
from fedinspect.secagg.graph import COLLUDING, smallest_threshold
from fedinspect.secagg.masks import apply_masks, mask_products, pair_sign

PLAIN_PROJECTIONS = 3
"""A round's directions for which a node needs to give no consent."""
_PARAMETERS_PER_PROJECTION = 8
_RATE = struct.Struct("d")


class RefusedError(Exception):
    """The server asked for something that would reveal too much."""


@dataclass(frozen=True)
class Limits:
    """What a client asks of a sum before it takes part. `SecureMod` describes each."""

    fewest: int = 2
    colluding: float = COLLUDING
    overweight: float = 10.0


def projections_allowed(parameters: int) -> int:
    """The most directions in a round. Each gives away a number, so they are few beside the size."""
    return parameters // _PARAMETERS_PER_PROJECTION


@dataclass
class Participant:
    """A client in one secure sum. Its fields are plain, to wait in a context between messages."""

    node: int
    weight: float = 1.0
    """Its examples, or whatever else the mean is weighted by."""
    mask_secret: bytes = field(default_factory=keys.new_secret)
    seal_secret: bytes = field(default_factory=keys.new_secret)
    self_seed: bytes = field(default_factory=keys.new_secret)
    mask_keys: list[bytes] = field(default_factory=list)
    seal_keys: list[bytes] = field(default_factory=list)
    neighbourhood: list[int] = field(default_factory=list)
    pair_seeds: list[bytes] = field(default_factory=list)
    shares: list[bytes] = field(default_factory=list)
    rates: list[float] = field(default_factory=list)
    """Each neighbour's share of the mean for one of its examples."""
    share: float = 0.0
    weighted_by: str = ""
    threshold: int = 0
    fewest: int = 0
    size: int = 0
    directions: int = 0
    """How many it may be projected on: the fewest that it or any neighbour allows."""
    steps_done: int = 0

    def public_keys(self) -> bytes:
        return keys.public_key(self.mask_secret) + keys.public_key(self.seal_secret)

    def deal(
        self,
        neighbourhood: Sequence[int],
        public_keys: Sequence[bytes],
        known: Sequence[bool],
        threshold: int,
        share: float,
        weighted_by: str,
        limits: Limits,
    ) -> list[bytes]:
        """Sealed shares of both secrets for each of the neighbourhood, or b"" unless `known`."""
        self._step(1)
        count = len(neighbourhood)
        if len(set(neighbourhood)) < count or self.node not in neighbourhood:
            raise RefusedError("its neighbourhood must hold itself and others, each once")
        if public_keys[neighbourhood.index(self.node)] != self.public_keys():
            raise RefusedError("the keys that are said to be its own are not")
        if not smallest_threshold(count, limits.colluding) <= threshold <= count:
            raise RefusedError(f"a threshold of {threshold} among {count} clients is unsafe")
        if not (0 < share < 1 and self.weight > 0):
            raise RefusedError(f"its share of the examples can't be {share}")
        # Of two, each would learn the other's update.
        self.fewest = max(threshold, limits.fewest, min(3, count))
        if sum(known) < self.fewest:
            rest = " with keys that its roster vouches for" * (not all(known))
            raise RefusedError(f"it needs {self.fewest} clients{rest}, and has {sum(known)}")
        self.neighbourhood, self.threshold = list(neighbourhood), threshold
        self.share, self.weighted_by = share, weighted_by
        self.mask_keys = [both[: keys.SECRET_BYTES] for both in public_keys]
        agreed = keys.agree(self.seal_secret, (both[keys.SECRET_BYTES :] for both in public_keys))
        self.seal_keys = [key if sound else b"" for key, sound in zip(agreed, known, strict=True)]
        halves = (shamir.split(s, count, threshold) for s in (self.self_seed, self.mask_secret))
        rate = _RATE.pack(share / self.weight)
        return [
            key and keys.seal(key, self.node, rate + of_seed + of_secret, weighted_by.encode())
            for key, of_seed, of_secret in zip(self.seal_keys, *halves, strict=True)
        ]

    def open(self, sealed: Sequence[bytes]) -> list[bool]:
        """Keep the share from each of its neighbourhood, and say whose were sound."""
        self._step(2)
        for sender, key, box in zip(self.neighbourhood, self.seal_keys, sealed, strict=True):
            opened = key and box and keys.unseal(key, sender, box, self.weighted_by.encode())
            sound = len(opened) == _RATE.size + 2 * shamir.SHARE_BYTES
            self.rates.append(_RATE.unpack_from(opened)[0] if sound else 0.0)
            self.shares.append(opened[_RATE.size :] if sound else b"")
        self.seal_keys = []
        return list(map(bool, self.shares))

    def mask(self, words: Array, present: Sequence[bool], limits: Limits) -> None:
        """Mask `words` in place, with those of its neighbourhood that are still `present`."""
        self._step(3)
        self.shares = [one if here else b"" for one, here in zip(self.shares, present, strict=True)]
        if sum(map(bool, self.shares)) < self.fewest:
            raise RefusedError("too few of its neighbours are left to hide its update")
        least = self.share / self.weight / limits.overweight
        alike = sum(rate >= least for rate in compress(self.rates, self.shares))
        if alike < smallest_threshold(len(self.shares), limits.colluding):
            raise RefusedError("its neighbours count for so little that the mean would be its own")
        others = [
            at
            for at, share in enumerate(self.shares)
            if share and self.neighbourhood[at] != self.node
        ]
        self.pair_seeds = keys.agree(self.mask_secret, (self.mask_keys[at] for at in others))
        self.size, self.mask_keys, self.rates = len(words), [], []
        signs = (pair_sign(self.node, self.neighbourhood[at]) for at in others)
        apply_masks(words, [(self.self_seed, 1), *zip(self.pair_seeds, signs, strict=True)])

    def reveal(self, uploaded: Sequence[bool]) -> list[bytes]:
        """For each neighbourhood member one share, never both: of its self mask or of its key."""
        self._step(4)
        counted = sum(compress(uploaded, self.shares))
        if counted < self.fewest or not uploaded[self.neighbourhood.index(self.node)]:
            raise RefusedError("too few uploads are counted for their sum to hide anyone")
        shares, self.shares = self.shares, []
        return [
            share[: shamir.SHARE_BYTES] if counted else share[shamir.SHARE_BYTES :]
            for share, counted in zip(shares, uploaded, strict=True)
        ]

    def project(self, directions: Array) -> Array:
        """Each pairwise mask's product with each direction. Answered once."""
        self._step(5)
        allowed = self.directions
        if len(directions) > allowed or directions.shape[1] >= self.size:
            raise RefusedError(
                f"it answers {allowed} projections of {self.size - 1} parameters, "
                f"not {len(directions)} of {directions.shape[1]}"
            )
        if not all(map(fixed_point.is_direction, directions)):
            raise RefusedError(
                "a direction has entries so large that it could read several weights"
            )
        return mask_products(self.pair_seeds, directions)

    def _step(self, step: int) -> None:
        if step != self.steps_done + 1:
            raise RefusedError("each step of the protocol is answered once, and in order")
        self.steps_done = step
