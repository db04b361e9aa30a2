"""Strategies that act on the scores, and one that sets harmful clients aside."""

from collections.abc import Mapping, Sequence
from typing import Any

from flwr.serverapp.strategy import FedAvg

from fedinspect.contribution.path import Path


class ScoreAware:
    """A base class, beside a strategy's own, for strategies that `Scored` tells its scores.

    Attributes:
        uses: the scores that it needs, by name or class. `Scored` adds them to its own.

    Example:
        >>> from flwr.serverapp.strategy import FedAvg
        >>> class Strict(ScoreAware, FedAvg):
        ...     sum_only, uses, dropped = True, ["path"], ()
        ...
        ...     def observe_scores(self, server_round, scores, shares):
        ...         self.dropped += tuple(n for n, value in scores["path"].items() if value < 0)
        ...
        ...     def node_weights(self, server_round):
        ...         return dict.fromkeys(self.dropped, 0.0)
    """

    uses: Sequence[Any] = ()

    def observe_scores(
        self,
        server_round: int,
        scores: Mapping[str, Mapping[int, float]],
        shares: Mapping[int, float],
    ) -> None:
        """Called after each round with its known scores by name and node, and the nodes' shares."""

    def node_weights(self, server_round: int) -> Mapping[int, float]:
        """What multiplies each node's weight in this round: 1 if absent, 0 to drop it."""
        return {}


class Probation(ScoreAware, FedAvg):
    """FedAvg that all but ignores a client while its steps, taken together, point the wrong way.

    A client on probation keeps a small weight, so that it is still scored and can return. An
    honest one with unusual data does, as soon as the model misses it. It needs only the sum.

    Args:
        weight: what multiplies such a client's weight.
        **options: FedAvg's.

    Raises:
        ValueError: unless `weight` is above 0 and at most 1.

    Example:
        >>> strategy = Probation(fraction_evaluate=0.0)  # within Scored and SecureAggregation
    """

    sum_only = True
    uses = (Path,)

    def __init__(self, weight: float = 0.02, **options: Any) -> None:
        if not 0 < weight <= 1:
            raise ValueError(f"weight must be above 0 and at most 1, not {weight}")
        super().__init__(**options)
        self.weight = weight
        self.credit: dict[int, float] = {}
        """By node: what its updates would have gained so far, had each been the whole step."""

    def observe_scores(
        self,
        server_round: int,
        scores: Mapping[str, Mapping[int, float]],
        shares: Mapping[int, float],
    ) -> None:
        for node, value in scores[Path.name].items():
            self.credit[node] = self.credit.get(node, 0.0) + value / shares[node]

    def node_weights(self, server_round: int) -> Mapping[int, float]:
        # Always a minority, or the mean would show the few others' updates.
        worst = sorted(self.credit, key=self.credit.__getitem__)[: (len(self.credit) - 1) // 2]
        return {node: self.weight for node in worst if self.credit[node] < 0}
