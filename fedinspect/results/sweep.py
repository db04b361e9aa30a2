"""What a sweep found: every run's result, and their means over seeds."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.results.record import FORMAT, Record
from fedinspect.results.run import RunRecord

_MEMBERSHIP = ("accuracy", "precision", "false_positive_rate", "auc", "found_at_1_percent")
_MOST_CLIENTS_LISTED = 100


class SweepRun(Record):
    """One run of a sweep."""

    settings: dict[str, Any]
    """What the sweep set for this run, other than its seed."""
    result: RunRecord

    @property
    def setting(self) -> str:
        return (
            ", ".join(f"{key.rpartition('.')[2]}={value}" for key, value in self.settings.items())
            or "all"
        )


class SweepRecord(Record):
    """A sweep as it is stored."""

    format: int = FORMAT
    config: dict[str, Any]
    runs: Sequence[SweepRun]

    def to_frame(self) -> pd.DataFrame:
        """Tidy: a row for each run and measure, and for a score also for each client."""
        return pd.DataFrame(
            {
                "setting": run.setting,
                **{
                    key: str(value) if isinstance(value, list | dict) else value
                    for key, value in run.settings.items()
                },
                "seed": run.result.config["seed"],
                "measure": measure,
                "client": client,
                "value": np.nan if value is None else value,
            }
            for run in self.runs
            for measure, client, value in _measures(run.result)
        )

    def summary(self) -> pd.DataFrame:
        """Means over seeds, with Student's 95% intervals from `low` to `high`."""
        from scipy.special import stdtrit

        groups = self.to_frame().groupby(["setting", "measure", "client"], sort=False)["value"]
        table = groups.agg(mean="mean", deviation="std", runs="count").reset_index()
        margin = stdtrit(table["runs"] - 1, 0.975) * table["deviation"] / np.sqrt(table["runs"])
        table = table.assign(low=table["mean"] - margin, high=table["mean"] + margin)
        return table[table["runs"] > 0]

    def overview(self) -> pd.DataFrame:
        summary = self.summary()
        main = summary["measure"].isin(["accuracy", "r2", "auc", "membership.accuracy"])
        main |= summary["measure"].isin(["test.accuracy", "test.r2", "test.auc"])
        return summary.loc[main, ["setting", "measure", "mean", "low", "high", "runs"]]


def _measures(result: RunRecord) -> Iterator[tuple[str, str, float | None]]:
    yield "accuracy", "", result.rounds[-1].accuracy
    yield "loss", "", result.rounds[-1].loss
    headline = result.headline
    if headline not in ("", "accuracy"):
        yield headline, "", result.rounds[-1].headline
    for name, measured in (("test", result.test), ("pooled", result.pooled)):
        for key in (headline, "loss") if measured else ():
            yield f"{name}.{key}", "", measured.metrics.get(key) if measured else None
    for name in ("held_out", "alone", "alone_on_all"):
        if (mean := result.mean_over_clients(name)) is not None:
            yield f"{name}.{headline}", "", mean
    for client in result.clients if len(result.clients) <= _MOST_CLIENTS_LISTED else ():
        if client.share is not None:
            yield "share", client.name, client.share
        if client.without is not None:
            yield "without", client.name, client.without.value
    for name, score in result.contribution.items():
        if score.misallocation is not None:
            yield f"{name}.misallocation", "", score.misallocation
        if result.scoring and result.scoring.reference not in (None, name) and score.by_round:
            yield f"{name}.rank_correlation", "", score.rank_correlation
            yield f"{name}.relative_error", "", score.relative_error
        if len(result.clients) <= _MOST_CLIENTS_LISTED:
            for client, value in zip(result.clients, score.values, strict=True):
                yield name, client.name, value
    if result.inspection:
        membership = result.inspection.membership
        for name in _MEMBERSHIP:
            yield f"membership.{name}", "", getattr(membership, name)
        for name, control in membership.controls.items():
            yield f"control.{name}", "", control.auc
        for name in ("diversity", "fairness"):
            spread = getattr(result.inspection, name).by_origin
            for key in ("ks", "ks_perfect_verdicts"):
                yield f"{name}.{key}", "", getattr(getattr(spread, key), "statistic", None)
