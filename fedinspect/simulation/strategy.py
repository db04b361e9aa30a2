"""The strategy that a config names, built and checked."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.common import ndarrays_to_parameters
from flwr.server import strategy as legacy
from flwr.server.strategy import Strategy as LegacyStrategy
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from fedinspect import plugins
from fedinspect.config import FederationConfig
from fedinspect.errors import InputError, suggest
from fedinspect.models.model import Model
from fedinspect.simulation.privacy import central_settings, frozen_arrays
from fedinspect.strategies import CentralPrivacy, LegacyAdapter
from fedinspect.strategies.copies import copied
from fedinspect.strategies.flower_privacy import privacy_wrappers
from fedinspect.strategies.personal import Personal
from fedinspect.strategies.statistics import SoundStatistics
from fedinspect.strategies.sum_only import averages
from fedinspect.strategies.wrapper import layers

_WAITS_FOR = ("min_train_nodes", "min_evaluate_nodes", "min_available_nodes")
_WAITS_FOR += ("min_fit_clients", "min_available_clients")  # type: ignore[assignment]
_CLIPPING_MODS = {
    getattr(module, f"DifferentialPrivacyClientSide{kind}Clipping"): mod
    for module in (flower, legacy)
    for kind, mod in (("Fixed", fixedclipping_mod), ("Adaptive", adaptiveclipping_mod))
}


def build_strategy(
    config: FederationConfig, clients: int, model: Model, learning_rate: float | None
) -> Strategy:
    """A strategy of the message API, with state of its own."""
    # What a class gets if it has such an option and the config is silent.
    defaults = {
        "fraction_train": config.fraction,
        "fraction_fit": config.fraction,
        "fraction_evaluate": 0.0,
        "num_sampled_clients": max(int(clients * config.fraction), min(2, clients)),
        "client_learning_rate": learning_rate,
        "initial_parameters": ndarrays_to_parameters(model.layout.split(model.initial)),
        "batch_norm": model.batch_norm,
        "head": model.head,
        "min_train_nodes": min(2, clients),
        "min_available_nodes": min(2, clients),
    }
    if config.privacy and config.privacy.is_central:
        norm = config.privacy.clipping_norm
        defaults |= {"noise_multiplier": 0.0, "clipping_norm": norm, "initial_clipping_norm": norm}
        defaults["clipped_count_stddev"] = 0.0
    strategy = _construct(config.strategy, dict(config.options), defaults)
    strategy = LegacyAdapter(strategy) if isinstance(strategy, LegacyStrategy) else strategy
    core = layers(strategy)[-1]
    if config.fraction not in (1.0, _fraction(core)):
        raise InputError(
            f"federation.fraction doesn't reach {type(core).__name__}. Set its own option."
        )
    frozen = frozen_arrays(strategy, config, model.layout.names, model.frozen)
    return made_private(strategy, config, config.rounds, frozen, model.statistics)


def made_private(
    strategy: Strategy,
    config: FederationConfig,
    rounds: int,
    frozen: Sequence[str],
    statistics: Mapping[str, bool],
) -> Strategy:
    """With the central noise that is asked for, and with `Model.statistics` kept sound."""
    strategy, settings = central_settings(strategy, config, rounds)
    if statistics and (settings or config.privacy or not averages(strategy)):
        # Holding state within what clients sent would strip noise that is added further in.
        bounded = [] if privacy_wrappers(strategy) else list(statistics)
        variances = [name for name, is_variance in statistics.items() if is_variance]
        strategy = SoundStatistics(strategy, bounded, variances)
    if not settings:
        return strategy
    return CentralPrivacy(strategy, frozen=frozen, sum_only=config.sum_only, **settings)


def clients_a_round(strategy: Strategy, clients: int) -> int:
    """How many it draws, as far as its options say. One that would wait for more is refused."""
    core = layers(strategy)[-1]
    for name in _WAITS_FOR:
        if (wanted := getattr(core, name, 0)) > clients:
            raise InputError(
                f"The strategy waits for {wanted} clients (its {name} is {wanted}), but there are "
                f"{clients}. Set federation.clients."
            )
    fewest = getattr(core, "min_train_nodes", getattr(core, "min_fit_clients", 1))
    return min(clients, max(int(clients * _fraction(core)), fewest))


def client_mods(strategy: Strategy) -> list[Any]:
    """The mods that a strategy counts on its clients to have, from the outside in."""
    chain = layers(strategy)
    own = [mod for one in chain for mod in getattr(one, "client_mods", ())]
    return [m for kind, m in _CLIPPING_MODS.items() for one in chain if isinstance(one, kind)] + own


def check_personal(strategy: Strategy, model: Model, scored: bool) -> None:
    """Refuse local arrays that the model lacks, and scores of a model that lacks them."""
    for one in (layer for layer in layers(strategy) if isinstance(layer, Personal)):
        for name in set(one.local) - set(model.layout.names):
            raise InputError(
                f"The model has no array {name!r}. {suggest(name, model.layout.names)}"
            )
        if scored and not one.share_mean:
            raise InputError(
                f"Under {type(one).__name__} the server's model has untrained layers, so scores of "
                "it would mean nothing. Set federation.options.share_mean = true, or remove "
                "[contribution]."
            )


def _fraction(strategy: Any) -> float:
    return getattr(strategy, "fraction_train", getattr(strategy, "fraction_fit", 1.0))


def _construct(reference: Any, options: dict[str, Any], defaults: dict[str, Any]) -> Any:
    found = plugins.load("strategies", reference)
    name = plugins.name_of(found)
    if isinstance(found, Strategy | LegacyStrategy):
        if options:
            raise InputError(f"federation.options can't change a {name} that is already built.")
        return copied(found)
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
    flowers = getattr(found, "__module__", "").startswith(("flwr.", "fedinspect."))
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
