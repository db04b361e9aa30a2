"""A run's rounds as a stored result: totals, shares, and the findings that retraining allows."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from fedinspect.arrays import Array
from fedinspect.contribution.objective import Objective
from fedinspect.contribution.plan import Plan
from fedinspect.contribution.retrained import Retrained, Retraining
from fedinspect.contribution.totals import compare, shares_of
from fedinspect.results.rounds import RoundRecord
from fedinspect.results.run import Client, RoundSummary, RunRecord, Scoring, Validation
from fedinspect.versions import versions

_SUMMED = "The round's first model plus its members' updates, each times its share of all examples."
_RENORMALISED = "The mean of its members' models, weighted by their examples."
_REMAINDER = (
    " {strategy} does more than average, and its own code is not run again, so the rest of each "
    "round's gain is shared equally."
)
_REPLAYED = (
    "What {strategy}, from its state in that round, makes of its members' updates when the other "
    "clients {others}. The empty coalition keeps the round's first model. Scores that see no "
    "update credit the plain mean of the updates."
)
_ROUNDING = 1e-9
# Times the greater of the first loss and the trivial one.
_DIVERGED_ON_THE_WAY, _DIVERGED_AT_THE_END = 10, 4


def summarise(
    plan: Plan,
    history: Sequence[RoundRecord],
    names: list[str],
    rows: Array,
    objective: Objective | None,
    *,
    strategy: str,
    renormalise: bool,
    in_order: bool,
) -> RunRecord:
    """`names` and `rows` are by client. Unless they are `in_order`, they are sorted by name."""
    rounds = history[1:]
    if not in_order:
        order = sorted(
            range(len(names)), key=lambda at: (len(names[at]) * names[at].isdecimal(), names[at])
        )
        places = np.argsort(order)
        rounds = [r.model_copy(update={"clients": places[r.clients].tolist()}) for r in rounds]
        names, rows = [names[at] for at in order], rows[order]
    scores = {name: score.total(rounds, rows) for name, score in plan.scores.items()}
    trivial = objective and objective.trivial()
    played = Counter(client for record in rounds for client in record.clients)
    record = RunRecord(
        config={},
        versions=versions(),
        clients=[
            Client(name=name, rows=round(rows[at]), rounds=played[at])
            for at, name in enumerate(names)
        ],
        rounds=_summaries(history),
        contribution=scores,
        privacy=history[-1].privacy and history[-1].privacy.model_copy(deep=True),
        diverged=_diverged(history, trivial.metrics.get("loss", 0) if trivial else 0),
        notes=list(dict.fromkeys([*plan.notes, *(n for r in history for n in r.notes)])),
        seconds={
            "training": sum(record.seconds for record in rounds),
            **{n: sum(r.scores[n].seconds for r in rounds if n in r.scores) for n in scores},
        },
    )
    if objective is not None:
        if record.privacy is not None:
            record.privacy.not_covered.append("the held-out rows, and all figures on them")
        record.validation = Validation(
            rows=objective.rows,
            headline=objective.headline,
            trivial=trivial.metrics.get(objective.headline or "") if trivial else None,
        )
    if scores:
        record.scoring = Scoring(
            eval=objective.name if objective else "the clients' own",
            coalition_model=_coalition_model(rounds, strategy, renormalise),
            reference=next((name for name, s in plan.scores.items() if s.is_reference), None),
        )
        _share_out(record)
    return record


def add_retraining(record: RunRecord, found: Retraining, sound_loss: float | None) -> None:
    """Put what retraining shows into a result. A loss up to `sound_loss` is that of a sound run."""
    assert record.scoring is not None
    record.contribution[Retrained.name] = found.totals
    record.scoring.findings_from, record.scoring.repeats = Retrained.name, found.repeats
    for client, standing in zip(record.clients, found.standings, strict=True):
        # A run that diverged says nothing of a client, unless it is sound without that one.
        cured = standing.finding == "harmed" and standing.loss_without <= (sound_loss or 0)
        if record.diverged is None or cured:
            client.without, client.gain, client.finding = (
                standing.without,
                standing.gain,
                standing.finding,
            )
    _share_out(record)
    if found.share_intervals and record.scoring.shares_from == Retrained.name:
        for client, interval in zip(record.clients, found.share_intervals, strict=True):
            client.share_interval = interval


def _share_out(record: RunRecord) -> None:
    """Shares by a whole score of what clients are worth, the simulator's if there is one."""
    assert record.scoring is not None
    whole = [
        n for n, s in record.contribution.items() if s.meaning == "worth" and None not in s.values
    ]
    best = min(whole, key=lambda name: record.contribution[name].real, default=None)
    truth = best if best and not record.contribution[best].real else None
    compare(record.contribution, record.scoring.reference, truth)
    if best is not None and record.diverged is None and _gained(record):
        record.scoring.shares_from = best
        shares = shares_of(np.array(record.contribution[best].values)).tolist()
        for client, share in zip(record.clients, shares, strict=True):
            client.share = share


def _gained(record: RunRecord) -> bool:
    """Whether the model is better than guessing. If not, there is nothing to share but noise."""
    trivial = record.validation.trivial if record.validation else None
    final = record.rounds[-1].headline
    return trivial is None or final is None or final > max(trivial, 0) + _ROUNDING


def _summaries(history: Sequence[RoundRecord]) -> list[RoundSummary]:
    """With all of a strategy's metrics. Where two have one name, the later step's gets a prefix."""
    trained = {name for record in history for name in record.summary.metrics}
    evaluated = {name for record in history for name in record.evaluated}
    summaries = []
    for record in history:
        metrics = dict(record.summary.metrics)
        metrics |= {"evaluate." * (k in trained) + k: v for k, v in record.evaluated.items()}
        metrics |= {
            "server." * (k in trained | evaluated) + k: v for k, v in record.on_server.items()
        }
        summaries.append(record.summary.model_copy(update={"metrics": metrics}))
    return summaries


def _diverged(history: Sequence[RoundRecord], trivial_loss: float) -> int | None:
    """The round with the highest loss, if that is far above where training began."""
    losses = np.array([record.summary.loss for record in history], float)
    usual = max(losses[0], trivial_loss)
    wild = losses.max() > _DIVERGED_ON_THE_WAY * usual or losses[-1] > _DIVERGED_AT_THE_END * usual
    return int(losses.argmax()) if usual > 0 and wild else None


def _coalition_model(rounds: Sequence[RoundRecord], strategy: str, renormalise: bool) -> str:
    kinds = {record.coalition_model for record in rounds}
    if "replayed" in kinds:
        others = "are absent" if renormalise else "send the model back unchanged"
        return _REPLAYED.format(strategy=strategy, others=others)
    remainder = _REMAINDER.format(strategy=strategy) if kinds - {"summed"} else ""
    return (_RENORMALISED if renormalise else _SUMMED) + remainder
