"""What a run or an inspection found. `result.json` is this, as JSON."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FORMAT = 1
Verdict = Literal["member", "non-member", "undecided"]
Interval = tuple[float, float]


class Record(BaseModel):
    """None stands for a number that is undefined or unknown. NaN is never stored."""

    model_config = ConfigDict(allow_inf_nan=False)


class DataSummary(Record):
    name: str
    generated: bool
    classes: list[str]
    training_rows: int
    validation_rows: int
    majority_accuracy: float
    """What always guessing the commonest class gets on the validation rows."""
    skipped: dict[str, int]


class Client(Record):
    name: str
    rows: int
    behaviour: list[str] = []
    """The noise and misbehaviour that the config gave it."""
    finding: Literal["helped", "harmed", "no effect", "unclear"] | None = None


class RoundSummary(Record):
    round: int
    loss: float
    accuracy: float
    eval: float | None = None
    participants: int = 0
    dropouts: int = 0
    faults: dict[str, str] = {}
    """Why each faulty client was left out, by name."""
    disputes: list[tuple[str, str]] = []
    """Pairs of clients that reported different products for their common mask."""
    failure: str | None = None
    """Why the round made no new model."""
    metrics: dict[str, float] = {}


class Score(Record):
    values: list[float | None]
    """By client, summed over the rounds in which the score is known."""
    by_round: list[list[float | None]]
    intervals: list[Interval] | None = None
    """95% intervals, if the values are estimated."""
    estimated: bool = False
    computed_by: str
    real: bool
    """Whether a real server could have had it under secure aggregation."""
    missing_rounds: list[int]
    unverified_rounds: list[int]
    gaps: list[float | None] = []
    """By round: the values' sum less the round's gain."""
    evaluations: int
    rank_correlation: float | None = None
    relative_error: float | None = None
    notes: list[str] = []


class Scoring(Record):
    """How the scores were defined."""

    eval: str
    coalition_model: str
    findings_from: str | None


class Origin(Record):
    model_config = ConfigDict(extra="allow")

    origin: str
    score: float
    p_value: float
    verdict: Verdict
    rows: int
    rows_used: int
    similarity: float | None = None
    intra_similarity: float | None = None
    bias: float | None = None
    tokens: str | None = None
    member: bool | None = None
    """The truth, which only a simulation knows."""


class Estimate(Record):
    value: float | None
    interval: Interval | None = None
    truth: float | None = None


class Curve(Record):
    auc: float
    false_positive_rates: list[float]
    true_positive_rates: list[float]


class Membership(Record):
    rate: float
    false_discoveries: bool
    blind: list[str]
    """Why no verdict could be given, if none could."""
    cautions: list[str]
    counts: dict[str, int]
    share: Estimate
    """The share of the candidates that are members."""
    calibration_origins: int
    power: float | None = None
    """The share of members that the same test finds in the shadows."""
    estimated_training_rows: int | None = None
    evidence_weights: dict[str, float] = {}
    accuracy: float | None = None
    precision: float | None = None
    recall: float | None = None
    false_positive_rate: float | None = None
    auc: float | None = None
    found_at_1_percent: float | None = None
    curve: Curve | None = None
    evidence_auc: dict[str, float] = {}
    controls: dict[str, Curve] = {}


class KsTest(Record):
    statistic: float
    p_value: float


class Distribution(Record):
    """A measure by origin, over the origins found and over the true training set."""

    found: list[float]
    truth: list[float] | None = None
    ks: KsTest | None = None
    ks_perfect_verdicts: KsTest | None = None
    ks_random_guess: KsTest | None = None


class Diversity(Record):
    similarity: Estimate
    """The mean cosine of two rows. Higher means less diverse, as for all similarities."""
    inter_origin_similarity: Estimate
    intra_origin_similarity: Estimate
    effective_origins: Estimate
    reference_similarity: Estimate
    """`inter_origin_similarity` of the proxies: what an ordinary sample looks like."""
    vocabulary_overlap: Estimate
    """The mean cosine of two origins' sets of words, where rare words count most."""
    reference_overlap: Estimate
    finding: Literal["narrower", "wider", "ordinary", "unknown"]
    by_origin: Distribution


class Fairness(Record):
    attribute: str
    positive_label: str
    gap: Estimate
    """The positive label's rate in rows with the attribute, less that in rows without."""
    parity_ratio: Estimate
    reference_gap: Estimate
    finding: Literal["lower", "higher", "ordinary", "unknown"]
    by_origin: Distribution


class Inspection(Record):
    model: str
    base: str
    membership: Membership
    diversity: Diversity
    fairness: Fairness
    plugins: dict[str, dict[str, Any]] = {}
    skipped: dict[str, int] = {}
    origins: list[Origin]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each candidate origin, as in `origins.csv`."""
        import pandas as pd

        frame = pd.DataFrame([origin.model_dump() for origin in self.origins])
        return frame.drop(columns=[c for c in ("tokens", "member") if frame[c].isna().all()])


class Result(Record):
    format: int = FORMAT
    config: dict[str, Any]
    versions: dict[str, str]
    data: DataSummary | None = None
    clients: list[Client] = []
    rounds: list[RoundSummary] = []
    contribution: dict[str, Score] = {}
    scoring: Scoring | None = None
    inspection: Inspection | None = None
    notes: list[str] = []
    seconds: dict[str, float] = {}
    """By stage and by score: all that differs between two runs with one seed."""
    model_source: Any = Field(default=None, exclude=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Result) and self.model_dump() == other.model_dump()

    @property
    def model(self) -> Any:
        """The final Keras model."""
        if self.model_source is None:
            raise AttributeError("This result has no model of its own.")
        return self.model_source()

    def to_frame(
        self, table: Literal["clients", "rounds", "origins"] | None = None
    ) -> "pd.DataFrame":
        """A row for each client (the default), round or candidate origin."""
        import pandas as pd

        if table == "origins" or (table is None and not self.clients):
            if self.inspection is None:
                raise ValueError("This run had no inspection.")
            return self.inspection.to_frame()
        if table == "rounds":
            return pd.DataFrame([summary.model_dump() for summary in self.rounds])
        frame = pd.DataFrame([client.model_dump() for client in self.clients])
        scores = {name: pd.array(s.values, float) for name, s in self.contribution.items()}
        return frame.assign(behaviour=frame.behaviour.str.join("; "), **scores)

    def plot(self, name: str | None = None) -> "Figure":
        """One of the report's figures: "training", "scores", "rounds", "roc" or "spread"."""
        from fedinspect.report.plots import plot

        return plot(self, name)

    def __str__(self) -> str:
        from fedinspect.report.findings import findings

        return "\n".join(findings(self))

    def __repr__(self) -> str:
        return f"<Result\n{self}>"
