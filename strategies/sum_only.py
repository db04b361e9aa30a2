"""Which strategies may be handed one mean in place of each client's update, and how."""

from collections.abc import Mapping, Sequence
from typing import Any

from flwr.app import ArrayRecord, Message, RecordDict
from flwr.server import strategy as legacy
from flwr.serverapp import strategy as flower
from flwr.serverapp.strategy import Strategy
from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

from fedinspect.errors import InputError
from fedinspect.messages.names import EXAMPLES, METRICS
from fedinspect.messages.records import metrics_of

from .wrapper import Aggregate, Wrapper, layers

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
_PASSING_ON = {
    flower.DifferentialPrivacyClientSideFixedClipping,
    flower.DifferentialPrivacyClientSideAdaptiveClipping,
}


def weighted_by(strategy: Any) -> str:
    """The metric that a strategy weighs replies by."""
    return str(getattr(layers(strategy)[-1], "weighted_by_key", EXAMPLES))


def takes_one_mean(strategy: Any) -> flower.FedAvg | None:
    """The strategy inside, if all is Flower's own averaging, for which one reply does for all."""
    *outer, core = layers(strategy)
    plain = all(
        isinstance(layer, Wrapper)
        and type(layer).__module__.startswith("fedinspect.")
        and not layer.changes_mean
        for layer in outer
    )
    return core if plain and type(core) in _SUM_ONLY and isinstance(core, flower.FedAvg) else None


def hand_on(
    strategy: Strategy,
    number: int,
    replies: Sequence[Message],
    records: Mapping[str, ArrayRecord],
    failed: Sequence[Message],
) -> Aggregate:
    """What the strategy makes of the replies, each with those records as its arrays."""
    core = takes_one_mean(strategy)
    if core is not None and core.train_metrics_aggr_fn is aggregate_metricrecords:
        # Averaging many copies of the mean would only round it.
        key, contents = core.weighted_by_key, [reply.content for reply in replies]
        metrics = aggregate_metricrecords(contents, key)
        metrics[key] = sum(float(metrics_of(reply)[key]) for reply in replies)
        replies[0].content = RecordDict({METRICS: metrics, **records})
        return strategy.aggregate_train(number, replies[:1])
    for reply in replies:
        reply.content = RecordDict({**reply.content, **{k: r.copy() for k, r in records.items()}})
    return strategy.aggregate_train(number, [*replies, *failed])


def averages(strategy: Any) -> bool:
    """Whether its new model is just the clients' weighted mean."""
    return type(takes_one_mean(strategy)) in (flower.FedAvg, flower.FedProx)


def why_not_sum_only(strategy: Any, declared: bool) -> str | None:
    """Why a strategy needs, or may need, more than the clients' weighted mean, if it does."""
    for layer in layers(strategy):
        kind = type(layer)
        if isinstance(layer, _NEEDS_EACH):
            return f"{kind.__name__} needs each client's update."
        # Not inherited: Flower's robust strategies, too, are subclasses of FedAvg.
        says_so = vars(kind).get("sum_only") or vars(layer).get("sum_only")
        if not (declared or says_so or kind in _SUM_ONLY | _PASSING_ON):
            return (
                f"{kind.__name__} hasn't said whether it needs each client's update. If it uses "
                "only their weighted mean, give the class `sum_only = True` or set "
                "federation.sum_only = true."
            )
    return None


def check_sum_only(strategy: Any, declared: bool) -> None:
    """Refuse a strategy that can't do with a secure sum."""
    if why := why_not_sum_only(strategy, declared):
        raise InputError(f"{why} To let the server see each one, set federation.secure = false.")
