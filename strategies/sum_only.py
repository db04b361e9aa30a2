"""Which strategies may be handed a secure sum in place of each client's update."""

from typing import Any

from flwr.server import strategy as legacy
from flwr.serverapp import strategy as flower

from fedinspect.errors import InputError
from fedinspect.messages.names import EXAMPLES

from .wrapper import Wrapper, layers

_AVERAGING = ("FedAvg", "FedProx", "FedAvgM", "FedAdam", "FedYogi", "FedAdagrad")
_SUM_ONLY = {getattr(module, name) for module in (flower, legacy) for name in _AVERAGING}
_SUM_ONLY.add(legacy.FaultTolerantFedAvg)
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
_PASSING_ON = set(CLIENT_SIDE_CLIPPING)


def weighted_by(strategy: Any) -> str:
    """The metric that a strategy weighs replies by."""
    return str(getattr(layers(strategy)[-1], "weighted_by_key", EXAMPLES))


def takes_one_mean(strategy: Any) -> flower.FedAvg | None:
    """The strategy inside, if all is Flower's own averaging, for which one reply does for all."""
    *outer, core = layers(strategy)
    plain = all(
        isinstance(layer, Wrapper) and type(layer).__module__.startswith("fedinspect.")
        for layer in outer
    )
    return core if plain and type(core) in _SUM_ONLY and isinstance(core, flower.FedAvg) else None


def averages(strategy: Any) -> bool:
    """Whether its new model is just the clients' weighted mean."""
    return type(takes_one_mean(strategy)) in (flower.FedAvg, flower.FedProx)


def check_sum_only(strategy: Any, declared: bool) -> None:
    """Refuse a strategy that needs, or may need, more than the clients' weighted mean."""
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
