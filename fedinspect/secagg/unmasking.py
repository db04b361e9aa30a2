"""The server's arithmetic: removing masks from the sum, and from projections of each upload."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import numpy as np

from fedinspect.arrays import Array
from fedinspect.secagg import fixed_point, keys, shamir
from fedinspect.secagg.graph import Graph
from fedinspect.secagg.masks import apply_masks, mask_products, pair_sign, upload_products


class RoundFailedError(Exception):
    """The sum can't be recovered safely. Nothing was unmasked."""


@dataclass
class Projection:
    """Each upload's products with some directions, as far as they can be known."""

    values: dict[int, Array] = field(default_factory=dict)
    """By node: its upload's product with each direction. A node without an entry is missing."""
    unverified: set[int] = field(default_factory=set)
    """Nodes with a mask that only one end reported."""
    disputes: list[tuple[int, int]] = field(default_factory=list)
    """Pairs whose ends reported different products."""


def culprits(disputes: Collection[tuple[int, int]]) -> list[int]:
    """The nodes that explain most of them. One liar can put another into one dispute at most."""
    found = []
    while disputes:
        ((node, count),) = Counter(chain.from_iterable(disputes)).most_common(1)
        if count < 2:
            break
        found.append(node)
        disputes = [pair for pair in disputes if node not in pair]
    return found


class Unmasker:
    """The server's side of one secure sum, from the uploads on."""

    def __init__(
        self,
        graph: Graph,
        public_keys: Mapping[int, bytes],
        shared: Collection[int],
        uploaded: Collection[int],
    ) -> None:
        """`shared` are the nodes that dealt out shares; those not in `uploaded` then left."""
        self._graph, self._public_keys = graph, public_keys
        self._shared, self._uploaded = set(shared), set(uploaded)
        self._self_seeds: dict[int, bytes] = {}
        self._orphans: dict[int, list[tuple[bytes, int]]] = {node: [] for node in uploaded}
        if not graph.connects(uploaded):
            raise RoundFailedError("the remaining clients fall into groups that share no masks")
        self._check_holders(self._uploaded)

    def recover(self, revealed: Mapping[int, Sequence[bytes]]) -> None:
        """Rebuild one secret of each node from the shares that the others revealed."""
        self._check_holders(revealed.keys())
        held = {
            holder: dict(zip(self._graph.neighbourhoods[holder], shares, strict=True))
            for holder, shares in revealed.items()
        }
        for node in self._shared:
            holders = enumerate(self._graph.neighbourhoods[node])
            shares = (
                (at, held[holder][node]) for at, holder in holders if held.get(holder, {}).get(node)
            )
            secret = shamir.combine(dict(islice(shares, self._graph.threshold)))
            if node in self._uploaded:
                self._self_seeds[node] = secret
                continue
            if not self._public_keys[node].startswith(keys.public_key(secret)):
                raise RoundFailedError(f"the shares of node {node}'s key don't fit together")
            others = self._graph.neighbours(node, self._uploaded)
            seeds = keys.agree(secret, (self._public_keys[o][: keys.SECRET_BYTES] for o in others))
            for other, seed in zip(others, seeds, strict=True):
                self._orphans[other].append((seed, -pair_sign(other, node)))

    def unmask(self, total: Array) -> Array:
        """The real sum, from the sum of the uploads, which is overwritten."""
        masks = [mask for node in self._uploaded for mask in self._known_masks(node)]
        apply_masks(total, masks, side_by_side=True)
        if total[-1]:
            raise RoundFailedError("the masks don't cancel: a client broke the protocol")
        return fixed_point.decode(total)

    def project(
        self, uploads: Mapping[int, Array], directions: Array, reports: Mapping[int, Array]
    ) -> Projection:
        """Products in fixed-point units. `reports` holds each client's mask products."""
        said = {
            node: dict(zip(self._graph.neighbours(node, self._shared), report, strict=True))
            for node, report in reports.items()
        }
        pairs = ((node, other) for node in sorted(said) for other in said[node] if other in said)
        projection = Projection(
            disputes=[(a, b) for a, b in pairs if a < b and (said[a][b] != said[b][a]).any()]
        )
        liars = culprits(projection.disputes)
        for node in liars:
            del said[node]
        for node, upload in uploads.items():
            seeds, signs = zip(*self._known_masks(node), strict=True)
            terms = list(zip(mask_products(list(seeds), directions), signs, strict=True))
            complete = True
            for other in self._graph.neighbours(node, self._uploaded):
                ends = [said[a][b] for a, b in ((node, other), (other, node)) if a in said]
                if len(ends) == 2 and (ends[0] != ends[1]).any():
                    complete = False
                elif ends:
                    terms.append((ends[0], -pair_sign(node, other)))
                else:
                    complete = False
                # Once the liar is known, the others' word stands.
                if len(ends) < 2 and not (liars and node in said):
                    projection.unverified.add(node)
            if complete:
                product = upload_products(upload, directions)
                for term, sign in terms:
                    product = product + term if sign > 0 else product - term
                projection.values[node] = product.view(np.int64).astype(np.float64)
        return projection

    def _known_masks(self, node: int) -> list[tuple[bytes, int]]:
        """What removes a node's self mask, and its masks with neighbours that left."""
        return [(self._self_seeds[node], -1), *self._orphans[node]]

    def _check_holders(self, holders: Collection[int]) -> None:
        threshold = self._graph.threshold
        for node in self._shared:
            left = sum(self._graph.links(node, holders))
            if left < threshold:
                raise RoundFailedError(f"only {left} of the {threshold} key shares needed are left")
