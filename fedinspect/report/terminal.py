"""The summary that the command line prints."""

from pathlib import Path

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedinspect.errors import printable
from fedinspect.report import clients
from fedinspect.report.findings import statements, warnings
from fedinspect.results.folder import REPORT
from fedinspect.results.run import RunRecord
from fedinspect.results.sweep import SweepRecord

_ROWS_SHOWN = 20


def print_summary(result: RunRecord | SweepRecord, folder: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if isinstance(result, SweepRecord):
        console.print(_table(result.overview()))
    else:
        for warning in warnings(result):
            console.print(printable(warning), style="bold", end="\n\n")
        if standings := clients.table(result):
            console.print(_table(pd.DataFrame(standings)))
            console.print(clients.legend(result), end="\n\n")
        for statement in statements(result):
            console.print(printable(statement), end="\n\n")
        if result.contribution:
            console.print(_table(result.to_frame()[["name", *result.contribution]]))
        skipped = (
            result.data.skipped if result.data else result.inspection and result.inspection.skipped
        )
        if skipped:
            console.print(
                "Left out: " + ", ".join(f"{count:,} {why}" for why, count in skipped.items())
            )
    console.print(f"Report: {printable(str(folder / REPORT))}", soft_wrap=True)


def _table(frame: pd.DataFrame) -> Table:
    hidden = len(frame) - _ROWS_SHOWN
    table = Table(
        box=box.SIMPLE_HEAD, padding=0, caption=f"and {hidden:,} more" if hidden > 0 else None
    )
    for name, column in frame.items():
        numeric = pd.api.types.is_numeric_dtype(column)
        table.add_column(
            Text(printable(str(name))),
            justify="right" if numeric else "left",
            overflow="fold",
            no_wrap=numeric,
        )
    for row in frame.head(_ROWS_SHOWN).itertuples(index=False):
        table.add_row(*(Text(_cell(value)) for value in row))
    return table


def _cell(value: object) -> str:
    if isinstance(value, float):
        return "-" if value != value else f"{value:.4f}"
    return printable(str(value))
