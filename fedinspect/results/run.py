"""What a run found, as it is stored: `result.json` is a `RunRecord`."""

from typing import TYPE_CHECKING, Any, Literal

from fedinspect.errors import InputError
from fedinspect.results.inspection import Inspection
from fedinspect.results.record import FORMAT, Estimate, Interval, Record

if TYPE_CHECKING:
    import pandas as pd

Finding = Literal["helped", "harmed", "no effect", "unclear"]
Meaning = Literal["worth", "step", "comparison"]
NO_CLIENTS = "the strategy chose no clients"


class DataSummary(Record):
    """The rows that a simulation was given, and how they were read."""

    name: str
    generated: bool
    task: str = "classification"
    classes: list[str]
    """Or the targets, in the order of the model's outputs."""
    columns: dict[str, str] = {}
    """How each was read."""
    inputs: str | None = None
    """How the model gets them."""
    input_names: list[str] = []
    """Where it gets several."""
    images: bool = False
    decimal: str | None = None
    training_rows: int
    validation_rows: int
    majority_accuracy: float | None
    """What always guessing the commonest class gets on the validation rows."""
    skipped: dict[str, int]


class Validation(Record):
    """What the server's objective measures models on."""

    rows: int | None
    headline: str | None
    """The bounded metric that models, and so clients, are judged by."""
    trivial: float | None
    """Its value for the best model that ignores its inputs."""


class Measured(Record):
    """A model on some held-out rows."""

    rows: int
    metrics: dict[str, float]
    """By name. "loss" and "mae" are lower when better."""
    interval: Interval | None = None
    """The headline metric's, for the rows alone and not for the seed."""


class Client(Record):
    """One client. `finding`, `without` and `gain` come from retraining alone."""

    name: str
    rows: int
    rounds: int | None = None
    """In how many its update reached the model."""
    behaviour: list[str] = []
    """The noise and misbehaviour that the config gave it."""
    finding: Finding | None = None
    without: Estimate | None = None
    """The change in the headline metric, were it left out."""
    gain: Estimate | None = None
    """The federation's headline metric, less that of this client's training alone."""
    share: float | None = None
    """Of a budget: none is negative, and they sum to 1."""
    share_interval: Interval | None = None
    held_out: Measured | None = None
    """The final model on its own test rows or, without a test, its own validation rows."""
    alone: Measured | None = None
    alone_on_all: Measured | None = None
    """A model of its rows alone: on its own held-out rows, and on all."""


class RoundSummary(Record):
    """The model after a round, and what happened in it."""

    round: int
    loss: float | None = None
    accuracy: float | None = None
    headline: float | None = None
    eval: float | None = None
    participants: int = 0
    dropouts: int = 0
    faults: dict[str, str] = {}
    """Why each faulty client was left out of training, by name."""
    later_faults: dict[str, str] = {}
    """What else a client failed at, such as a report. Its update still counted."""
    disputes: list[tuple[str, str]] = []
    """Pairs of clients that reported different products for their common mask."""
    failure: str | None = None
    """Why the round made no new model."""
    metrics: dict[str, float] = {}
    """The strategy's: from training, from its clients' evaluation and from its `evaluate_fn`."""


class ScoreTotals(Record):
    """One score over a whole run."""

    values: list[float | None]
    """By client. For a score of each round, summed over the rounds in which it is known."""
    by_round: list[list[float | None]]
    """Empty for a score of the whole run."""
    meaning: Meaning
    intervals: list[Interval] | None = None
    estimated: bool = False
    """Whether only a sample of the coalitions was evaluated."""
    computed_by: str
    real: bool
    """Whether a real server can have it under secure aggregation."""
    missing_rounds: list[int]
    unverified_rounds: list[int]
    gaps: list[float | None] = []
    """By round: the values' sum less the round's gain."""
    evaluations: int
    rank_correlation: float | None = None
    """With `Scoring.reference`, as is the relative error."""
    relative_error: float | None = None
    misallocation: float | None = None
    """The part of a budget that it would give to other clients than retraining does."""
    notes: list[str] = []


class Scoring(Record):
    """How the scores were defined, and which of them the findings and the shares come from."""

    eval: str
    coalition_model: str
    reference: str | None = None
    findings_from: str | None = None
    shares_from: str | None = None
    repeats: int | None = None
    """The seeds with which each federation that lacks one client was trained."""


class Privacy(Record):
    """A private run's guarantee for its models, for the client that has spent most."""

    epsilon: float | None
    """The whole run's, at `delta`."""
    delta: float
    noise: Literal["central", "local"]
    cost: float | None
    """The square of the parameter of Gaussian differential privacy, which gives any other delta."""
    unknown_because: str | None = None
    not_covered: list[str]


class RunRecord(Record):
    """A run or an inspection."""

    format: int = FORMAT
    config: dict[str, Any]
    versions: dict[str, str]
    data: DataSummary | None = None
    validation: Validation | None = None
    test: Measured | None = None
    """The final model on rows that no score or choice has seen."""
    pooled: Measured | None = None
    """A model of all the clients' rows together, on the test rows or else the validation rows."""
    clients: list[Client] = []
    rounds: list[RoundSummary] = []
    diverged: int | None = None
    """The round with the highest loss, if training diverged."""
    contribution: dict[str, ScoreTotals] = {}
    scoring: Scoring | None = None
    privacy: Privacy | None = None
    inspection: Inspection | None = None
    notes: list[str] = []
    seconds: dict[str, float] = {}
    """By stage and by score: all that differs between two runs with one seed."""

    @property
    def headline(self) -> str:
        """The name of the headline metric, or "" if there is none."""
        return (self.validation and self.validation.headline) or ""

    def mean_over_clients(self, which: str) -> float | None:
        """The headline metric of "held_out", "alone" or "alone_on_all", weighted by its rows."""
        found = [getattr(client, which) for client in self.clients]
        found = [one for one in found if one is not None and self.headline in one.metrics]
        rows = sum(one.rows for one in found)
        return sum(one.rows * one.metrics[self.headline] for one in found) / rows if rows else None

    def to_frame(
        self, table: Literal["clients", "rounds", "origins"] | None = None
    ) -> pd.DataFrame:
        """A row for each client (the default), round or candidate origin."""
        import pandas as pd

        if table == "origins" or (table is None and not self.clients):
            if self.inspection is None:
                raise InputError("This run had no inspection.")
            return self.inspection.to_frame()
        if table == "rounds":
            return pd.DataFrame([summary.model_dump() for summary in self.rounds])
        frame = pd.DataFrame([_client_row(client, self.headline) for client in self.clients])
        scores = {name: pd.array(s.values, float) for name, s in self.contribution.items()}
        return frame.assign(**scores)


def _client_row(client: Client, headline: str) -> dict[str, Any]:
    row = client.model_dump(include={"name", "rows", "finding"})
    row = {"name": row["name"], "rows": row["rows"], "behaviour": "; ".join(client.behaviour)} | row
    share = Estimate(value=client.share, interval=client.share_interval)
    for name, estimate in (("share", share), ("without", client.without), ("gain", client.gain)):
        if estimate is not None and estimate.value is not None:
            row[name] = estimate.value
            row |= zip((f"{name}_low", f"{name}_high"), estimate.interval or (), strict=False)
    for name in ("held_out", "alone", "alone_on_all"):
        if (measured := getattr(client, name)) is not None:
            row[name] = measured.metrics.get(headline)
    return row | ({"held_out_rows": client.held_out.rows} if client.held_out else {})
