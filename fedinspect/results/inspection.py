"""What an inspection found, as it is stored."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict

from fedinspect.results.record import Estimate, Record

if TYPE_CHECKING:
    import pandas as pd

Verdict = Literal["member", "non-member", "undecided"]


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
    revision: str | None = None
    """The commit of a model that came from Hugging Face by name."""
    base_revision: str | None = None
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
