"""The noise and the misbehaviour that a config gives each client."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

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
        plans[position(plan.client, names, "misbehaviour")].append(plan)
    return dict(plans)


def position(client: int | str, names: list[str], setting: str) -> int:
    """Of a client that a setting gives by name or by position."""
    if client in names:
        return names.index(str(client))
    if isinstance(client, str) or client >= len(names):
        raise InputError(
            f"federation.{setting} names the client {client!r}. Give a position from 0 to "
            f"{len(names) - 1}, or a name. {suggest(str(client), names)}"
        )
    if str(client) in names and names[client] != str(client):
        raise InputError(
            f"federation.{setting} has {client}, which is one client's name and another's place. "
            f'Give the name in quotes: "{client}" or "{names[client]}".'
        )
    return client


def describe(
    config: FederationConfig, plans: Mapping[int, Sequence[Misbehaviour]], client: int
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
    x, y = rows.x, rows.y.copy()
    if any(features):
        if not isinstance(x, np.ndarray) or x.dtype.kind not in "fiu":
            raise InputError(
                "federation.feature_noise needs a model with one input of dense numbers."
            )
        x = x.copy() if vocabulary else x.astype(np.float32)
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


def members(config: FederationConfig, names: list[str]) -> list[int]:
    """The clients that `federation.exclude` leaves."""
    excluded = {position(client, names, "exclude") for client in config.exclude}
    if len(excluded) == len(names):
        raise InputError("federation.exclude leaves no client.")
    return [client for client in range(len(names)) if client not in excluded]
