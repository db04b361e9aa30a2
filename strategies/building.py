"""The strategy that a config names, with the wrappers that its run needs."""

import inspect
from collections.abc import Mapping
from typing import Any

from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.common import ndarrays_to_parameters
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp.strategy import FedAvg, FedProx, Strategy

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.config import FederationConfig
from fedinspect.errors import InputError, suggest
from fedinspect.federation.protocol import EXAMPLES
from fedinspect.federation.server import Server

from .legacy import LegacyAdapter
from .secure import SecureAggregation
from .statistics import SoundStatistics
from .sum_only import CLIENT_SIDE_CLIPPING, layers

_WAITS_FOR = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")


def build_server(
    config: FederationConfig,
    rows: Mapping[int, int],
    initial: list[Array],
    learning_rate: float,
    state_names: Mapping[str, str],
) -> Server:
    """`state_names` names the arrays that have no gradient, by their key."""
    per_round = max(int(len(rows) * config.fraction), min(2, len(rows)))
    # What a class gets if it has such an option and the config is silent.
    defaults = {
        "fraction_train": config.fraction,
        "fraction_fit": config.fraction,
        "fraction_evaluate": 0.0,
        "num_sampled_clients": per_round,
        "client_learning_rate": learning_rate,
        "initial_parameters": ndarrays_to_parameters(initial),
        "min_train_nodes": min(2, len(rows)),
        "min_available_nodes": min(2, len(rows)),
    }
    strategy = _construct(config.strategy, dict(config.options), defaults)
    adapter = LegacyAdapter(strategy) if isinstance(strategy, LegacyStrategy) else None
    strategy = adapter or strategy
    chain = layers(strategy)
    for name in _WAITS_FOR:
        if (wanted := getattr(chain[-1], name, 0)) > len(rows):
            raise InputError(
                f"The strategy's {name} is {wanted}, but there are {len(rows)} clients."
            )
    core = chain[-1]
    fraction = getattr(core, "fraction_train", getattr(core, "fraction_fit", 1.0))
    if config.fraction not in (1.0, fraction):
        raise InputError(
            f"federation.fraction doesn't reach {type(core).__name__}. Set its own option."
        )
    fewest = getattr(core, "min_train_nodes", getattr(core, "min_fit_clients", 1))
    per_round = min(len(rows), max(int(len(rows) * fraction), fewest))
    averages = len(chain) == 1 and type(core) in (FedAvg, FedProx)
    if state_names and not averages:
        private = any("Privacy" in type(layer).__name__ for layer in chain)
        variances = [key for key, name in state_names.items() if "variance" in name]
        # Holding state within what clients sent would strip its privacy noise.
        strategy = SoundStatistics(strategy, [] if private else list(state_names), variances)
    secure = None
    if config.secure:
        if per_round < 2:
            raise InputError(
                "Secure aggregation needs two clients a round. Set federation.secure = false."
            )
        weighted_by = getattr(core, "weighted_by_key", EXAMPLES)
        secure = SecureAggregation(
            strategy,
            sum_only=config.sum_only,
            quorum=config.quorum,
            rows=rows if config.client_app is None and weighted_by == EXAMPLES else None,
        )
    mods = dict(zip(CLIENT_SIDE_CLIPPING, (fixedclipping_mod, adaptiveclipping_mod), strict=True))
    return Server(
        name=type(chain[adapter is not None]).__name__,
        strategy=strategy,
        secure=secure,
        per_round=per_round,
        averages=averages,
        weighted_by=getattr(core, "weighted_by_key", EXAMPLES),
        client_mods=[
            mod for kind, mod in mods.items() for layer in chain if isinstance(layer, kind)
        ],
        initial_arrays=adapter.initial_arrays if adapter else lambda grid: None,
    )


def _construct(reference: Any, options: dict[str, Any], defaults: dict[str, Any]) -> Any:
    found = plugins.load("strategies", reference)
    name = plugins.name_of(found)
    if isinstance(found, Strategy | LegacyStrategy):
        if options:
            raise InputError(f"federation.options can't change a {name} that is already built.")
        return found
    if not callable(found):
        raise InputError(f"{reference!r} is not a Flower strategy.")
    parameters = _parameters(found)
    if "strategy" in parameters:  # a wrapper: other options go to the strategy inside it
        inner = {key: options.pop(key) for key in list(options) if key not in parameters}
        options["strategy"] = _construct(options.get("strategy", "fedavg"), inner, defaults)
    for key in options.keys() - parameters.keys():
        if not _takes_any(found):
            raise InputError(f"{name} has no option {key!r}. {suggest(key, parameters)}")
    # A default that the user's own class chose is left alone.
    flowers = getattr(found, "__module__", "").startswith("flwr.")
    own = inspect.signature(found).parameters
    for key, value in defaults.items():
        required = key in own and own[key].default is inspect.Parameter.empty
        asked = key.startswith("fraction_") and value not in (0.0, 1.0)
        if key in parameters and (flowers or required or asked):
            options.setdefault(key, value)
    try:
        strategy = found(**options)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} can't be built from federation.options: {error}") from error
    if not isinstance(strategy, Strategy | LegacyStrategy):
        raise InputError(f"{reference!r} gives a {type(strategy).__name__}, not a Flower strategy.")
    return strategy


def _takes_any(found: Any) -> bool:
    return any(p.kind is p.VAR_KEYWORD for p in inspect.signature(found).parameters.values())


def _parameters(found: Any) -> dict[str, inspect.Parameter]:
    """A class's options, with those that `**kwargs` passes on to its parents."""
    parameters: dict[str, inspect.Parameter] = {}
    for kind in found.__mro__[:-1] if isinstance(found, type) else [found]:
        parameters = {**inspect.signature(kind).parameters, **parameters}
        if not _takes_any(kind):
            break
    return {k: p for k, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
