"""The privacy that a config, a strategy or an app's mods ask for, set up for a simulation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import Context, Message, MessageType
from flwr.client.mod import LocalDpMod as LegacyDpMod
from flwr.clientapp.mod import LocalDpMod
from flwr.clientapp.typing import ClientAppCallable
from flwr.serverapp.strategy import Strategy

from fedinspect.clients import PrivacyMod
from fedinspect.clients.local_data import client_of
from fedinspect.clients.refusal import refusal
from fedinspect.config import FederationConfig
from fedinspect.errors import InputError, suggest
from fedinspect.messages.flower_internals import mods_of
from fedinspect.messages.names import EXAMPLES
from fedinspect.results.run import RunRecord
from fedinspect.seeds import generator
from fedinspect.strategies.flower_privacy import privacy_wrappers, unwrapped
from fedinspect.strategies.personal import Personal
from fedinspect.strategies.sum_only import weighted_by
from fedinspect.strategies.wrapper import layers


class SeededPrivacyMod(PrivacyMod):
    """With noise that follows a simulation's seed."""

    seed = 0

    def _generator(self, message: Message, context: Context, scale: str) -> np.random.Generator:
        return generator(self.seed, "noise", message.metadata.group_id, client_of(context), scale)


class _AppsOwnNoise(SeededPrivacyMod):
    """The account of an app's own `LocalDpMod`, for the noise that this really adds."""

    def __init__(self, mod: LocalDpMod | LegacyDpMod) -> None:
        super().__init__(mod.clipping_norm, epsilon=1.0, delta=mod.delta)
        deviation = mod.sensitivity * math.sqrt(2 * math.log(1.25 / mod.delta)) / mod.epsilon
        self._cost = (2 * mod.clipping_norm / deviation) ** 2

    def _noised(
        self, message: Message, context: Context, call_next: ClientAppCallable, cost: float
    ) -> Message:
        if message.metadata.message_type != MessageType.TRAIN:
            return refusal(message, "its LocalDpMod is not known to cover train.<action>")
        return call_next(message, context)


def central_settings(
    strategy: Strategy, config: FederationConfig, rounds: int
) -> tuple[Strategy, dict[str, Any]]:
    """The strategy without a privacy wrapper of Flower's, and any settings for ours."""
    inner, settings = unwrapped(strategy, config.sum_only)
    if (privacy := config.privacy) is not None and privacy.is_central:
        if settings.get("noise_multiplier") or privacy_wrappers(inner):
            raise InputError("Both the strategy and federation.privacy set the server's noise.")
        if settings.get("clipping_norm", privacy.clipping_norm) != privacy.clipping_norm:
            raise InputError("The strategy and federation.privacy have different clipping norms.")
        settings |= {"clipping_norm": privacy.clipping_norm, "delta": privacy.delta}
        settings |= {"noise_multiplier": None, "total_epsilon": privacy.total_epsilon}
        settings["rounds"] = rounds
    noisy = privacy is not None or settings.get("noise_multiplier")
    if noisy and config.options.get("fraction_evaluate"):
        raise InputError(
            "The clients' evaluation would bypass the privacy noise. Remove fraction_evaluate."
        )
    return inner, settings


def frozen_arrays(
    strategy: Strategy, config: FederationConfig, names: Sequence[str], known: Sequence[str] = ()
) -> list[str]:
    """Those that get no noise: the `known`, those that the user names, and those never sent."""
    named = list(map(str, (config.privacy and config.privacy.frozen) or ()))
    for name in set(named) - set(names):
        raise InputError(f"federation.privacy.frozen names {name!r}. {suggest(name, names)}")
    kept = [one for one in layers(strategy) if isinstance(one, Personal) and not one.share_mean]
    return [*known, *named, *(name for one in kept for name in one.local if name in names)]


def local_noise(
    strategy: Strategy,
    config: FederationConfig,
    app: Any,
    rounds: int,
    fraction: float,
    frozen: Sequence[str],
) -> SeededPrivacyMod | None:
    """The mod that adds each node's noise, or accounts for what its app adds."""
    if (privacy := config.privacy) is None or privacy.is_central:
        own = next((mod for mod in mods_of(app) if type(mod) in (LocalDpMod, LegacyDpMod)), None)
        return _AppsOwnNoise(own) if own and own.sensitivity and not privacy else None
    return SeededPrivacyMod(
        privacy.clipping_norm,
        total_epsilon=privacy.total_epsilon,
        rounds=rounds if privacy.total_epsilon else None,
        epsilon=privacy.epsilon,
        delta=privacy.delta,
        fraction=fraction,
        frozen=frozen,
        public=(EXAMPLES, weighted_by(strategy)),
    )


def add_what_is_not_covered(result: RunRecord, baselines: Sequence[str]) -> None:
    """What a simulation shows beside the private model."""
    if result.privacy is None:
        return
    only_here = [name for name, score in result.contribution.items() if not score.real]
    only_here += [f"the {name} baseline" for name in baselines]
    result.privacy.not_covered += [
        *[f"what only the simulator computes ({', '.join(only_here)})"] * bool(only_here),
        "anyone who knows the seed, which decides a simulation's noise, or has another run with it",
    ]
