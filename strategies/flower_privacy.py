"""Flower's privacy wrappers, replaced by ours with their settings.

Theirs size the noise for equal clients of a known number, and add it after a server optimiser has
seen the mean.
"""

from typing import Any

from flwr.server import strategy as legacy
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy

from .legacy import LegacyAdapter
from .privacy import Adaptive, CentralPrivacy
from .sum_only import why_not_sum_only
from .wrapper import layers

FLOWERS = tuple(
    getattr(module, f"DifferentialPrivacy{side}Side{kind}Clipping")
    for module in (flower, legacy)
    for side in ("Client", "Server")
    for kind in ("Fixed", "Adaptive")
)


def privacy_wrappers(strategy: Strategy) -> list[Any]:
    return [one for one in layers(strategy) if isinstance(one, (CentralPrivacy, *FLOWERS))]


def adds_noise(strategy: Strategy) -> bool:
    """Whether it is known to. A wrapper with a budget has a multiplier of None."""
    return any(one.noise_multiplier != 0 for one in privacy_wrappers(strategy))


def unwrapped(strategy: Strategy, sum_only: bool) -> tuple[Strategy, dict[str, Any]]:
    """What such a wrapper holds, and its settings for `CentralPrivacy`; else it, and none."""
    is_legacy = isinstance(strategy, LegacyAdapter)
    wrapper: Any = strategy.strategy if isinstance(strategy, LegacyAdapter) else strategy
    if type(wrapper) not in FLOWERS or getattr(wrapper, "accountant", None) is not None:
        return strategy, {}
    inner = strategy.around(wrapper.strategy) if is_legacy else wrapper.strategy  # type: ignore[attr-defined]
    if why_not_sum_only(inner, sum_only):
        return strategy, {}
    settings = {name: getattr(wrapper, name) for name in ("clipping_norm", "noise_multiplier")}
    if hasattr(wrapper, "clip_norm_lr"):
        names = ("target_clipped_quantile", "clip_norm_lr", "clipped_count_stddev")
        settings["adaptive"] = Adaptive(*(getattr(wrapper, name) for name in names))
    return inner, settings


def accounted(strategy: Strategy, sum_only: bool = False) -> Strategy:
    """The strategy, with ours in place of such a wrapper if that is its outermost layer."""
    inner, settings = unwrapped(strategy, sum_only)
    return CentralPrivacy(inner, sum_only=sum_only, **settings) if settings else strategy
