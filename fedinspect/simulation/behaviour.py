"""The noise and the misbehaviour that a config gives each client."""

from collections import defaultdict

import numpy as np

from fedinspect.arrays import Array, Rows
from fedinspect.config import Config, FederationConfig, Misbehaviour
from fedinspect.data import corruption
from fedinspect.errors import InputError, suggest
from fedinspect.seeds import generator


def misbehaviour_by_client(
    config: FederationConfig, names: list[str]
) -> dict[int, list[Misbehaviour]]:
    """Also checks that the noise settings have one value for each client."""
    for key in ("feature_noise", "label_noise"):
        if len(getattr(config, key)) not in (0, len(names)):
            raise InputError(
                f"federation.{key} has {len(getattr(config, key))} values, and there are "
                f"{len(names)} clients. Give one for each."
            )
    plans = defaultdict(list)
    for plan in config.misbehaviour:
        client = names.index(plan.client) if plan.client in names else plan.client
        if isinstance(client, str) or client >= len(names):
            raise InputError(
                f"federation.misbehaviour names the client {client!r}. Give a position from 0 to "
                f"{len(names) - 1}, or a name. {suggest(str(client), names)}"
            )
        plans[client].append(plan)
    return dict(plans)


def describe(
    config: FederationConfig, plans: dict[int, list[Misbehaviour]], client: int
) -> list[str]:
    noises = {"feature noise": config.feature_noise, "label noise": config.label_noise}
    return [
        *(
            f"{name} {levels[client]:g}"
            for name, levels in noises.items()
            if levels and levels[client]
        ),
        *(plan.kind for plan in plans.get(client, [])),
    ]


def with_noise(
    rows: Rows, starts: Array, config: Config, classes: int, vocabulary: int | None
) -> Rows:
    """`vocabulary` is its size, where the rows are tokens."""
    features, labels = config.federation.feature_noise, config.federation.label_noise
    if vocabulary and max(features, default=0) > 1:
        raise InputError("For text, federation.feature_noise is a share of tokens, from 0 to 1.")
    x, y = (rows.x.copy() if features else rows.x), rows.y.copy()
    for client in np.flatnonzero(features).tolist():
        own, random = (
            slice(*starts[client : client + 2]),
            generator(config.seed, "features", client),
        )
        if vocabulary:
            x[own] = corruption.noisy_tokens(x[own], features[client], vocabulary, random)
        else:
            x[own] = corruption.noisy_features(x[own], features[client], random)
    for client in np.flatnonzero(labels).tolist():
        own, random = slice(*starts[client : client + 2]), generator(config.seed, "labels", client)
        y[own] = corruption.noisy_labels(y[own], labels[client], classes, random)
    return Rows(x, y)
