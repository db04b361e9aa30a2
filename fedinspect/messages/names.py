"""The names that our strategies and our mods agree on, and the version of their protocol."""

from enum import StrEnum

VERSION = 3
"""Every request and answer of ours carries it, and either side refuses another."""

ARRAYS, CONFIG, METRICS = "arrays", "config", "metrics"
EXAMPLES, ROUND = "num-examples", "server-round"
MEAN_EXAMPLES = "mean-examples"
"""In a train config: the mean of the round's clients' examples, where those weigh the updates."""
LEGACY_METRICS = "legacy-metrics"

SECURE = "secagg"
"""The record that carries a step of secure aggregation."""
WRAPPED = "secagg."
"""What starts the other records' keys in the first step. An app without the mod finds no model
there, and so sends no update in the clear."""
QUERY, ANSWER = "fedinspect.query", "fedinspect.answer"
"""The records of a question to `ScoreMod`, and of its answer."""
BEFORE, AFTER = "fedinspect.before", "fedinspect.after"
"""The round's two models, in such a question."""

TRANSIENT = "fedinspect."
"""What starts the keys of a client's state that last one round and are never stored."""
UPDATE, GRADIENT = f"{TRANSIENT}update", f"{TRANSIENT}gradient"
TRUE_REPORT = f"{TRANSIENT}report"
CONSENT = f"{TRANSIENT}consent"
"""What `ScoreMod` tells `SecureMod` of the node's wishes."""
NUMBERS_GIVEN = "scores.numbers-given"
SPENT = "privacy.spent"
"""A node's account of its local noise, in its state and in its replies."""
WAS_CLIPPED = "norm_bit"
"""The metric that says whether an update was clipped, by Flower's name for it."""
DROPPED_OUT, SILENT = "dropped out", "it did not answer in time"


class Stage(StrEnum):
    """The steps of a secure sum, in order."""

    KEYS = "keys"
    SHARES = "shares"
    CHECK = "check"
    UPLOAD = "upload"
    UNMASK = "unmask"
    PROJECT = "project"
    END = "end"
    """For a node that still holds something when the round is over."""


class Question(StrEnum):
    """What a server may ask `ScoreMod`."""

    REPORT = "report"
    GRADIENT = "gradient"


def check_version(record: object, whose: str) -> str | None:
    """Why a record of ours can't be read, if it is of another version."""
    version = record.get("version", 1) if hasattr(record, "get") else None
    if version == VERSION:
        return None
    return f"{whose} speaks version {version} of the protocol, not {VERSION}: upgrade the older one"
