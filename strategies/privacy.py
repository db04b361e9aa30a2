"""Central differential privacy: clipped updates, and noise on their mean."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedinspect.arrays import Array, Layout
from fedinspect.errors import InputError
from fedinspect.messages.names import EXAMPLES, METRICS, WAS_CLIPPED
from fedinspect.messages.records import metrics_of, named, to_flat, to_record
from fedinspect.messages.updates import model_key, update_of
from fedinspect.privacy import clipping
from fedinspect.privacy.accounting import DELTA, Budget, cost_of
from fedinspect.seeds import generator

from .replies import weight_of
from .sum_only import hand_on, weighted_by, why_not_sum_only
from .wrapper import Aggregate, Wrapper

_SPENT_ON_COUNT = 0.1


@dataclass(frozen=True)
class Adaptive:
    """How the clipping norm follows the updates' lengths, after Andrew et al. (2021)."""

    quantile: float = 0.5
    """The share of the updates that should need no clipping."""
    rate: float = 0.2
    count_deviation: float = 0.0
    """Of the noise on the count of clipped updates, unless a budget decides it."""


class CentralPrivacy(Wrapper):
    """A strategy that gives another the clients' clipped mean with Gaussian noise, and no more.

    Each round's noise fits the shares of the clients that really are in the mean. Within
    `SecureAggregation` the nodes clip, and otherwise the server does. The guarantee compares the
    run with one in which a client sends the model back unchanged, and trusts the server.

    Args:
        strategy: needs only the weighted mean. It gets no metrics, and no client evaluates.
        clipping_norm: the greatest length of an update.
        total_epsilon: for the whole run, which has at most so many `rounds`.
        noise_multiplier: in place of those two, the noise over the most that one client can move
            the mean.
        delta: for either.
        adaptive: how the norm changes from round to round, if it does.
        frozen: the arrays that aren't trained, which get no noise.
        sum_only: vouches that a strategy of your own needs only the mean.

    Raises:
        InputError: for a strategy that needs each update, or a round beyond `rounds`.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> private = CentralPrivacy(FedAvg(), 1.0, total_epsilon=8.0, rounds=20)
        >>> strategy = Scored(SecureAggregation(private), scores=[])  # its result has the epsilon
    """

    sum_only, changes_mean = True, True
    transient = ("_budget", "adaptive", "_start", "seed")

    def __init__(
        self,
        strategy: Strategy,
        clipping_norm: float,
        *,
        total_epsilon: float | None = None,
        rounds: int | None = None,
        noise_multiplier: float | None = None,
        delta: float = DELTA,
        adaptive: Adaptive | None = None,
        frozen: Sequence[str] = (),
        sum_only: bool = False,
    ) -> None:
        if not (total_epsilon is None) == (rounds is None) == (noise_multiplier is not None):
            raise InputError("Give total_epsilon and rounds, or a noise_multiplier.")
        if not (clipping_norm > 0 and (noise_multiplier or 0) >= 0):
            raise InputError("clipping_norm must be above 0, and noise_multiplier not below.")
        if why := why_not_sum_only(strategy, sum_only):
            raise InputError(
                f"Central noise hides a client only in a mean. {why} Local noise suits any "
                'strategy: set federation.privacy.noise = "local".'
            )
        super().__init__(strategy)
        self.clipping_norm, self.noise_multiplier = clipping_norm, noise_multiplier
        self.delta, self.adaptive, self.frozen = delta, adaptive, list(frozen)
        self._budget = None
        if total_epsilon is not None and rounds is not None:
            self._budget = Budget(cost_of(total_epsilon, delta), rounds)
        self.spent: dict[int, float] = {}
        """By node, as `fedinspect.privacy.accounting` counts it."""
        self.seed: int | None = None
        """Only a simulation has one."""

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        if self._budget and server_round > self._budget.rounds:
            raise InputError(f"The privacy budget, for {self._budget.rounds} rounds, is spent.")
        for name in set(self.frozen) - arrays.keys():
            raise InputError(f"The model has no array {name!r} to keep frozen.")
        self._start = arrays.copy()
        # Averaging turns counters into floats, so they are remembered from the first round.
        self.frozen = clipping.untrained(Layout.of(named(arrays)), self.frozen)
        config["clipping_norm"] = self.clipping_norm  # for an app that has Flower's clipping mods
        messages = list(super().configure_train(server_round, arrays, config, grid))
        self._nodes, self._drawn = len(list(grid.get_node_ids())), len(messages)
        return messages

    def aggregate_train(self, server_round: int, replies: Iterable[Message]) -> Aggregate:
        replies, key = list(replies), weighted_by(self.strategy)
        answered = [one for one in replies if one.has_content() and weight_of(one, key) > 0]
        if not answered:
            return None, None
        weights = np.array([weight_of(reply, key) for reply in answered], float)
        nodes, shares = [one.metadata.src_node_id for one in answered], weights / weights.sum()
        layout, record = Layout.of(named(self._start)), model_key(answered[0].content, self._start)
        mean, clipped = self._clipped_mean(answered, shares, layout)
        deviation, count_deviation = self._spend(server_round, nodes, shares)
        deviation *= self.clipping_norm
        # Two runs with one noise at two scales would give it away.
        keys = "noise", server_round, f"{deviation:.6g}"
        random = np.random.default_rng() if self.seed is None else generator(self.seed, *keys)
        mean += clipping.noise(layout, self.frozen, deviation, random)
        if self.adaptive is not None:
            whole = np.clip(1 - random.normal(clipped, count_deviation) / len(nodes), 0, 1)
            self.clipping_norm *= math.exp(self.adaptive.rate * (self.adaptive.quantile - whole))
        for reply in answered:
            public = {k: v for k, v in metrics_of(reply).items() if k in (key, EXAMPLES)}
            reply.content = RecordDict({METRICS: MetricRecord(public)})
        noised = {record: to_record(layout.named(to_flat(self._start) + mean))}
        failed = [reply for reply in replies if reply.has_error()]
        return hand_on(self.strategy, server_round, answered, noised, failed)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        chosen = super().configure_evaluate(server_round, arrays, config, grid)
        return chosen if self.noise_multiplier == 0 else []

    def _clipped_mean(
        self, replies: list[Message], shares: Array, layout: Layout
    ) -> tuple[Array, int]:
        """The mean update, and how many were clipped, here or by their nodes."""
        mean, clipped, last = np.zeros(layout.size), 0, None
        for reply, share in zip(replies, shares, strict=True):
            key = model_key(reply.content, self._start)
            for other in reply.content.array_records.keys() - {key}:
                raise InputError(f"The clients' {other!r} record would bypass the privacy noise.")
            model: Any = reply.content[key]
            # After a secure sum every reply holds the very same mean.
            if last != (last := [id(array.data) for array in model.values()]):
                update = update_of(self._start, model)
                was_longer = clipping.clip(update, layout, self.frozen, self.clipping_norm)
            mean += share * update
            clipped += bool(metrics_of(reply).get(WAS_CLIPPED, was_longer))
        return mean, clipped

    def _spend(self, number: int, nodes: list[int], shares: Array) -> tuple[float, float]:
        """The deviations of the noise on the mean, in clipping norms, and on the count."""
        spent = np.array([self.spent.get(node, 0.0) for node in nodes])
        counting = self.adaptive.count_deviation if self.adaptive else math.inf
        if self._budget is None:
            deviation = (self.noise_multiplier or 0) * shares.max()
        else:
            drawn = self._drawn / self._nodes, 1 / self._nodes
            allowed = np.array([self._budget.allowance(one, number, *drawn) for one in spent])
            if not allowed.all():
                raise InputError("A client's privacy budget is spent.")
            if self.adaptive is not None:
                counting = (_SPENT_ON_COUNT * allowed.min()) ** -0.5
            deviation = np.max(shares / np.sqrt(allowed - counting**-2))
        with np.errstate(divide="ignore"):
            spent += (shares / deviation) ** 2 + np.float64(counting) ** -2
        self.spent.update(zip(nodes, spent.tolist(), strict=True))
        return float(deviation), counting
