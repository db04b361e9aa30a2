"""Flower strategies: the server's half of each protocol."""

from .legacy import LegacyAdapter
from .score_aware import Probation, ScoreAware
from .scored import Scored
from .secure import SecureAggregation

__all__ = ["LegacyAdapter", "Probation", "ScoreAware", "Scored", "SecureAggregation"]
