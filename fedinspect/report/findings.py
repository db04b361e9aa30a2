"""A result's findings in plain words, the most important first."""

import math
from collections.abc import Iterator

from fedinspect.report import clients, inspection
from fedinspect.report.wording import estimate, listed, metric_name
from fedinspect.results.record import Estimate
from fedinspect.results.run import NO_CLIENTS, Measured, RunRecord

_CLASSES_LISTED = 20
_WEAK_EPSILON = 20
_ROLES = ("the label", "the client", "the origin", "the text")


def findings(result: RunRecord) -> list[str]:
    return [*warnings(result), *statements(result)]


def warnings(result: RunRecord) -> list[str]:
    """What a reader must know before trusting anything else."""
    found = []
    if result.diverged is not None:
        first, worst = result.rounds[0].loss, result.rounds[result.diverged].loss
        cure = "except that it is sound without any that is named below"
        blame = cure if clients.has_retraining(result) else "so none is blamed or given a share"
        remedy = "Lower the learning rate, or scale the inputs."
        if result.privacy:
            remedy = "The privacy noise may be the cause: lower clipping_norm, or use more clients."
        found.append(
            f"Training diverged: the loss rose from {first:.3g} to {worst:,.1f} in round "
            f"{result.diverged}. The scores then say nothing of the clients, {blame}. {remedy}"
        )
    if result.inspection and (blind := result.inspection.membership.blind):
        found.append(f"The inspection is blind, so every origin is undecided. {' '.join(blind)}")
    if result.data and result.data.generated:
        found.append("The data is generated, not real.")
    if failed := [one for one in result.rounds if one.failure not in (None, NO_CLIENTS)]:
        found.append(
            f"{len(failed)} of {len(result.rounds) - 1} rounds made no new model. "
            f"In round {failed[0].round}, {failed[0].failure}."
        )
    return found


def statements(result: RunRecord) -> list[str]:
    found = [*_training(result), *_privacy(result), *clients.statements(result), *_events(result)]
    if result.inspection:
        found += inspection.statements(result.inspection)
    return [*found, *result.notes, *_reading(result)]


def columns_by_reading(result: RunRecord) -> dict[str, list[str]]:
    """The names of the columns, by how they were read."""
    found: dict[str, list[str]] = {}
    for name, reading in result.data.columns.items() if result.data else ():
        found.setdefault(reading, []).append(name)
    return dict(sorted(found.items(), key=lambda item: item[0] not in _ROLES))


def _training(result: RunRecord) -> Iterator[str]:
    if not result.rounds:
        return
    how = "with" if result.config["federation"]["secure"] else "without"
    idle = [one.round for one in result.rounds if one.failure == NO_CLIENTS]
    rounds, count = len(result.rounds) - 1 - len(idle), len(result.clients)
    trained = sum(client.rounds != 0 for client in result.clients)
    some = f"{trained:,} of " * (trained < count)
    said = (
        f"{some}{count:,} client{'s' * (count != 1)} trained for {rounds} "
        f"round{'s' * (rounds != 1)} {how} secure aggregation."
    )
    if idle:
        when = (
            f"after round {rounds}"
            if idle[0] > rounds
            else f"in round {listed(list(map(str, idle)))}"
        )
        said += f" The strategy chose no clients {when}."
    if how == "with" and any(summary.participants == 2 for summary in result.rounds):
        said += " Where only two took part, each can work out the other's update from the mean."
    yield said + _quality(result)
    if held_out := " ".join(_held_out(result)):
        yield held_out


def _privacy(result: RunRecord) -> Iterator[str]:
    if (privacy := result.privacy) is None:
        return
    if privacy.epsilon is None:
        yield f"This run added noise, but it has no known epsilon: {privacy.unknown_because}."
        return
    who, against = {
        "central": ("The server", "a client's updates from its sending none"),
        "local": ("Each client", "any two sets of a client's rows apart"),
    }[privacy.noise]
    weak = " An epsilon that large guarantees next to nothing." * (privacy.epsilon > _WEAK_EPSILON)
    yield (
        f"{who} added noise. Over the whole run the models are differentially private with "
        f"epsilon {math.ceil(100 * privacy.epsilon) / 100:,g} at delta {privacy.delta:g}, which "
        f"bounds how well anyone can tell {against}.{weak} It doesn't cover: "
        f"{'; '.join(privacy.not_covered)}."
    )


def _quality(result: RunRecord) -> str:
    last, measured = result.rounds[-1], result.validation
    if measured is None:
        return ""
    rows = f"{measured.rows:,} validation rows" if measured.rows else "the validation rows"
    if last.headline is None:
        return f" Its objective went from {result.rounds[0].eval:.4g} to {last.eval:.4g}."
    if measured.headline == "accuracy" and (
        result.data is None or result.data.task == "classification"
    ):
        guess = (
            ""
            if measured.trivial is None
            else f"; always guessing the commonest class gets {measured.trivial:.1%}"
        )
        return f" The model is right on {last.headline:.1%} of {rows}{guess}."
    guess = (
        ""
        if measured.trivial is None
        else f"; a constant guess gets {round(measured.trivial, 3) + 0:.3f}"
    )
    return f" The model's {metric_name(result)} on {rows} is {last.headline:.3f}{guess}."


def _held_out(result: RunRecord) -> Iterator[str]:
    key, name = result.headline, metric_name(result)
    form, rows = ".1%" if "accuracy" in key else ".3f", "test" if result.test else "validation"

    def shown(measured: Measured) -> str:
        return estimate(Estimate(value=measured.metrics.get(key), interval=measured.interval), form)

    if result.test:
        yield (
            f"On {result.test.rows:,} test rows, which no score or choice has seen, its {name} is "
            f"{shown(result.test)}."
        )
    if result.pooled:
        yield f"A model of all rows pooled gets {shown(result.pooled)} on the {rows} rows."
    own, alone = result.mean_over_clients("held_out"), result.mean_over_clients("alone")
    if own is not None and (alone is not None or result.test):
        yield f"On their own {rows} rows the clients' mean {name} is {own:{form}}."
    if alone is not None:
        on_all = result.mean_over_clients("alone_on_all")
        yield f"Training alone they get {alone:{form}}, and {on_all:{form}} on all {rows} rows."


def _events(result: RunRecord) -> Iterator[str]:
    for start, kind in (
        ("Left out of a round", "faults"),
        ("Trained, but failed later", "later_faults"),
    ):
        faults = {
            name: why for summary in result.rounds for name, why in getattr(summary, kind).items()
        }
        if faults:
            yield f"{start}: {listed([f'{name} ({why})' for name, why in faults.items()])}."
    if pairs := sorted(
        {" and ".join(pair) for summary in result.rounds for pair in summary.disputes}
    ):
        yield (
            f"One of each pair lied about their mask or key share: {listed(pairs)}. A client in "
            "several pairs is taken as the liar, and the others' numbers are used. After a lone "
            "dispute about a mask neither is scored."
        )


def _reading(result: RunRecord) -> Iterator[str]:
    if (data := result.data) is None:
        return
    what = {"classification": "classes", "multilabel": "labels"}.get(
        data.task, "regression targets"
    )
    said = f"The {what} are {listed(data.classes, _CLASSES_LISTED)}."
    if data.task == "regression" and len(data.classes) == 1:
        said = "The task is a regression."
    if readings := columns_by_reading(result):
        parts = (f"{reading}: {listed(names)}" for reading, names in readings.items())
        said += f" The columns were read as {'; '.join(parts)}."
    yield said + (f" The model gets {data.inputs}." if data.inputs else "")
