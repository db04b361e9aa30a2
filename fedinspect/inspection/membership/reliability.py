"""Whether an inspection can see, and what limits it."""

from dataclasses import dataclass, field

from fedinspect.arrays import Array
from fedinspect.inspection.case import Case
from fedinspect.inspection.membership.likeness import Likeness, compare
from fedinspect.inspection.membership.verdicts import beyond_chance
from fedinspect.inspection.plan import calibration_needed

_UNLIKE, _SOMEWHAT_UNLIKE = 0.85, 0.65
_WEAK_AUC, _STRONG_AUC = 0.62, 0.75
_MOST_CROWDING = 3
_LEAST_DRIFT_OVER_NOISE = 3


@dataclass
class Reliability:
    blind: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    likeness: Likeness = field(init=False)
    shadows_match: bool = True
    """Whether the power that the shadows show can be believed of the target."""


def check_proxies(case: Case, found: Reliability) -> None:
    count, rate = len(case.plan.calibration), case.config.rate
    found.likeness = compare(case)
    if count < (needed := calibration_needed(rate)):
        found.blind.append(
            f"There are too few proxies: a rate of {100 * rate:.3g}% needs {needed} origins to "
            f"calibrate on, and there are {count}. Give at least {needed - count} more."
        )
        return
    if count < 5 * needed:
        found.cautions.append(
            f"With only {count} proxies to calibrate on, the false-positive rate holds on average "
            "but can be well off in one inspection."
        )
    auc, error = found.likeness.auc, found.likeness.error
    told = f"their texts alone tell them apart (AUC {auc:.2f})"
    if auc >= _UNLIKE and auc - 2.5 * error > 0.5:
        found.blind.append(
            f"The proxies are unlike the candidates: {told}. Give proxies of the same kind."
        )
    elif auc >= _SOMEWHAT_UNLIKE and auc - 3.5 * error > 0.5:
        found.cautions.append(
            f"The proxies differ somewhat from the candidates: {told}. The proxies that are most "
            "like the candidates were given more weight, which may not make up for all of it."
        )


def check_power(
    case: Case,
    unseeing: list[str],
    members_p: Array | None,
    p: Array,
    shadow_rows: int,
    found: Reliability,
) -> None:
    """`unseeing` are the reasons that kinds of evidence gave for being blind.

    `members_p` are the p-values of the shadows' members, if there are shadows.
    """
    usage, drift, limits = case.target.usage, case.target.drift, []
    auc = None if members_p is None else 1 - members_p.mean()
    if auc is not None and usage.rows > _MOST_CROWDING * shadow_rows:
        limits.append(
            f"The training set is crowded, at about {usage.rows:,} rows, and the shadows could be "
            f"given only {shadow_rows:,}, so the test's power is unknown."
        )
    if usage.rows and drift.typical < _LEAST_DRIFT_OVER_NOISE * drift.noise:
        limits.append("Noise hides much of the embeddings' drift, so the test's power is unknown.")
    found.shadows_match = auc is not None and not limits and not unseeing
    if is_weak := auc is not None and auc < _WEAK_AUC:
        limits.append(f"Even on shadow models the evidence is near chance (AUC {auc:.2f}).")
    if unseeing and (auc is None or auc < _STRONG_AUC or case.audited.drift.is_tied):
        found.blind += unseeing
    elif is_weak and not beyond_chance(p, len(case.plan.calibration), 0.05):
        found.blind += [*limits, "No more candidates stand out than chance would give."]
    else:
        found.cautions += [*unseeing, *limits]


def check_control(case: Case, p: Array, found: Reliability) -> None:
    """`p` are the candidates' p-values on a shadow, which saw none of them."""
    rate = case.config.rate
    if (p <= rate).mean() > 2 * rate and beyond_chance(p, len(case.plan.calibration), rate):
        found.blind.append(
            f"The proxies are unlike the candidates: {(p <= rate).mean():.0%} of the candidates "
            "look like members even of a model that saw none of them."
        )
