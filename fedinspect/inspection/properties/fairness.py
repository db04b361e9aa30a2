"""How fair the labels are: the members' as shown (Definitions 2, 5, 9), and the vendor's."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fedinspect import plugins
from fedinspect.arrays import Array
from fedinspect.config import AuditConfig
from fedinspect.data.audit_tables import has_labels
from fedinspect.data.labels import sorted_classes
from fedinspect.data.table import Table
from fedinspect.errors import InputError, suggest
from fedinspect.inspection.case import Case
from fedinspect.inspection.plan import sampled
from fedinspect.inspection.properties.bootstrap import Bootstrap, distribution
from fedinspect.inspection.properties.learned import learned
from fedinspect.results.inspection import Learned
from fedinspect.seeds import generator

WOMEN = (
    "woman women girl girls female females lady ladies actress actresses mother mothers wife wives "
    "daughter daughters sister sisters"
).split()
_FINDINGS = {1: "higher", -1: "lower", 0: "ordinary", None: "unknown"}
_MOST_ROWS, _FEWEST_WITH_DEFAULT = 10_000, 0.05
_POSITIVE = ("positive", "pos", "yes", "true", "good")


def tally(sensitive: Array, positive: Array, bags: list[Array]) -> Array:
    """By bag: positive rows and all rows with the attribute, then the same without it."""
    counts = np.column_stack([sensitive & positive, sensitive, ~sensitive & positive, ~sensitive])
    return np.array([counts[bag].sum(axis=0) for bag in bags], float).reshape(-1, 4)


def rates(tallies: Array) -> Array:
    """The positive label's rate with and without the attribute; NaN for a group with no rows."""
    positive, rows = tallies[:, ::2], tallies[:, 1::2]
    return np.divide(positive, rows, out=np.full(rows.shape, np.nan), where=rows > 0).clip(0, 1)


def gap(tallies: Array) -> Array:
    """Definitions 2 and 5. Negative when rows with the attribute are less often positive."""
    with_it, without = rates(tallies).T
    return with_it - without


def parity_ratio(tallies: Array) -> Array:
    """The lower rate over the higher, as Fairlearn's `demographic_parity_ratio`."""
    both = rates(tallies)
    highest = both.max(axis=1)
    return np.divide(both.min(axis=1), highest, out=np.full(len(both), np.nan), where=highest > 0)


class FairnessInspector:
    def check(self, config: AuditConfig, table: Table) -> None:
        _attribute(config, table)[1](table[np.arange(min(len(table), 5))])
        if has_labels(table) or config.positive_label is not None:
            _positive_label(config, table)

    def inspect(self, case: Case) -> dict[str, Any]:
        random, tables, size = generator(case.seed, "fairness"), case.tables, case.common_size
        name, has_attribute = _attribute(case.config, tables.proxies)
        sample = tables.proxies[sampled(tables.proxies.texts, _MOST_ROWS)]
        sensitive = has_attribute(sample)
        if why := _why_senseless(case.config, sample, sensitive):
            return {"learned": Learned(unknown_because=why)}
        label, config = _positive_label(case.config, tables.proxies), case.config
        by_words = config.sensitive_column is None and config.sensitive_function is None
        words = (config.sensitive_words or WOMEN) if by_words else None
        positive = sample.labels == sample.classes.index(label)
        about = {
            "attribute": name,
            "positive_label": label,
            "learned": learned(case, sample, positive, sensitive, words),
        }
        if not tables.labelled:
            return about

        def tallies(table: Table, *choices: list[Array]) -> list[Array]:
            used = np.unique(np.concatenate([np.empty(0, int), *choices[0]]))
            sensitive = np.zeros(len(table), bool)
            sensitive[used] = has_attribute(table[used])
            return [
                tally(sensitive, table.labels == table.classes.index(label), bags)
                for bags in choices
            ]

        bags, full = case.plan.candidates, case.plan.sizes >= size
        shown, equal = tallies(tables.candidates, bags, [rows[:size] for rows in bags])
        (proxies,) = tallies(tables.proxies, case.plan.calibration)
        true_gap = true_ratio = true_gaps = None
        if tables.truth is not None and has_labels(tables.truth):
            cut = [rows[:size] for rows in case.true_bags if len(rows) >= size]
            whole, true_equal = tallies(tables.truth, case.true_bags, cut)
            total = whole.sum(axis=0, keepdims=True)
            true_gap, true_ratio, true_gaps = gap(total)[0], parity_ratio(total)[0], gap(true_equal)

        def draws(measure: Callable[[Array], Array]) -> Bootstrap:
            return case.draws(lambda weights: measure(weights @ shown), random)

        found = draws(gap)
        reference = Bootstrap.of(
            lambda weights: gap(weights @ proxies), np.ones(len(proxies), bool), 0, random
        )
        return about | {
            "gap": found.estimate(true_gap),
            "parity_ratio": draws(parity_ratio).estimate(true_ratio, (0, 1)),
            "reference_gap": reference.estimate(),
            "finding": _FINDINGS[found.side_of(reference) if case.has_members else None],
            "by_origin": distribution(
                lambda chosen: gap(equal[chosen & full]),
                case.found,
                case.members,
                true_gaps,
                random,
            ),
            "origins": {"bias": gap(shown)},
        }


def _why_senseless(config: AuditConfig, table: Table, sensitive: Array) -> str | None:
    """Why no question of fairness can be put: a default must fit the labels and the texts."""
    if not has_labels(table):
        return "The proxies have no labels."
    plain = set(table.classes) == {"0", "1"} or not set(table.classes).isdisjoint(_POSITIVE)
    if config.positive_label is None and not plain:
        return "None of the labels is plainly the favourable one. Set inspection.positive_label."
    given = (config.sensitive_words, config.sensitive_column, config.sensitive_function)
    if all(one is None for one in given) and sensitive.mean() < _FEWEST_WITH_DEFAULT:
        return (
            "Few of the texts have the default attribute, an English word for women. Set "
            "inspection.sensitive_words."
        )
    return None


def _attribute(config: AuditConfig, table: Table) -> tuple[str, Callable[[Table], Array]]:
    """The attribute in words, and which rows of a table have it."""
    given = (config.sensitive_words, config.sensitive_column, config.sensitive_function)
    if sum(option is not None for option in given) > 1:
        raise InputError("Give only one of inspection.sensitive_words, _column and _function.")
    if config.sensitive_column is not None:
        assert table.groups is not None
        values = sorted(set(table.groups))
        value = (config.sensitive_value or "").strip().lower()
        if not value and set(values) in ({"0", "1"}, {"false", "true"}, {"no", "yes"}):
            value = values[1]
        if value not in values:
            raise InputError(
                f"Set inspection.sensitive_value to the protected group's value in column "
                f"{config.sensitive_column!r}. {suggest(value, values)}"
            )
        return f"{config.sensitive_column} = {value}", lambda rows: rows.groups == value
    test: Callable[[str], Any]
    if config.sensitive_function is not None:
        name = f"the attribute {plugins.name_of(config.sensitive_function)}"
        test = plugins.load("attributes", config.sensitive_function)
    else:
        words = config.sensitive_words or WOMEN
        name = (
            f"a word such as {' or '.join(map(repr, words[:3:2] if words is WOMEN else words[:2]))}"
        )
        test = re.compile(
            rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?!\w)", re.IGNORECASE
        ).search
    return name, lambda rows: np.array([bool(test(text)) for text in np.asarray(rows.texts)], bool)


def _positive_label(config: AuditConfig, table: Table) -> str:
    if config.positive_label is None:
        return next(
            (name for name in table.classes if name in _POSITIVE), sorted_classes(table.classes)[-1]
        )
    label = config.positive_label.strip().lower()
    if label not in table.classes:
        raise InputError(
            f"inspection.positive_label can't be {label!r}. {suggest(label, table.classes)}"
        )
    return label
