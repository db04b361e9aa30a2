"""The names that our strategies and our clients agree on."""

from enum import StrEnum

from flwr.app import MessageType

ARRAYS, CONFIG, METRICS = "arrays", "config", "metrics"
EXAMPLES, ROUND = "num-examples", "server-round"
LEGACY_METRICS = "legacy-metrics"

SECURE = "secagg"
"""The record that carries a step of secure aggregation."""
REPORT = f"{MessageType.QUERY}.report"
GRADIENT = f"{MessageType.QUERY}.gradient"

TRANSIENT = "fedinspect."
"""What starts the keys of a client's state that last one round and are never stored."""
UPDATE = f"{TRANSIENT}update"
TRUE_REPORT = f"{TRANSIENT}report"
DROPPED_OUT = "dropped out"


class Stage(StrEnum):
    KEYS = "keys"
    SHARES = "shares"
    UPLOAD = "upload"
    UNMASK = "unmask"
    PROJECT = "project"
