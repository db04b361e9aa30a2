"""One client's side of one secure sum, after Bonawitz et al. (2017)."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fedinspect.arrays import Array
from fedinspect.secagg import fixed_point, keys, shamir
from fedinspect.secagg.graph import smallest_threshold
from fedinspect.secagg.masks import apply_masks, mask_products, pair_sign

PLAIN_PROJECTIONS = 3
"""A round's directions for which a node needs to give no consent."""
_PARAMETERS_PER_PROJECTION = 8


class RefusedError(Exception):
    """The server asked for something that would reveal too much."""


def projections_allowed(parameters: int) -> int:
    """The most directions in a round. Each gives away a number, so they are few beside the size."""
    return parameters // _PARAMETERS_PER_PROJECTION


@dataclass
class Participant:
    """A client in one secure sum. Its fields are plain, to wait in a context between messages."""

    node: int
    mask_secret: bytes = field(default_factory=keys.new_secret)
    seal_secret: bytes = field(default_factory=keys.new_secret)
    self_seed: bytes = field(default_factory=keys.new_secret)
    mask_keys: list[bytes] = field(default_factory=list)
    seal_keys: list[bytes] = field(default_factory=list)
    neighbourhood: list[int] = field(default_factory=list)
    pair_seeds: list[bytes] = field(default_factory=list)
    shares: list[bytes] = field(default_factory=list)
    threshold: int = 0
    size: int = 0
    directions: int = 0
    """How many it may be projected on: the fewest that it or any neighbour allows."""
    steps_done: int = 0

    def public_keys(self) -> bytes:
        return keys.public_key(self.mask_secret) + keys.public_key(self.seal_secret)

    def share(
        self, neighbourhood: Sequence[int], public_keys: Sequence[bytes], threshold: int
    ) -> list[bytes]:
        """Sealed shares of both secrets, one for each member of the neighbourhood."""
        self._step(1)
        if len(set(neighbourhood)) < len(neighbourhood) or self.node not in neighbourhood:
            raise RefusedError("its neighbourhood must hold itself and others, each once")
        if not smallest_threshold(len(neighbourhood)) <= threshold <= len(neighbourhood):
            raise RefusedError(
                f"a threshold of {threshold} among {len(neighbourhood)} clients is unsafe"
            )
        self.neighbourhood, self.threshold = list(neighbourhood), threshold
        self.mask_keys = [both[: keys.SECRET_BYTES] for both in public_keys]
        self.seal_keys = keys.agree(
            self.seal_secret, (both[keys.SECRET_BYTES :] for both in public_keys)
        )
        halves = (
            shamir.split(s, len(neighbourhood), threshold)
            for s in (self.self_seed, self.mask_secret)
        )
        return [
            keys.seal(key, self.node, of_seed + of_secret)
            for key, of_seed, of_secret in zip(self.seal_keys, *halves, strict=True)
        ]

    def mask(self, words: Array, sealed: Sequence[bytes]) -> None:
        """Mask `words` in place. `sealed` has a share from each of its neighbourhood, or b""."""
        self._step(2)
        self.shares = [
            box and keys.unseal(key, sender, box)
            for sender, key, box in zip(self.neighbourhood, self.seal_keys, sealed, strict=True)
        ]
        if sum(map(bool, self.shares)) < self.threshold:
            raise RefusedError("too few of its neighbours are left to hide its update")
        others = [
            at
            for at, share in enumerate(self.shares)
            if share and self.neighbourhood[at] != self.node
        ]
        self.pair_seeds = keys.agree(self.mask_secret, (self.mask_keys[at] for at in others))
        self.size = len(words)
        signs = (pair_sign(self.node, self.neighbourhood[at]) for at in others)
        apply_masks(words, [(self.self_seed, 1), *zip(self.pair_seeds, signs, strict=True)])

    def reveal(self, uploaded: Sequence[bool]) -> list[bytes]:
        """For each neighbourhood member one share, never both: of its self mask or of its key."""
        self._step(3)
        if sum(uploaded) < self.threshold or not uploaded[self.neighbourhood.index(self.node)]:
            raise RefusedError("too few uploads are counted for their sum to hide anyone")
        return [
            share[: shamir.SHARE_BYTES] if counted else share[shamir.SHARE_BYTES :]
            for share, counted in zip(self.shares, uploaded, strict=True)
        ]

    def project(self, directions: Array) -> Array:
        """Each pairwise mask's product with each direction. Answered once."""
        self._step(4)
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
