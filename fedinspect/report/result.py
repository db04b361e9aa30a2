"""Results as users hold them: a stored record, with its model, its words and its figures."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from fedinspect.arrays import Array
from fedinspect.errors import InputError
from fedinspect.report import files, findings
from fedinspect.results import folder as stored
from fedinspect.results.run import RunRecord
from fedinspect.results.sweep import SweepRecord, SweepRun

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Result(RunRecord):
    """What a run or an inspection found. `print` gives its findings in words.

    Its fields are those of `result.json`, which docs/configuration.md lists.

    Attributes:
        clients: each one's `finding`, `without`, `gain` and `share`.
        rounds: from round 0, the untrained model.
        contribution: each score's `values`, by name.
        inspection: `membership`, `diversity`, `fairness` and `origins`.
        model: the final Keras model or PyTorch module; for a Flower app, its arrays by name.

    Raises:
        InputError: from `plot` and `to_frame` for what it doesn't have, and from `save` for a
            folder that is taken.

    Example:
        >>> result = fedinspect.run({"data": {"source": "breast-cancer"}, "contribution": {}})
        >>> round(sum(client.share for client in result.clients), 6)
        1.0
    """

    arrays: Any = Field(default=None, exclude=True, repr=False)
    """The final model's, by name."""
    features: Any = Field(default=None, exclude=True, repr=False)
    model_source: Any = Field(default=None, exclude=True, repr=False)
    predictor: Any = Field(default=None, exclude=True, repr=False)
    model_saver: Any = Field(default=None, exclude=True, repr=False)

    @classmethod
    def of(cls, record: RunRecord, arrays: dict[str, Array] | None = None) -> Result:
        return cls(**dict(record), arrays=arrays)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunRecord) and self.model_dump() == other.model_dump()

    @property
    def model(self) -> Any:
        if self.model_source is None and self.arrays is None:
            raise AttributeError("This result has no model of its own.")
        return self.arrays if self.model_source is None else self.model_source()

    def predict(self, rows: Any) -> Array:
        """The final model's predictions for new rows.

        Args:
            rows: in the form that the data had: a file or DataFrame with its columns (the label
                isn't needed), texts, or arrays.

        Returns:
            Probabilities by (row, class) in the order of `data.classes`, or values in the
            targets' units. A single target gives a vector.

        Raises:
            InputError: for rows of another form, or a result that has no data of its own.

        Example:
            >>> fedinspect.run({"data": {"source": "digits"}}).predict(np.zeros((3, 64))).shape
            (3, 10)
        """
        if self.predictor is None or self.data is None or self.model_source is None:
            raise InputError("Only a run that was given data, and has its model, can predict.")
        return self.predictor(self, rows)

    def plot(self, name: str | None = None) -> Figure:
        """A figure of the report: "shares", "training", "scores", "rounds", "roc" or "spread"."""
        from fedinspect.report.plots import plot

        return plot(self, name)

    def save(self, folder: str | Path) -> None:
        """Write the result, its report and its model into a folder that holds no run."""
        with stored.claimed(path := Path(folder).expanduser(), resume=False):
            self.write(path)

    def write(self, folder: Path) -> None:
        """Write them into a folder that this run has claimed."""
        save_model: Callable[[Path], bool] | None = None
        if self.model_saver is not None:
            save_model = lambda path: self.model_saver(self.model, path)  # noqa: E731
        files.write_result(self, folder, self.arrays, save_model, self.features)

    def __str__(self) -> str:
        return "\n".join(findings.findings(self))

    def __repr__(self) -> str:
        return f"<Result\n{self}>"


class Run(SweepRun):
    """One run of a sweep."""

    result: Result


class Sweep(SweepRecord):
    """What a sweep found: every run's result, and their means over seeds.

    Attributes:
        runs: each one's `settings` and `result`.

    Example:
        >>> config = {"data": {"source": "breast-cancer"}, "sweep": {"seed": [0, 1]}}
        >>> fedinspect.sweep(config).summary()["runs"].max().item()
        2
    """

    runs: Sequence[Run]

    def plot(self, measure: str = "accuracy") -> Figure:
        """A measure's means with their intervals."""
        from fedinspect.report.plots import plot_means

        summary = self.summary()
        means = summary[summary["measure"] == measure]
        return plot_means(means.assign(setting=means["setting"] + " " + means["client"]), measure)
