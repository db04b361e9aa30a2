"""A finished federation as a result."""

from typing import Any

import numpy as np

from fedinspect.config import Config, describe
from fedinspect.data.split import Split
from fedinspect.result import Client, DataSummary, Result, Scoring
from fedinspect.simulation import behaviour
from fedinspect.simulation.federation import Federation
from fedinspect.simulation.history import client_findings, total_scores
from fedinspect.simulation.learner import Learner

_SUMMED = "The round's first model plus its members' updates, each times its share of all examples."
_RENORMALISED = "The mean of its members' models, weighted by their examples."
_REPLAYED = (
    "What {strategy}, from its state in that round, makes of its members' updates when the other "
    "clients {others}. The empty coalition keeps the round's first model. Scores other than "
    "Shapley credit the plain mean of the updates."
)


def summarise(
    config: Config, split: Split, learner: Learner, federation: Federation, versions: dict[str, str]
) -> Result:
    plan, rounds, count = federation.plan, federation.history[1:], len(split.names)
    scores = total_scores(plan, rounds, count)
    judged_by, findings = client_findings(scores, rounds, count)
    coalition_model = _RENORMALISED if plan.renormalise else _SUMMED
    if any(record.replayed for record in rounds):
        others = "are absent" if plan.renormalise else "send the model back unchanged"
        coalition_model = _REPLAYED.format(strategy=federation.server.name, others=others)
    labels = learner.validation.y
    return Result(
        config=_resolved(config, split, learner, federation),
        versions=versions,
        data=DataSummary(
            name=split.table.name,
            generated=split.table.generated,
            classes=list(learner.classes),
            training_rows=len(split.train),
            validation_rows=len(labels),
            majority_accuracy=np.bincount(labels).max() / len(labels),
            skipped=split.table.skipped,
        ),
        clients=[
            Client(
                name=name,
                rows=split.sizes[at],
                behaviour=behaviour.describe(config.federation, federation.misbehaviour, at),
                finding=findings[at],  # type: ignore[arg-type]
            )
            for at, name in enumerate(split.names)
        ],
        rounds=[record.summary for record in federation.history],
        contribution=scores,
        scoring=Scoring(
            eval=plan.metric_name, coalition_model=coalition_model, findings_from=judged_by
        )
        if scores
        else None,
        notes=plan.notes,
        seconds={
            "training": sum(record.seconds for record in rounds),
            **{name: sum(r.scores[name].seconds for r in rounds if r.scores) for name in scores},
        },
    )


def _resolved(
    config: Config, split: Split, learner: Learner, federation: Federation
) -> dict[str, Any]:
    """The config with the choices that the run made where it was silent."""
    values, recipe = config.model_dump(mode="json"), learner.recipe
    values["model"]["name"] = describe(learner.name)
    values["federation"]["clients"] = len(split.names)
    for key in ("optimizer", "learning_rate", "embedding_learning_rate"):
        values["training"][key] = getattr(recipe, key)
    if config.contribution is not None:
        scores = values["contribution"]["scores"] or list(federation.plan.scores)
        values["contribution"] |= {"scores": scores, "budget": federation.plan.budget or None}
    return values
