"""Flower strategies: the server's half of each protocol."""

from .fednova import FedNova
from .legacy import LegacyAdapter
from .personal import FedBN, FedPer, Personal
from .privacy import CentralPrivacy
from .scaffold import Scaffold
from .score_aware import Probation, ScoreAware
from .scored import Scored
from .secure import SecureAggregation

__all__ = [
    "CentralPrivacy",
    "FedBN",
    "FedNova",
    "FedPer",
    "LegacyAdapter",
    "Personal",
    "Probation",
    "Scaffold",
    "ScoreAware",
    "Scored",
    "SecureAggregation",
]
