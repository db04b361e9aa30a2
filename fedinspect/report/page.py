"""The self-contained HTML page."""

import json
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from fedinspect.report import clients, findings, plots, wording
from fedinspect.results.run import RunRecord
from fedinspect.results.sweep import SweepRecord

_MOST_TABLE_ROWS = 10_000
_MOST_PLOTTED_SETTINGS = 40


def result_page(result: RunRecord) -> str:
    origins = sorted(result.inspection.origins, key=lambda o: -o.score) if result.inspection else []
    return (
        _environment()
        .get_template("result.html")
        .render(
            result=result,
            warnings=findings.warnings(result),
            statements=findings.statements(result),
            # Matplotlib escapes the text in its SVG.
            charts={
                name: Markup(plots.plot(result, name).svg()) for name in plots.available(result)
            },
            standings=clients.table(result)[:_MOST_TABLE_ROWS],
            legend=clients.legend(result),
            readings=findings.columns_by_reading(result),
            origins=origins,
            tokens=any(origin.tokens for origin in origins),
            most_rows=_MOST_TABLE_ROWS,
        )
    )


def sweep_page(sweep: SweepRecord) -> str:
    summary = sweep.summary()
    whole_runs = summary[summary["client"] == ""]
    charts = {
        measure: Markup(plots.plot_means(means, str(measure)).svg())
        for measure, means in whole_runs.groupby("measure", sort=False)
        if len(means) <= _MOST_PLOTTED_SETTINGS
    }
    rows = summary.head(_MOST_TABLE_ROWS).to_dict("records")
    warnings = dict.fromkeys(text for run in sweep.runs for text in findings.warnings(run.result))
    if private := [run.result.privacy for run in sweep.runs if run.result.privacy]:
        limits = dict.fromkeys(text for one in private for text in one.not_covered)
        said = "An epsilon is for one run alone, not for these together, and doesn't cover"
        warnings[f"{said}: {'; '.join(limits)}."] = None
    template = _environment().get_template("sweep.html")
    return template.render(sweep=sweep, charts=charts, rows=rows, warnings=warnings)


def _number(value: Any, form: str = ".4g") -> str:
    if value is None or value != value:
        return "\u2013"
    return f"{value:{form}}" if isinstance(value, float) else str(value)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("fedinspect.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        number=_number,
        estimate=wording.estimate,
        pretty=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    )
    return environment
