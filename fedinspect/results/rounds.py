"""What each round leaves behind. A checkpoint stores these, and a run's totals are made of them."""

from fedinspect.arrays import Array
from fedinspect.results.record import Record
from fedinspect.results.run import Privacy, RoundSummary


class RoundScore(Record):
    """One score's `Values` in one round."""

    values: list[float | None]
    variances: list[float] | None
    unverified: list[int]
    evaluations: int
    gap: float | None
    note: str | None
    seconds: float
    details: dict[str, list[float | None]] = {}


class RoundRecord(Record):
    """A round's summary, with its participants and their scores."""

    summary: RoundSummary
    clients: list[int] = []
    """Those whose updates reached the model. Shares and scores are in their order."""
    shares: list[float] = []
    scores: dict[str, RoundScore] = {}
    coalition_model: str = "summed"
    evaluated: dict[str, float] = {}
    """The strategy's metrics from its clients' evaluation; those from training are in `summary`."""
    on_server: dict[str, float] = {}
    """Those from its `evaluate_fn`."""
    privacy: Privacy | None = None
    """Of the run up to here."""
    notes: list[str] = []
    seconds: float = 0.0


def with_none(values: Array) -> list[float | None]:
    """Numbers as they are stored, with None for NaN."""
    # `or 0.0` shares one object among the many zeros of a large federation.
    return [None if value != value else value or 0.0 for value in values.tolist()]
