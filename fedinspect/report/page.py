"""The self-contained HTML page."""

import json
from functools import cache
from typing import Any

import jinja2
from markupsafe import Markup

from fedinspect.report import findings, plots
from fedinspect.result import Result
from fedinspect.sweep_result import Sweep

_MOST_TABLE_ROWS = 10_000
_MOST_PLOTTED_SETTINGS = 40


def result_page(result: Result, tokens: bool) -> str:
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
            origins=origins,
            tokens=tokens and any(origin.tokens for origin in origins),
            most_rows=_MOST_TABLE_ROWS,
        )
    )


def sweep_page(sweep: Sweep) -> str:
    summary = sweep.summary()
    whole_runs = summary[summary["client"] == ""]
    charts = {
        measure: Markup(plots.plot_means(means, str(measure)).svg())
        for measure, means in whole_runs.groupby("measure", sort=False)
        if len(means) <= _MOST_PLOTTED_SETTINGS
    }
    rows = summary.head(_MOST_TABLE_ROWS).to_dict("records")
    return _environment().get_template("sweep.html").render(sweep=sweep, charts=charts, rows=rows)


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
        estimate=findings.estimate,
        pretty=lambda value: json.dumps(value, indent=2, ensure_ascii=False),
    )
    return environment
