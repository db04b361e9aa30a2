"""The settings, their defaults and their limits, and the loading of them."""

from fedinspect.config.settings import (
    Audit,
    AuditConfig,
    Config,
    ContributionConfig,
    DataConfig,
    FederationConfig,
    LayerOptions,
    Misbehaviour,
    ModelConfig,
    PrivacyConfig,
    Section,
    TrainingConfig,
)

__all__ = [
    "Audit",
    "AuditConfig",
    "Config",
    "ContributionConfig",
    "DataConfig",
    "FederationConfig",
    "LayerOptions",
    "Misbehaviour",
    "ModelConfig",
    "PrivacyConfig",
    "Section",
    "TrainingConfig",
]
