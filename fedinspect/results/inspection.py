"""What an inspection found, as it is stored."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import ConfigDict

from fedinspect.results.record import Estimate, Record

if TYPE_CHECKING:
    import pandas as pd

_UNKNOWN = Estimate(value=None)
Verdict = Literal["member", "non-member", "undecided"]


class Origin(Record):
    model_config = ConfigDict(extra="allow")

    origin: str
    score: float
    p_value: float
    verdict: Verdict
    rows: int
    rows_used: int
    rows_cleared: int | None = None
    """In an exact inspection: those that can't have been trained on."""
    unlike: bool = False
    """Whether it would be called a member, but is too unlike the proxies to be compared."""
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
    any_false_accusation: float | None = None
    """The chance of at least one `member` verdict if no candidate is one."""
    reach: str | None = None
    """What these proxies can show, as it was said before the work."""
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


class Collection(Record):
    """An exact inspection's verdict on all the candidates' rows together."""

    verdict: Verdict
    p_value: float
    rows: int
    rows_cleared: int
    proxy_rows: int
    proxy_rows_cleared: int
    tokens_read: int
    """Of each row: as many as training surely read."""


class KsTest(Record):
    statistic: float
    p_value: float


class Distribution(Record):
    """A measure by origin, over the origins found and over the true training set."""

    found: list[float] = []
    truth: list[float] | None = None
    ks: KsTest | None = None
    ks_perfect_verdicts: KsTest | None = None
    ks_random_guess: KsTest | None = None


class Diversity(Record):
    similarity: Estimate = _UNKNOWN
    """The mean cosine of two rows. Higher means less diverse, as for all similarities."""
    inter_origin_similarity: Estimate = _UNKNOWN
    intra_origin_similarity: Estimate = _UNKNOWN
    effective_origins: Estimate = _UNKNOWN
    reference_similarity: Estimate = _UNKNOWN
    """`inter_origin_similarity` of the proxies: what an ordinary sample looks like."""
    vocabulary_overlap: Estimate = _UNKNOWN
    """The mean cosine of two origins' sets of words, where rare words count most."""
    reference_overlap: Estimate = _UNKNOWN
    finding: Literal["narrower", "wider", "ordinary", "unknown"] = "unknown"
    by_origin: Distribution = Distribution()


class Learned(Record):
    """What the model's weights show of the vendor's own labels."""

    finding: Literal["lower", "higher", "ordinary", "unknown"] = "unknown"
    """How often its rows with the attribute had the positive label, beside the proxies'."""
    z: float | None = None
    words: list[str] = []
    unknown_because: str | None = None


class Fairness(Record):
    """All but `learned` is of the auditor's rows of the origins that were called members."""

    attribute: str = ""
    positive_label: str = ""
    learned: Learned = Learned()
    gap: Estimate = _UNKNOWN
    """The positive label's rate in rows with the attribute, less that in rows without."""
    parity_ratio: Estimate = _UNKNOWN
    reference_gap: Estimate = _UNKNOWN
    finding: Literal["lower", "higher", "ordinary", "unknown"] = "unknown"
    by_origin: Distribution = Distribution()


class Inspection(Record):
    model: str
    base: str
    base_assumed: bool | None = None
    """Whether the base was guessed from the model's size, and neither named nor recorded."""
    date: str | None = None
    hashes: dict[str, str] = {}
    """SHA-256, of the models' weights and of the tables."""
    max_tokens: int | None = None
    revision: str | None = None
    """The commit of a model that came from Hugging Face by name."""
    base_revision: str | None = None
    membership: Membership
    collection: Collection | None = None
    diversity: Diversity = Diversity()
    fairness: Fairness = Fairness()
    plugins: dict[str, dict[str, Any]] = {}
    skipped: dict[str, int] = {}
    origins: list[Origin]

    def to_frame(self) -> pd.DataFrame:
        """A row for each candidate origin, as in `origins.csv`."""
        import pandas as pd

        frame = pd.DataFrame([origin.model_dump() for origin in self.origins])
        optional = ["tokens", "member", "rows_cleared"]
        optional += ["similarity", "intra_similarity", "bias"] * (self.collection is not None)
        return frame.drop(columns=[name for name in optional if frame[name].isna().all()])
