"""An inspection's findings in plain words."""

from collections.abc import Iterator

from fedinspect.report.wording import estimate, listed
from fedinspect.results.inspection import Collection, Inspection


def statements(inspection: Inspection) -> list[str]:
    found = inspection.membership
    said = [] if found.blind else [*_collection(inspection), *_verdicts(inspection)]
    if inspection.base_assumed:
        said.append(
            f"The base model was assumed to be {inspection.base}, from the model's size. Any "
            "training between that and the true base counts as the vendor's."
        )
    said += found.cautions
    if found.accuracy is not None and found.auc is not None and not found.blind:
        said.append(
            f"Against the truth, {found.accuracy:.1%} of the verdicts are right (AUC "
            f"{found.auc:.3f}), and {found.false_positive_rate:.1%} of non-members "
            "were called members."
        )
    return [*said, *_training_set(inspection)]


def _collection(inspection: Inspection) -> Iterator[str]:
    if (whole := inspection.collection) is None:
        return
    verdict = {
        "member": f"some or all of it was trained on (p = {whole.p_value:.2g})",
        "non-member": "it looks like unused text, though a part may have been trained on",
        "undecided": "it is undecided",
    }[whole.verdict]
    verdict = "none of it was trained on as it is" if whole.rows_cleared == whole.rows else verdict
    yield (
        f"Taking the collection as a whole, {verdict}. {whole.rows_cleared:,} of its "
        f"{whole.rows:,} rows have a word in their first {whole.tokens_read} tokens whose "
        f"embedding never moved, and so were not trained on as they are. {_null(whole)}"
    )


def _null(whole: Collection) -> str:
    if not whole.proxy_rows:
        return "The others may have been: without proxies, none can be called a member."
    return (
        f"Of {whole.proxy_rows:,} rows known to be unused, {whole.proxy_rows_cleared:,} have one."
    )


def _verdicts(inspection: Inspection) -> Iterator[str]:
    found, count = inspection.membership, len(inspection.origins)
    ranked = sorted(inspection.origins, key=lambda origin: (origin.p_value, -origin.score))
    members = [origin.origin for origin in ranked if origin.verdict == "member"]
    said = ""
    if found.calibration_origins:
        rate = f"{100 * found.rate:.3g}%"
        said = (
            f"{len(members):,} of {count:,} origin{'s' * (count != 1)} {_look(len(members))} of "
            f"the training set{': ' + listed(members) if members else ''}. "
        )
        if found.false_discoveries:
            said += f"On average at most {rate} of these calls are false. "
        else:
            said += f"A non-member like the proxies gets that verdict at most {rate} of the time. "
        if found.any_false_accusation is not None and count > 1:
            chance = found.any_false_accusation
            shown = "over 99%" if chance > 0.99 else f"up to {max(chance, 0.01):.0%}"
            said += f"If none was used, the chance of at least one false accusation is {shown}. "
    cleared, open_ = found.counts["non-member"], found.counts["undecided"]
    said += f"{cleared:,} {_look(cleared, 'non-')}, and "
    said += f"{open_:,} {'is' if open_ == 1 else 'are'} undecided."
    if found.share.value is not None:
        said += f" The share of members is estimated at {estimate(found.share, '.0%')}."
    yield said
    if unlike := [origin.origin for origin in ranked if origin.unlike]:
        yield f"Too unlike the proxies to be compared, and so undecided: {listed(unlike)}."
    if inspection.collection is None and open_ and not cleared:
        yield (
            "None is cleared, since that takes enough members among the candidates to show how "
            "plainly this model bears their traces. --exact can clear the very rows."
        )


def _look(count: int, non: str = "") -> str:
    return f"looks like a {non}member" if count == 1 else f"look like {non}members"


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
    label, learned = repr(fairness.positive_label), fairness.learned
    if learned.finding == "ordinary":
        yield (
            f"The model's weights show no sign that the vendor's rows with {fairness.attribute} "
            f"had the label {label} more or less often than the proxies' (z = {learned.z:.1f}). A "
            "small gap wouldn't show."
        )
    elif learned.finding != "unknown":
        yield (
            f"The model's weights show that the vendor's rows with {fairness.attribute} had the "
            f"label {label} {'less' if learned.finding == 'lower' else 'more'} often than the "
            f"proxies would suggest (z = {learned.z:.1f}). They don't show why."
        )
    elif learned.unknown_because and not inspection.membership.blind:
        yield f"Nothing is said of the fairness of the vendor's labels. {learned.unknown_because}"
    if fairness.finding != "unknown":
        compared = (
            "not measurably different from"
            if fairness.finding == "ordinary"
            else f"{fairness.finding} than"
        )
        yield (
            f"In your own rows of the members, the rate of the label {label} with "
            f"{fairness.attribute} differs from that without by {estimate(fairness.gap, '+.3f')}, "
            f"which is {compared} the proxies' {fairness.reference_gap.value:+.3f}. That says "
            "nothing of which rows the vendor kept, or how it labelled them."
        )
