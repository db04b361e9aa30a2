"""Flower strategies: the server's half of each protocol."""

from .legacy import LegacyAdapter
from .secure import SecureAggregation

__all__ = ["LegacyAdapter", "SecureAggregation"]
