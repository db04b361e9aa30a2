"""What a result shows of its clients, in words and as a table that a consortium can act on."""

from collections.abc import Iterator

from fedinspect.report.wording import listed, metric_name, points
from fedinspect.results.run import Client, RunRecord

_AGREES = 0.5
_STEP_CREDIT = (
    "credit for each round's step. Summed over rounds, that is not what a client is worth: one "
    "with unusual data can score below zero and still be indispensable"
)


def has_retraining(result: RunRecord) -> bool:
    return any(client.without is not None for client in result.clients)


def statements(result: RunRecord) -> Iterator[str]:
    if result.scoring is None:
        return
    if has_retraining(result):
        yield from _findings(result)
    elif result.diverged is None:
        yield _no_findings(result)
    if result.scoring.shares_from:
        yield _shares(result)
        if absent := [client.name for client in result.clients if client.rounds == 0]:
            yield (f"These never trained, so their shares say nothing of them: {listed(absent)}.")
    elif result.diverged is None and any(
        score.meaning == "worth" and None not in score.values
        for score in result.contribution.values()
    ):
        yield (
            f"There are no shares, since by {metric_name(result)} the model is no better than "
            "guessing. Train it further, or choose another contribution.headline."
        )
    scores = result.contribution
    if steps := [name for name, score in scores.items() if score.meaning == "step"]:
        yield f"{listed(steps)} {'is' if len(steps) == 1 else 'are'} {_STEP_CREDIT}."
    if others := [name for name, score in scores.items() if score.meaning == "comparison"]:
        unlike = [name for name in others if (scores[name].rank_correlation or 1) < _AGREES]
        here = (
            f" Here {listed(unlike)} did not rank the clients as {result.scoring.reference} does."
        )
        yield f"Don't act on {listed(others)}, shown only for comparison.{here * bool(unlike)}"
    for name, score in scores.items():
        if incomplete := sum(map(bool, score.missing_rounds)):
            yield f"{name} lacks some rounds for {incomplete:,} of the clients."
        yield from (f"{name} is {note}." for note in score.notes)


def table(result: RunRecord) -> list[dict[str, str]]:
    """A row of texts for each client, or none if there is neither a share nor retraining."""
    if all(client.share is None and client.without is None for client in result.clients):
        return []
    rows = []
    for client in result.clients:
        row = {"client": client.name, "rows": f"{client.rows:,}"}
        if result.scoring and result.scoring.shares_from:
            ends = client.share_interval
            row["share"] = f"{client.share:.1%}" + (
                f" ({100 * ends[0]:.0f} to {100 * ends[1]:.0f})" if ends else ""
            )
        if has_retraining(result):
            row["without it"] = points(client.without)
            row["its gain"] = points(client.gain)
            row["finding"] = client.finding or ""
        rows.append(row)
    return rows


def legend(result: RunRecord) -> str:
    """What that table's columns mean."""
    if not has_retraining(result):
        return "Shares are an estimate from one run, with no interval."
    return (
        f"Without it: the change in {metric_name(result)}, in points, if the federation is trained "
        "without the client. Its gain: what it gains by joining, over training alone, on the same "
        "validation rows. In brackets are 95% intervals."
    )


def _findings(result: RunRecord) -> Iterator[str]:
    assert result.scoring is not None

    def having(finding: str) -> list[Client]:
        found = [client for client in result.clients if client.finding == finding]
        return sorted(found, key=lambda c: -abs(c.without.value or 0) if c.without else 0)

    def with_changes(clients: list[Client]) -> str:
        return listed(
            [f"{c.name} ({100 * (c.without.value or 0):+.1f})" for c in clients if c.without]
        )

    metric = metric_name(result)
    parts = [
        f"The federation was retrained without each client, with {result.scoring.repeats} seeds."
    ]
    if harmed := having("harmed"):
        parts.append(
            f"Harmful, as {metric} is higher without them (in points): {with_changes(harmed)}."
        )
    if helped := having("helped"):
        parts.append(
            f"Helped, as {metric} is lower without them (in points): {with_changes(helped)}."
        )
    if idle := having("no effect"):
        names = listed([client.name for client in idle])
        parts.append(f"Leaving out any one of these makes next to no difference: {names}.")
    if unclear := having("unclear"):
        parts.append(
            f"For these the change is within its uncertainty: {listed([c.name for c in unclear])}."
        )
    if idle or unclear:
        parts.append(
            "The others may make up for a client, so that doesn't make its data worthless."
        )
    if len(harmed) + len(idle) > 1:
        parts.append("Each finding is about leaving out that client alone.")
    yield " ".join(parts)


def _no_findings(result: RunRecord) -> str:
    assert result.scoring is not None
    said = (
        "No federation was trained again, so nothing here shows whether a client helped or harmed."
    )
    if any(client.finding for client in result.clients):
        return (
            f"{said} The stored findings are only the sign of {result.scoring.findings_from}, as "
            "version 0.1.0 gave them."
        )
    return f"{said} To check one, train without it: federation.exclude does that in a simulation."


def _shares(result: RunRecord) -> str:
    assert result.scoring is not None
    name = str(result.scoring.shares_from)
    score = result.contribution[name]
    ranked = sorted(result.clients, key=lambda client: -(client.share or 0))
    shares = listed([f"{client.name} {client.share:.0%}" for client in ranked])
    if max(value or 0 for value in score.values) <= 0:
        return (
            f"By {name} no client adds anything to guessing, so the shares of a budget are equal."
        )
    if score.real:
        return f"Shares of a budget, as {name} estimates them from this one run: {shares}."
    how = "sampled" if score.estimated else "exact"
    return f"Shares of a budget, by {how} Shapley values over retrained federations: {shares}."
