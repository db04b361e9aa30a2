"""Several kinds of evidence as one score, weighed by what they achieve on the shadows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri
from scipy.stats import mannwhitneyu
from sklearn.linear_model import LogisticRegression

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.inspection.corpus import Bags
from fedinspect.inspection.membership.verdicts import normal_scores, p_values
from fedinspect.inspection.subject import Shadow, Subject
from fedinspect.workers.pool import side_thread

Columns = dict[str, Array]
_BETTER_THAN_CHANCE = 0.001


@dataclass(frozen=True)
class Ranking:
    scores: Array
    p_values: Array
    evidence: Columns
    """Each kind's own score, on the same scale."""
    calibration: dict[int, Array] = field(default_factory=dict)
    """By bag size: the calibration bags' scores."""


class Combination:
    def __init__(
        self, evidence: Mapping[str, Any], shadows: Sequence[Shadow], sizes: Array
    ) -> None:
        """`sizes` are the candidates' bag sizes. Power is measured at each."""
        self._evidence = dict(evidence)
        self.weights: dict[str, float] = {}
        if not shadows:
            return
        self._sizes = np.unique(np.minimum(sizes, shadows[0].bags.sizes.min()))
        cases = self._on_shadows(shadows)
        standard = [_standard(columns, ~members) for _, columns, members in cases]
        pooled = {
            name: np.concatenate([columns[name] for columns in standard]) for name in standard[0]
        }
        self.weights = _weights(
            pooled, np.concatenate([members for *_, members in cases]), len(self._sizes)
        )
        for name, kind in self._evidence.items():
            # Shadows are trained otherwise than the target, so they weigh only whole kinds.
            usual = {f"{name}.{k}": v for k, v in getattr(kind, "usual_weights", {}).items()}
            whole = sum(self.weights[key] for key in usual)
            self.weights |= {key: whole * part for key, part in usual.items()}
        self._members_p: dict[int, list[Array]] = {}
        for (size, _, members), columns in zip(cases, standard, strict=True):
            total = self._total(columns)
            self._members_p.setdefault(size, []).append(p_values(total[members], total[~members]))

    def members_p(self, size: int) -> Array:
        """The p-values of the shadows' members, with bags of at most that size."""
        return np.concatenate(self._members_p[self._sizes[self._sizes <= size].max()])

    def rank(
        self, subject: Subject, candidates: Bags, calibration: Bags, every: bool = True
    ) -> Ranking:
        """Each candidate among calibration bags of its own size, so that size can't rank it.

        Unless `every` is set, evidence that has no weight is passed over.
        """
        sizes = np.unique(candidates.sizes)
        bags = sum((calibration.cut(size) for size in sizes), candidates)
        weighted = {name.partition(".")[0] for name, weight in self.weights.items() if weight}
        kinds = {name: kind for name, kind in self._evidence.items() if every or name in weighted}
        columns = _of_each(kinds, partial(_scored, subject=subject, bags=bags))
        self.weights = self.weights or _usual_weights(self._evidence, columns)
        scores, p = np.zeros(len(candidates)), np.ones(len(candidates))
        own = {name: np.zeros(len(candidates)) for name in columns}
        theirs = {}
        for at, size in enumerate(sizes if columns else ()):
            asked = np.flatnonzero(candidates.sizes == size)
            rows = np.r_[
                asked, len(candidates) + at * len(calibration) + np.arange(len(calibration))
            ]
            known = np.arange(len(rows)) >= len(asked)
            total = self._total(
                _standard({name: values[rows] for name, values in columns.items()}, known)
            )
            scores[asked] = normal_scores(total[~known], total[known])
            theirs[size] = normal_scores(total[known], total[known])
            p[asked] = p_values(total[~known], total[known])
            for name, values in columns.items():
                own[name][asked] = normal_scores(values[asked], values[rows[known]])
        return Ranking(scores, p, own, theirs)

    def _total(self, columns: Columns) -> Array:
        return np.sum([self.weights[name] * values for name, values in columns.items()], axis=0)

    def _on_shadows(self, shadows: Sequence[Shadow]) -> list[tuple[int, Columns, Array]]:
        """(size, scores, membership) for each shadow and size. None scores what it learned on."""
        count, sizes = len(shadows[0].bags), self._sizes
        mixed = [Shadow(t.subject, t.bags.cut(np.resize(sizes, count)), t.members) for t in shadows]
        # Dealt out by the first shadows' groups, so that each half has members of each.
        halves = np.argsort(np.lexsort([t.members for t in shadows])) % 2

        def scored(name: str, evidence: Any) -> Columns:
            columns: Columns = {}
            learners = [evidence]
            if hasattr(evidence, "fit"):
                learners = [copy.copy(evidence), copy.copy(evidence)]
                for half, learner in enumerate(learners):
                    learner.fit([shadow[halves != half] for shadow in mixed])
            for number, shadow in enumerate(shadows):
                bags = sum((shadow.bags.cut(size) for size in sizes[1:]), shadow.bags.cut(sizes[0]))
                for half, learner in enumerate(learners):
                    own = np.tile(halves % len(learners) == half, len(sizes))
                    for key, values in _scored(name, learner, shadow.subject, bags[own]).items():
                        columns.setdefault(key, np.zeros((len(shadows), len(bags))))
                        columns[key][number, own] = values
            if hasattr(evidence, "fit"):
                evidence.fit(mixed)
            return {key: v.reshape(len(shadows), len(sizes), count) for key, v in columns.items()}

        found = _of_each(self._evidence, scored)
        return [
            (size, {key: values[number, at] for key, values in found.items()}, shadow.members)
            for number, shadow in enumerate(shadows)
            for at, size in enumerate(sizes)
        ]


def _usual_weights(kinds: Mapping[str, Any], columns: Columns) -> dict[str, float]:
    parts = [name.partition(".") for name in columns]
    weights = [getattr(kinds[kind], "usual_weights", {}).get(key, 1.0) for kind, _, key in parts]
    return {name: weight / sum(weights) for name, weight in zip(columns, weights, strict=True)}


def _of_each(kinds: Mapping[str, Any], work: Callable[[str, Any], Columns]) -> Columns:
    """Kinds that run no model are worked on beside the others, which wait for the pool."""
    with side_thread() as aside:
        begun = {
            name: aside.submit(work, name, kind)
            for name, kind in kinds.items()
            if getattr(kind, "runs_aside", False)
        }
        found = {name: work(name, kind) for name, kind in kinds.items() if name not in begun}
        found |= {name: future.result() for name, future in begun.items()}
    return {key: values for name in kinds for key, values in found[name].items()}


def _scored(name: str, evidence: Any, subject: Subject, bags: Bags) -> Columns:
    given = evidence.score(subject, bags)
    named = (
        {f"{name}.{key}": v for key, v in given.items()}
        if isinstance(given, Mapping)
        else {name: given}
    )
    columns = {key: np.asarray(values, float) for key, values in named.items()}
    if any(
        values.shape != (len(bags),) or not np.isfinite(values).all() for values in columns.values()
    ):
        raise InputError(f"The evidence {name!r} must give one finite number for each bag.")
    return columns


def _standard(columns: Columns, non_members: Array) -> Columns:
    """On one scale without long tails, so that one wild value can't outvote the rest."""
    return {name: normal_scores(values, values[non_members]) for name, values in columns.items()}


def _weights(columns: Columns, members: Array, repeats: int) -> dict[str, float]:
    """None is negative, and evidence that is no better than chance on the shadows gets none."""

    def helps(values: Array) -> bool:
        if not np.ptp(values):
            return False
        p = mannwhitneyu(values[members], values[~members], alternative="greater").pvalue
        # Each origin is there once for each bag size.
        return bool(ndtri(p) / np.sqrt(repeats) < ndtri(_BETTER_THAN_CHANCE))

    weights = dict.fromkeys(columns, 0.0)
    names = [name for name, values in columns.items() if helps(values)]
    while names:
        fitted = (
            LogisticRegression(alpha=10)
            .fit(np.column_stack([columns[n] for n in names]), members)
            .coef_[0]
        )
        if fitted.min() > 0:
            return weights | dict(zip(names, (fitted / fitted.sum()).tolist(), strict=True))
        del names[fitted.argmin()]
    # With nothing to go by, all that varies counts alike.
    varying = [name for name, values in columns.items() if np.ptp(values)]
    return weights | {name: 1 / len(varying) for name in varying}
