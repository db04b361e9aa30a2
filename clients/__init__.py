"""Flower clients and mods: the client's half of each protocol, and clients that misbehave."""

from .local_data import local_rows
from .secure import SecureMod, secure_mod

__all__ = ["SecureMod", "local_rows", "secure_mod"]
