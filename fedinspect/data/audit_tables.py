"""An auditor's tables: the candidates' rows and the proxies', checked against each other."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import Audit
from fedinspect.config.limits import MOST_CANDIDATES
from fedinspect.data.files.reading import frame_sheet, read_sheet
from fedinspect.data.files.sheet import Sheet, missing_column
from fedinspect.data.files.texts import read_text_folder
from fedinspect.data.labels import Labels, sorted_classes
from fedinspect.data.objects import as_frame
from fedinspect.data.table import Table, table_from_sheet
from fedinspect.errors import InputError
from fedinspect.versions import sha256_of

_NO_LABELS = ("",)


@dataclass(frozen=True)
class AuditTables:
    candidates: Table
    proxy: Table | None
    """An exact inspection may have none."""
    truth: Table | None = None
    """The real training rows. Only the measurement of an inspection may look at them."""
    preferred: Array | None = None
    """Proxy origins known to be like the candidates, and so best for calibration."""
    hashes: dict[str, str] = field(default_factory=dict)

    @property
    def proxies(self) -> Table:
        assert self.proxy is not None
        return self.proxy

    @property
    def labelled(self) -> bool:
        return has_labels(self.candidates) and has_labels(self.proxies)

    @property
    def skipped(self) -> dict[str, int]:
        tables = {"candidates": self.candidates, "proxies": self.proxy}
        counts = {name: table.skipped for name, table in tables.items() if table is not None}
        return {f"{why} in the {name}": n for name, own in counts.items() for why, n in own.items()}

    def with_classes(self, classes: Sequence[str]) -> dict[str, Any]:
        """Those of its tables that have labels, with them in that order."""
        tables = {"candidates": self.candidates, "proxy": self.proxy, "truth": self.truth}
        return {k: t.with_classes(classes) for k, t in tables.items() if t and has_labels(t)}


def has_labels(table: Table) -> bool:
    return table.classes != _NO_LABELS


def load_audit_tables(candidates: Any, proxy: Any, truth: Any, audit: Audit) -> AuditTables:
    if proxy is None and not audit.exact:
        raise InputError(
            "Give proxies: rows of origins that you know were not used. Only --exact, which asks "
            "about the candidates' very rows, can do without."
        )
    sources = {"the candidates": candidates, "the proxies": proxy, "the true training rows": truth}
    asked, known, real = (None if s is None else _load(s, n, audit) for n, s in sources.items())
    assert asked is not None
    hashes = _hash("candidates", candidates, asked) | _hash("proxies", proxy, known)
    if (count := pd.Index(asked.origins).nunique()) > MOST_CANDIDATES:
        raise InputError(f"{asked.name} has {count:,} origins; the limit is {MOST_CANDIDATES:,}.")
    # A repeat within an origin would count twice, and one among proxies would reach a shadow.
    repeats = pd.DataFrame({"origin": asked.origins, "text": asked.texts}).duplicated().to_numpy()
    asked = asked.without(repeats, "repeated texts")
    if known is not None:
        if not audit.exact:  # there, an owner's unpublished rows make the best proxies
            _check_pair(asked, known)
        known = known.without_repeated_texts()
        shared = pd.Series(known.texts).isin(asked.texts).to_numpy()
        if shared.all():
            raise InputError(f"Every text of {known.name} is also among the candidates'.")
        known = known.without(shared, "texts of candidates")
    tables = AuditTables(asked, known, real, hashes=hashes)
    classes = {name for t in (asked, known, real) if t and has_labels(t) for name in t.classes}
    return AuditTables(**vars(tables) | tables.with_classes(sorted_classes(classes)))


def _load(source: Any, name: str, audit: Audit) -> Table:
    if isinstance(source, Table):
        return source
    config = audit.data.model_copy(update={"task": "classification"})
    # Columns that the user hasn't named may be missing.
    optional = ["label", *["origin"] * audit.exact]
    optional = [key for key in optional if getattr(config, key) == key]
    wanted = [getattr(config, key) for key in ("text", "origin") if key not in optional]
    sheet: Sheet
    if not isinstance(source, str | Path):
        sheet = frame_sheet(name, as_frame(source), config.ignore)
    elif (path := Path(source).expanduser()).is_dir():
        sheet = read_text_folder(path, config)
    else:
        sheet = read_sheet(path, wanted, config)
    if "origin" in optional and not sheet.has("origin"):
        sheet.add("origin", Path(sheet.name).name)
    for column in (one for one in wanted if not sheet.has(one)):
        raise missing_column(sheet.name, column, list(sheet.cells.columns))
    labels = None
    if audit.exact or ("label" in optional and not sheet.has("label")):
        labels = Labels("classification", np.zeros(len(sheet.cells), int), _NO_LABELS)
    return table_from_sheet(sheet, config, audit.inspection.sensitive_column, labels)


def _check_pair(asked: Table, known: Table) -> None:
    if len(both := pd.Index(asked.origins).unique().intersection(pd.Index(known.origins))):
        raise InputError(
            f"The origin {both[0]!r} is in both {asked.name} and {known.name}"
            f"{f' (as are {len(both) - 1} more)' if len(both) > 1 else ''}. "
            "Proxies must be known not to be members: remove it from one of them."
        )
    if has_labels(asked) and has_labels(known) and not set(asked.classes) & set(known.classes):
        raise InputError(
            f"{asked.name} has the labels {list(asked.classes)} and {known.name} has "
            f"{list(known.classes)}. Spell them alike."
        )


def _hash(role: str, source: Any, table: Table | None) -> dict[str, str]:
    """Of a file's bytes, or else of the JSON of its sorted pairs of origin and text."""
    if table is None:
        return {}
    if isinstance(source, str | Path) and (path := Path(source).expanduser()).is_file():
        return {f"{role}: {path.name}": sha256_of(path)}
    pairs = sorted(zip(np.asarray(table.origins), np.asarray(table.texts), strict=True))
    return {f"{role}: origins and texts": hashlib.sha256(json.dumps(pairs).encode()).hexdigest()}
