"""Which strategies may be handed a secure sum in place of each client's update."""

from typing import Any

from flwr.server import strategy as legacy
from flwr.serverapp import strategy as flower

from fedinspect.errors import InputError

from .legacy import LegacyAdapter
from .statistics import SoundStatistics

_AVERAGING = ("FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad")
_SUM_ONLY = {getattr(module, name) for module in (flower, legacy) for name in _AVERAGING}
_NEEDS_EACH = tuple(
    getattr(module, name)
    for module in (flower, legacy)
    for name in (
        "FedMedian",
        "FedTrimmedAvg",
        "Krum",
        "MultiKrum",
        "Bulyan",
        "QFedAvg",
        "DifferentialPrivacyServerSideFixedClipping",
        "DifferentialPrivacyServerSideAdaptiveClipping",
    )
    if hasattr(module, name)
)
CLIENT_SIDE_CLIPPING = (
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
)
_PASSING_ON = {LegacyAdapter, SoundStatistics, *CLIENT_SIDE_CLIPPING}


def layers(strategy: Any) -> list[Any]:
    """A strategy and those that it wraps, from the outside in."""
    inner = getattr(strategy, "strategy", None)
    wraps = isinstance(inner, flower.Strategy | legacy.Strategy)
    return [strategy, *(layers(inner) if wraps else [])]


def check_sum_only(strategy: Any, declared: bool) -> None:
    for layer in layers(strategy):
        kind = type(layer)
        if isinstance(layer, _NEEDS_EACH):
            raise InputError(
                f"{kind.__name__} needs each client's update, which secure aggregation hides. "
                "Set federation.secure = false, or choose a strategy that needs only the sum."
            )
        # Not inherited: Flower's robust strategies, too, are subclasses of FedAvg.
        says_so = vars(kind).get("sum_only") or vars(layer).get("sum_only")
        if not (declared or says_so or kind in _SUM_ONLY | _PASSING_ON):
            raise InputError(
                f"{kind.__name__} hasn't said whether it needs each client's update. If it uses "
                "only their weighted mean, give the class `sum_only = True` or set "
                "federation.sum_only = true. Otherwise set federation.secure = false."
            )
