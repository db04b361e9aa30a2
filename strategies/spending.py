"""A run's privacy so far, from what its strategy and its nodes have spent."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from fedinspect.privacy.accounting import DELTA, epsilon_of
from fedinspect.results.rounds import RoundRecord
from fedinspect.results.run import Privacy

from .flower_privacy import FLOWERS
from .privacy import CentralPrivacy

_PUBLIC = "who took part in each round, and each client's number of rows"
_TRUSTED = "the server, which sees the mean before the noise is added"


def privacy_after(
    history: Sequence[RoundRecord],
    chain: Sequence[Any],
    said: Mapping[int, Any],
    counted: Collection[int],
) -> Privacy | None:
    """After a round with the `counted` nodes. Those with local noise `said` what they spent."""
    before = history[-1].privacy
    said = {node: one for node, one in said.items() if _is_sound(one)}
    central = next((one for one in chain if isinstance(one, CentralPrivacy)), None)
    noise: Any = "central"
    cost, delta, why = 0.0, DELTA, None
    if said or (before and before.noise == "local"):
        pairs = [(one["cost"], one["delta"]) for one in said.values()]
        pairs += [(before.cost or 0, before.delta)] if before else []
        noise, (cost, delta) = "local", map(max, zip(*pairs, strict=True))
        why = "not every client added noise" if set(counted) - said.keys() else None
    elif central is not None and central.noise_multiplier != 0:
        cost, delta = max(central.spent.values(), default=0), central.delta
        why = "the count of clipped updates got no noise" if cost == math.inf else None
    elif any(isinstance(one, FLOWERS) and one.noise_multiplier for one in chain):
        why = (
            "Flower's own wrapper added the noise, sized for a plain mean of equal clients. That "
            "happens to a subclass of it, to one with an accountant or within another wrapper, "
            "and around a strategy that needs each update"
        )
    else:
        return None
    if before is None and any(record.clients for record in history):
        why = "the earlier rounds were not accounted for"
    why = (before and before.unknown_because) or why
    return Privacy(
        epsilon=None if why else epsilon_of(cost, delta),
        delta=delta,
        noise=noise,
        cost=None if why else cost,
        unknown_because=why,
        not_covered=[_PUBLIC, *[_TRUSTED] * (noise == "central")],
    )


def _is_sound(said: Any) -> bool:
    cost, delta = said.get("cost"), said.get("delta")
    numbers = isinstance(cost, float) and isinstance(delta, float)
    return numbers and 1e-30 < cost < 1e30 and 1e-100 < delta < 1
