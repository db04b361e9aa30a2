"""A result's findings in plain words, the most important first."""

from collections.abc import Iterator, Sequence

from fedinspect.result import Estimate, Inspection, Result

_NAMES_LISTED = 8
_AGREES = 0.5


def findings(result: Result) -> list[str]:
    return [*warnings(result), *statements(result)]


def warnings(result: Result) -> list[str]:
    """What a reader must know before trusting anything else."""
    found = []
    if result.inspection and (blind := result.inspection.membership.blind):
        found.append(f"The inspection is blind, so every origin is undecided. {' '.join(blind)}")
    if result.data and result.data.generated:
        found.append("The data is generated, not real.")
    if failed := [summary for summary in result.rounds if summary.failure]:
        found.append(
            f"{len(failed)} of {len(result.rounds) - 1} rounds made no new model. "
            f"In round {failed[0].round}, {failed[0].failure}."
        )
    return found


def statements(result: Result) -> list[str]:
    found = [*_training(result), *_clients(result), *_events(result)]
    if result.inspection:
        found += [*_membership(result.inspection), *_training_set(result.inspection)]
    return [*found, *result.notes]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_LISTED
    return ", ".join(names[:_NAMES_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def estimate(value: Estimate, form: str = ".3f") -> str:
    if value.value is None:
        return "unknown"
    if value.interval is None:
        return f"{value.value:{form}}"
    low, high = value.interval
    return f"{value.value:{form}} (95% interval {low:{form}} to {high:{form}})"


def _training(result: Result) -> Iterator[str]:
    if result.data:
        how = "with" if result.config["federation"]["secure"] else "without"
        rounds = len(result.rounds) - 1
        yield (
            f"{len(result.clients):,} clients trained for {rounds} round{'s' * (rounds != 1)} "
            f"{how} secure aggregation. The model is right on {result.rounds[-1].accuracy:.1%} of "
            f"{result.data.validation_rows:,} validation rows; always guessing the commonest "
            f"class gets {result.data.majority_accuracy:.1%}."
        )


def _clients(result: Result) -> Iterator[str]:
    if not result.scoring or not (name := result.scoring.findings_from):
        return
    score = result.contribution[name]
    ranked = sorted(
        zip(score.values, result.clients, strict=True), key=lambda pair: -abs(pair[0] or 0)
    )
    wording = {
        "helped": "Helped, most first",
        "harmed": "Likely harmful",
        "no effect": "No effect (possible free riders)",
        "unclear": "Unclear",
    }
    groups = {kind: [c.name for _, c in ranked if c.finding == kind] for kind in wording}
    kind = "estimated" if score.estimated else "exact" if name == "shapley" else "the"
    yield (
        " ".join(f"{wording[key]}: {listed(names)}." for key, names in groups.items() if names)
        + f" This is by {kind} {name} values, in this one run; "
        "another seed can reorder close clients."
    )
    if name in ("i1i", "l1o"):
        yield f"Clients report their own {name}, so a dishonest one can choose it."
    unlike = [
        n
        for n, s in result.contribution.items()
        if s.rank_correlation is not None and s.rank_correlation < _AGREES
    ]
    if unlike:
        yield f"Here {listed(unlike)} did not rank the clients as Shapley does."
    if incomplete := sum(map(bool, score.missing_rounds)):
        yield f"For {incomplete:,} clients the totals lack some rounds, in which {name} is missing."


def _events(result: Result) -> Iterator[str]:
    faults = {name: why for summary in result.rounds for name, why in summary.faults.items()}
    if faults:
        named = [f"{name} ({why})" for name, why in faults.items()]
        yield f"Left out for a fault: {listed(named)}."
    if pairs := sorted(
        {" and ".join(pair) for summary in result.rounds for pair in summary.disputes}
    ):
        yield f"One of each pair lied about their mask, so neither is scored: {listed(pairs)}."


def _membership(inspection: Inspection) -> Iterator[str]:
    found, count = inspection.membership, len(inspection.origins)
    if not found.blind:
        ranked = sorted(inspection.origins, key=lambda origin: -origin.score)
        members = [origin.origin for origin in ranked if origin.verdict == "member"]
        promise = (
            f"On average at most {100 * found.rate:.3g}% of these calls are false"
            if found.false_discoveries
            else f"A non-member gets that verdict {100 * found.rate:.3g}% of the time, so about "
            f"{found.rate * count:,.0f} would even if none was used"
        )
        yield (
            f"{len(members):,} of {count:,} origins look like members of the training set"
            f"{': ' + listed(members) if members else ''}. {promise}. "
            f"{found.counts['non-member']:,} look like non-members and "
            f"{found.counts['undecided']:,} are undecided. "
            f"The share of members is estimated at {estimate(found.share, '.0%')}."
        )
    yield from found.cautions
    if found.auc is not None and not found.blind:
        yield (
            f"Against the truth, {found.accuracy:.1%} of the verdicts are right (AUC "
            f"{found.auc:.3f}), and {found.false_positive_rate:.1%} of non-members "
            "were called members."
        )


def _training_set(inspection: Inspection) -> Iterator[str]:
    diversity, fairness = inspection.diversity, inspection.fairness
    if diversity.finding != "unknown":
        compared = {
            "narrower": "less diverse than",
            "wider": "more diverse than",
            "ordinary": "not measurably more or less diverse than",
        }[diversity.finding]
        yield (
            f"The members are {compared} the proxies: their similarity to each other is "
            f"{estimate(diversity.inter_origin_similarity)} against "
            f"{diversity.reference_similarity.value:.3f}, and the overlap of their rarer words is "
            f"{estimate(diversity.vocabulary_overlap, '.4f')} against "
            f"{diversity.reference_overlap.value:.4f}. Higher means less diverse."
        )
    if fairness.finding != "unknown":
        compared = (
            "not measurably different from"
            if fairness.finding == "ordinary"
            else f"{fairness.finding} than"
        )
        yield (
            f"Among the members, the rate of the label {fairness.positive_label!r} in rows with "
            f"{fairness.attribute} differs from that in other rows by "
            f"{estimate(fairness.gap, '+.3f')}. That is {compared} the proxies' "
            f"{fairness.reference_gap.value:+.3f}."
        )
