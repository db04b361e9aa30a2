"""Every setting, with its default and its bounds."""

import codecs
import os
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    model_validator,
)

from fedinspect.config.limits import MOST_CANDIDATES, MOST_CLIENTS, MOST_ROUNDS
from fedinspect.config.objects import describe
from fedinspect.errors import suggest

IMAGES = ("mnist", "fashion-mnist", "cifar-10")
BUILT_IN_DATA = ("imdb", "breast-cancer", "digits", "generated-reviews", *IMAGES)


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it must be a number")
    return value


def _known_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("it is not a known encoding") from None


def _switch_or_path(value: Any) -> Any:
    switches = {"true": True, "yes": True, "on": True}
    switches |= dict.fromkeys(("false", "no", "off", "none"), False)
    return switches.get(value.strip().lower(), value) if isinstance(value, str) else value


def _lowered_name(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) and ":" not in value else value


Plugin = Annotated[Any, PlainSerializer(describe)]
"""A name, an import path such as "my_module:Thing", or in Python the thing itself."""
Lowered = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, os.PathLike) else v)]
Count = Annotated[int, BeforeValidator(_no_boolean), Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_no_boolean), Field(gt=0)]
Amount = Annotated[float, BeforeValidator(_no_boolean), Field(ge=0)]
Share = Annotated[Amount, Field(le=1)]
Seed = Annotated[int, BeforeValidator(_no_boolean), Field(ge=0)]
Column = Annotated[str, BeforeValidator(lambda v: str(v) if type(v) is int else v)]
"""A column's name, which in a file without a header is its number."""
Scalar = bool | int | float | str
Partition = Literal["even", "dirichlet", "classes", "sizes", "origin", "column"]
TaskName = Literal["classification", "regression", "multilabel"]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {_nearest(str(key), cls)}")
        return values


class DataConfig(Section):
    source: Text | Annotated[list[Text], Field(min_length=1)] | None = None
    path: Text | None = None
    text: Column | None = None
    label: Column | Annotated[list[Column], Field(min_length=1)] = "label"
    task: Annotated[TaskName, Lowered] | None = None
    origin: Column | None = None
    client: Column | None = None
    ignore: list[Column] = []
    categorical: list[Column] = []
    numeric: list[Column] = []
    standardise: bool | None = None
    header: bool = True
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    rows: Count | None = None
    validation: Positive | None = None
    test: Positive | Text | None = None

    @property
    def labels(self) -> list[str]:
        return [self.label] if isinstance(self.label, str) else self.label


class ModelConfig(Section):
    name: Plugin = None
    revision: str | None = None
    output: Annotated[Literal["logits", "probabilities"], Lowered] | None = None
    max_tokens: Annotated[Count, Field(ge=3)] = 128
    hidden: list[Count] = [32]
    batch_norm: bool = False


class TrainingConfig(Section):
    epochs: Count = 1
    batch_size: Count = 16
    optimizer: Annotated[Plugin, BeforeValidator(_lowered_name)] = None
    loss: Plugin = None
    momentum: Annotated[Amount, Field(lt=1)] = 0.0
    schedule: Annotated[Plugin, BeforeValidator(_lowered_name)] = None
    clip_norm: Positive | None = None
    class_weights: Annotated[Literal["balanced"], Lowered] | dict[Column, Positive] | None = None
    learning_rate: Positive | None = None
    embedding_learning_rate: Positive | None = None
    word_table: Annotated[Literal["even", "plain"], Lowered] = "even"
    weight_decay: Amount = 0.0
    precision: Annotated[Literal["float32", "bfloat16"], Lowered] = "float32"


class Misbehaviour(Section):
    client: Seed | str
    kind: Annotated[
        Literal[
            "free-rider",
            "replay",
            "sign-flip",
            "scale",
            "false-gradient",
            "liar",
            "false-masks",
            "nan",
            "crash",
        ],
        Lowered,
    ]
    factor: Positive | None = None


class PrivacyConfig(Section):
    clipping_norm: Positive
    total_epsilon: Positive | None = None
    epsilon: Positive | None = None
    delta: Annotated[Positive, Field(lt=1)] = 1e-5
    noise: Annotated[Literal["central", "local"], Lowered] | None = None
    frozen: list[Column] | None = None

    @model_validator(mode="after")
    def _one_budget(self) -> PrivacyConfig:
        if (self.total_epsilon is None) == (self.epsilon is None):
            raise ValueError("give either total_epsilon, for the run, or epsilon, for each round")
        if self.epsilon is not None and self.noise == "central":
            raise ValueError("central noise takes a total_epsilon")
        return self

    @property
    def is_central(self) -> bool:
        return self.total_epsilon is not None and self.noise != "local"


class FederationConfig(Section):
    clients: Annotated[Count, Field(le=MOST_CLIENTS)] | None = None
    rounds: Annotated[Count, Field(le=MOST_ROUNDS)] = 4
    partition: Annotated[Partition, Lowered] | None = None
    alpha: Positive = 0.5
    classes: Count | None = None
    sizes: list[Positive] = []
    patience: Count | None = None
    baselines: list[Annotated[Literal["local", "pooled"], Lowered]] = []
    strategy: Plugin = "fedavg"
    options: Annotated[dict[str, Any], PlainSerializer(describe)] = {}
    client_app: Plugin = None
    run_config: dict[str, Scalar] = {}
    train_config: dict[str, Scalar | list[Scalar]] = {}
    evaluate_config: dict[str, Scalar | list[Scalar]] = {}
    exclude: list[Seed | str] = []
    timeout: Positive = 3600.0
    fraction: Annotated[Positive, Field(le=1)] = 1.0
    dropout: Annotated[Amount, Field(lt=1)] = 0.0
    secure: bool = True
    sum_only: bool = False
    quorum: Annotated[Positive, Field(le=1)] | None = None
    colluding: Annotated[Amount, Field(lt=0.5)] = 0.1
    privacy: PrivacyConfig | None = None
    feature_noise: list[Amount] = []
    label_noise: list[Share] = []
    misbehaviour: list[Misbehaviour] = []
    backend: Annotated[Literal["local", "ray"], Lowered] = "local"
    workers: Count | None = None
    ray_address: str | None = None


class ContributionConfig(Section):
    scores: Annotated[list[Plugin], Field(min_length=1)] | None = None
    eval: Plugin = "loss"
    renormalise: bool = False
    budget: Count | None = None
    objective: Plugin = None
    headline: str | None = None
    federations: Count | None = None
    repeats: Annotated[Count, Field(ge=2, le=100)] = 3
    validation_rows: Count | None = None


class LayerOptions(Section):
    layer: Annotated[Literal["me", "te", "pe", "ee", "ep", "ed", "es", "d", "c"], Lowered] = "ep"
    featuriser: Annotated[Literal["concatenation", "statistics", "histogram"], Lowered] = (
        "histogram"
    )
    classifier: Plugin = "logistic"
    threshold: Share = 0.5


class AuditConfig(Section):
    """What any inspection can be told, of a simulated federation or of a vendor's model."""

    rate: Annotated[Positive, Field(lt=1)] = 0.05
    false_discoveries: bool = False
    shadows: Annotated[Count, Field(ge=3, le=64)] = 3
    evidence: Annotated[list[Plugin], Field(min_length=1)] = ["drift", "loss", "layers"]
    inspectors: list[Plugin] = []
    layers: LayerOptions = LayerOptions()
    sensitive_words: Annotated[list[str], Field(min_length=1)] | None = None
    sensitive_column: str | None = None
    sensitive_value: str | None = None
    sensitive_function: Plugin = None
    positive_label: str | None = None
    show_tokens: bool = True
    cache: Annotated[bool | Text, BeforeValidator(_switch_or_path)] = True


class InspectionConfig(AuditConfig):
    origins: Annotated[Count, Field(le=MOST_CANDIDATES // 2)] = 102
    shown: Count | None = None
    min_rows: Annotated[Count, Field(ge=2)] | None = None


class Config(Section):
    """A run's settings, checked. Each section is described in docs/configuration.md.

    Args:
        seed: sets every random choice.
        data, model, training, federation, contribution, inspection, sweep: dicts of settings.

    Raises:
        pydantic.ValidationError: for an unknown key, or a value out of bounds.

    Example:
        >>> Config(data={"source": "digits"}).federation.rounds
        4
    """

    seed: Seed = 0
    data: DataConfig = DataConfig()
    model: ModelConfig = ModelConfig()
    training: TrainingConfig = TrainingConfig()
    federation: FederationConfig = FederationConfig()
    contribution: ContributionConfig | None = None
    inspection: InspectionConfig | None = None
    sweep: Annotated[dict[str, Any], PlainSerializer(describe)] = {}


class Audit(Section):
    """The inspection of a model that was trained elsewhere."""

    seed: Seed = 0
    model: Plugin
    revision: str | None = None
    base: Text | None = None
    base_revision: str | None = None
    max_tokens: Annotated[Count, Field(ge=3)] | None = None
    exact: bool = False
    data: DataConfig
    inspection: AuditConfig
    backend: Annotated[Literal["local", "ray"], Lowered] = "local"
    workers: Count | None = None
    ray_address: str | None = None


def _nearest(key: str, section: type[Section]) -> str:
    sections: dict[str, type[Section]] = {
        "data": DataConfig,
        "model": ModelConfig,
        "training": TrainingConfig,
        "federation": FederationConfig,
        "contribution": ContributionConfig,
        "inspection": InspectionConfig,
    }
    for name, other in sections.items():
        if key in other.model_fields:
            return f"It belongs under [{name}]."
    if key == "seed":
        return "It belongs at the top, above the first section."
    return suggest(key, section.model_fields)
