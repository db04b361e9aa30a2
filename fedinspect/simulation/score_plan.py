"""Which scores a run computes, settled before any training."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fedinspect import plugins
from fedinspect.config import ContributionConfig
from fedinspect.contribution import metrics
from fedinspect.contribution.peer import FEWEST_CLIENTS, FOLDS
from fedinspect.contribution.round import about
from fedinspect.contribution.shapley import check_budget
from fedinspect.errors import InputError, suggest
from fedinspect.models.evaluation import Evaluator
from fedinspect.secagg.participant import projections_allowed

DEFAULT_SCORES = ("shapley", "i1i", "l1o", "eee", "path")
# About a minute and a half of a round on two cores, counted in multiplications so that the
# result doesn't depend on the machine.
_MULTIPLICATIONS_A_ROUND = 7e12
_MOST_COALITIONS = 2**14
_COST_OF_A_PREDICTION = 1_000
_COST_OF_A_REPLAYED_REPLY = 1e8
_MOST_UPDATE_VALUES = 2**30


@dataclass(frozen=True)
class ScorePlan:
    scores: dict[str, Any]
    metric: metrics.Metric
    metric_name: str
    renormalise: bool
    budget: int
    notes: list[str]

    @property
    def projections(self) -> set[str]:
        return {about(score).projection for score in self.scores.values()} - {None}  # type: ignore[return-value]

    @property
    def reports(self) -> list[str]:
        return sorted({name for score in self.scores.values() for name in about(score).reports})


def plan_scores(
    config: ContributionConfig | None,
    evaluator: Evaluator,
    clients: int,
    secure: bool,
    averages: bool,
) -> ScorePlan:
    """`clients` take part in each round. A default that can't be had is left out with a note."""
    if config is None:
        return ScorePlan({}, metrics.negative_log_loss, "loss", False, 0, [])
    metric, metric_name = _metric(config.eval)
    network = evaluator.network
    size = len(evaluator.part.take(np.empty(network.layout.size, np.float32)))
    cost = evaluator.cost + _COST_OF_A_PREDICTION * len(evaluator.labels) * network.classes
    cost += clients * (size if averages else _COST_OF_A_REPLAYED_REPLY + 100 * network.layout.size)
    budget = config.budget or min(_MOST_COALITIONS, int(_MULTIPLICATIONS_A_ROUND / cost))
    scores: dict[str, Any] = {}
    notes, directions = [], 0
    for reference in config.scores or DEFAULT_SCORES:
        name, score = (
            plugins.name_of(reference),
            plugins.instance(plugins.load("scores", reference)),
        )
        if not callable(score):
            raise InputError(f"The score {name!r} must be a function of a round.")
        projection = about(score).projection
        needed = {None: 0, "path": 1, "peer": FOLDS}[projection]
        try:
            if name == "shapley":
                check_budget(clients, budget)
                if clients * size > _MOST_UPDATE_VALUES:
                    raise InputError(
                        f"{clients} updates of this model are too large for Shapley values. "
                        'Use "path".'
                    )
            if projection and metric is not metrics.negative_log_loss:
                raise InputError(
                    f'The {name} score needs a gradient, so contribution.eval must be "loss".'
                )
            if projection == "peer" and clients < FEWEST_CLIENTS:
                raise InputError(
                    f"The peer score needs {FEWEST_CLIENTS} clients a round, so that each half's "
                    f"gradient hides its members, and there are {clients}."
                )
            if secure and directions + needed > projections_allowed(network.layout.size):
                raise InputError(
                    f"The {name} score would reveal too much of an update of only "
                    f"{network.layout.size} weights under secure aggregation."
                )
        except InputError as error:
            if config.scores is not None:
                raise
            notes.append(f"The {name} score was left out. {error}")
        else:
            directions += needed * (name not in scores)
            scores[name] = score
    return ScorePlan(scores, metric, metric_name, config.renormalise, budget, notes)


def _metric(reference: Any) -> tuple[metrics.Metric, str]:
    name = plugins.name_of(reference)
    if isinstance(reference, str) and ":" not in reference:
        if name not in metrics.BUILT_IN:
            raise InputError(
                f"contribution.eval can't be {name!r}. {suggest(name, metrics.BUILT_IN)}"
            )
        return metrics.BUILT_IN[name], name
    return metrics.UserMetric(plugins.load("metrics", reference)), name
