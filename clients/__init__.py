"""Flower clients and mods: the client's half of each protocol, and clients that misbehave."""

from .legacy import legacy_mod
from .local_data import local_rows
from .privacy import PrivacyMod
from .scoring import ScoreMod
from .secure import SecureMod, secure_mod

__all__ = ["PrivacyMod", "ScoreMod", "SecureMod", "legacy_mod", "local_rows", "secure_mod"]
