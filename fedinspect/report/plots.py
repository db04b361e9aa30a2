"""The report's figures. They need no pyplot, and show by themselves in a notebook."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fedinspect.errors import InputError, printable, suggest
from fedinspect.report import clients
from fedinspect.report.wording import metric_name
from fedinspect.results.run import RunRecord

_COLOURS = ["#0b5fa5", "#d9730d", "#2a8a5b", "#b03a5b", "#7656a8", "#8a6d3b", "#3ba3b8", "#777777"]
_STYLE: Any = {
    "text.parse_math": False,  # a name such as "$5 & $6" is text
    "svg.fonttype": "none",
    "svg.hashsalt": "fedinspect",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": f"cycler(color={_COLOURS})",
    "legend.frameon": False,
}
_MOST_NAMED_CLIENTS = 12
_FEWEST_PLOTTED = 20
_MOST_BARS = 30
_MOST_CELLS = 200


class Chart(Figure):
    def svg(self) -> str:
        buffer = io.StringIO()
        with mpl.rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # the browser has its own fonts
            self.savefig(
                buffer, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
            )
        return buffer.getvalue()[buffer.getvalue().index("<svg") :]

    def _repr_svg_(self) -> str:
        return self.svg()


def available(result: RunRecord) -> dict[str, Callable[[RunRecord], Chart]]:
    inspection = result.inspection
    seeing = inspection if inspection and not inspection.membership.blind else None
    by_origin = seeing if seeing and seeing.collection is None else None
    has = {
        "shares": (len(result.clients) <= _MOST_BARS and clients.table(result), _shares),
        "training": (any(one.eval is not None for one in result.rounds) or result.data, _training),
        "scores": (_of_steps(result), _scores),
        "rounds": (_of_steps(result) and len(result.rounds) > 2, _by_round),
        "roc": (seeing and seeing.membership.curve, _roc),
        "p-values": (by_origin and len(by_origin.origins) >= _FEWEST_PLOTTED, _p_values),
        "spread": (inspection and inspection.diversity.by_origin.found, _spread),
    }
    return {name: draw for name, (there, draw) in has.items() if there}


def plot(result: RunRecord, name: str | None) -> Chart:
    charts = available(result)
    usual = ("shares", "scores", "roc", "training", "p-values")
    name = name or next((choice for choice in usual if choice in charts), usual[0])
    if name not in charts:
        raise InputError(f"This result has no plot {name!r}. {suggest(name, charts)}")
    with mpl.rc_context(_STYLE):
        return charts[name](result)


def plot_means(means: pd.DataFrame, measure: str) -> Chart:
    """A sweep's means with their intervals: `means` has `setting`, `mean`, `low` and `high`."""
    with mpl.rc_context(_STYLE):
        chart = Chart((8, 0.9 + 0.25 * len(means)), layout="constrained")
        axes, at = chart.subplots(), np.arange(len(means))
        axes.errorbar(
            means["mean"], at, xerr=(means["high"] - means["mean"]).fillna(0), fmt="o", capsize=3
        )
        axes.set_yticks(at, [_short(name, 60) for name in means["setting"]])
        axes.set(xlabel=printable(measure), ylim=(len(means) - 0.5, -0.5))
        return chart


def _chart(height: float, panels: int = 1, right: float = 0.98) -> tuple[Chart, list[Any]]:
    # Fixed margins: a layout engine would double the time that a small run spends here.
    chart = Chart((8, height))
    chart.subplots_adjust(0.09, 0.55 / height, right, 1 - 0.25 / height, wspace=0.28)
    return chart, list(chart.subplots(1, panels, squeeze=False)[0])


def _short(name: str, length: int = 16) -> str:
    name = printable(name)
    return name if len(name) <= length else name[: length - 1] + "\u2026"


def _beside(axes: Any, handles: list[Any], names: list[str]) -> None:
    axes.legend(handles, map(_short, names), loc="upper left", bbox_to_anchor=(1, 1))


def _shares(result: RunRecord) -> Chart:
    members, retrained = result.clients, clients.has_retraining(result)
    chart, panels = _chart(0.9 + 0.28 * len(members), 1 + retrained)
    chart.subplots_adjust(left=0.17, wspace=0.08)
    at = np.arange(len(members))
    shares = (
        np.array([(c.share, *(c.share_interval or [c.share] * 2)) for c in members], float) * 100
    )
    panels[0].barh(at, shares[:, 0], 0.6, xerr=np.abs(shares[:, 1:] - shares[:, :1]).T)
    panels[0].set(xlabel="share of a budget, %", ylim=(len(members) - 0.5, -0.5))
    panels[0].set_yticks(at, [_short(client.name) for client in members])
    for axes in panels[1:]:
        for place, client in enumerate(members):
            if client.without and client.without.interval:
                colour = _COLOURS[{"helped": 2, "harmed": 3}.get(client.finding or "", 7)]
                axes.plot(np.array(client.without.interval) * 100, [place] * 2, color=colour)
                axes.plot(100 * (client.without.value or 0), place, "o", color=colour)
        axes.axvline(0, color="black", linewidth=0.6)
        label = f"change in {metric_name(result)} without it, points"
        axes.set(xlabel=printable(label), ylim=panels[0].get_ylim(), yticks=[])
    return chart


def _training(result: RunRecord) -> Chart:
    labels = {"loss": "loss", "headline": metric_name(result)}
    labels = {k: v for k, v in labels.items() if getattr(result.rounds[0], k) is not None}
    chart, panels = _chart(2.6, len(labels) or 1)
    for axes, (measure, label) in zip(
        panels, (labels or {"eval": "objective"}).items(), strict=True
    ):
        values = [getattr(summary, measure) for summary in result.rounds]
        axes.plot(values, marker="o" if len(values) < 30 else None)
        axes.set(xlabel="round", ylabel=f"validation {printable(label)}")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return chart


def _of_steps(result: RunRecord) -> list[str]:
    """The scores of each round's step. Those for comparison are on other scales, and come last."""
    by_round = {
        name: score.meaning for name, score in result.contribution.items() if score.by_round
    }
    return [name for name, meaning in by_round.items() if meaning == "step"] or list(by_round)


def _lead(result: RunRecord) -> str:
    return (result.scoring and result.scoring.reference) or _of_steps(result)[0]


def _scores(result: RunRecord) -> Chart:
    chart, (axes,) = _chart(3.2, right=0.84)
    count = len(result.clients)
    values = {name: np.array(result.contribution[name].values, float) for name in _of_steps(result)}
    if count <= _MOST_NAMED_CLIENTS:
        width = 0.8 / len(values)
        places = np.arange(count) - 0.4 + width / 2
        drawn = [axes.bar(places + at * width, v, width) for at, v in enumerate(values.values())]
        axes.set_xticks(range(count), [_short(c.name, max(8, 70 // count)) for c in result.clients])
    else:
        order = np.argsort(-values[_lead(result)])
        drawn = [
            axes.plot(v[order], ".", markersize=4, rasterized=count > 1000)[0]
            for v in values.values()
        ]
        axes.set_xlabel(f"clients, in order of {_short(_lead(result))}")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_ylabel("credit, summed over rounds")
    _beside(axes, drawn, list(values))
    return chart


def _by_round(result: RunRecord) -> Chart:
    chart, (axes,) = _chart(2.9, right=0.8)
    name = _lead(result)
    table = np.array(result.contribution[name].by_round, float)
    rounds = np.arange(1, len(table) + 1)
    if len(result.clients) <= _MOST_NAMED_CLIENTS:
        lines = axes.plot(rounds, table, marker="o" if len(table) < 30 else None, markersize=4)
        for line in lines[len(_COLOURS) :]:
            line.set_linestyle("--")
        _beside(axes, lines, [client.name for client in result.clients])
    else:
        taking_part = pd.DataFrame(np.where(table == 0, np.nan, table).T)
        lines = axes.plot(rounds, taking_part.quantile([0.9, 0.5, 0.1]).to_numpy().T)
        _beside(axes, lines, ["90th percentile", "median client", "10th percentile"])
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(xlabel="round", ylabel=_short(name))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return chart


def _roc(result: RunRecord) -> Chart:
    assert result.inspection
    membership = result.inspection.membership
    assert membership.curve
    chart, (axes,) = _chart(3.6, right=0.62)
    floor = min(0.01, 1 / len(result.inspection.origins))
    for at, (name, curve) in enumerate(
        {"inspection": membership.curve, **membership.controls}.items()
    ):
        # Ties are drawn as the slope that they are, and a slope bends on log axes.
        rates = np.unique(
            np.r_[np.geomspace(floor, 1, _MOST_CELLS), curve.false_positive_rates].clip(floor)
        )
        found = np.interp(rates, curve.false_positive_rates, curve.true_positive_rates).clip(floor)
        label = f"{'control: ' * bool(at)}{name} (AUC {curve.auc:.2f})"
        axes.plot(rates, found, linewidth=1 if at else 2.2, label=label)
    axes.plot([floor, 1], [floor, 1], ":", color="black", linewidth=0.8, label="chance")
    axes.set(xscale="log", yscale="log", xlim=(floor, 1), ylim=(floor, 1.1))
    axes.set(xlabel="non-members called members", ylabel="members found")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
        axis.set_minor_formatter("")
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1))
    return chart


def _p_values(result: RunRecord) -> Chart:
    assert result.inspection
    chart, (axes,) = _chart(2.4)
    p_values = [origin.p_value for origin in result.inspection.origins]
    axes.stairs(*np.histogram(p_values, 20, (0, 1)), fill=True)
    axes.axhline(
        len(p_values) / 20, linestyle=":", color="black", label="if no origin were a member"
    )
    axes.set(xlabel="p-value", ylabel="origins", xlim=(0, 1))
    axes.legend()
    return chart


def _spread(result: RunRecord) -> Chart:
    assert result.inspection
    chart, panels = _chart(2.8, 2)
    diversity, fairness = result.inspection.diversity, result.inspection.fairness
    measures = {
        "similarity to other origins (higher is less diverse)": diversity.by_origin,
        "an origin's gap in label rates": fairness.by_origin,
    }
    for axes, (label, measure) in zip(panels, measures.items(), strict=True):
        sets = {"members found": measure.found, "true training set": measure.truth}
        for name, values in sets.items():
            if values:
                axes.ecdf(values, label=name, compress=True)
        axes.set(xlabel=label, ylabel="share of origins")
    panels[0].legend()
    return chart
