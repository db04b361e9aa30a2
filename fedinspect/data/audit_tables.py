"""An auditor's tables: the candidates' rows and the proxies', checked against each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedinspect.arrays import Array
from fedinspect.config import Audit
from fedinspect.config.limits import MOST_CANDIDATES
from fedinspect.data.files.reading import read_sheet
from fedinspect.data.labels import sorted_classes
from fedinspect.data.objects import table_from_object
from fedinspect.data.table import Table, table_from_sheet, wanted_columns
from fedinspect.errors import InputError


@dataclass(frozen=True)
class AuditTables:
    candidates: Table
    proxy: Table
    truth: Table | None = None
    """The real training rows. Only the measurement of an inspection may look at them."""
    preferred: Array | None = None
    """Proxy origins known to be like the candidates, and so best for calibration."""


def load_audit_tables(candidates: Any, proxy: Any, truth: Any, audit: Audit) -> AuditTables:
    def load(source: Any, name: str) -> Table:
        config, group = audit.data, audit.inspection.sensitive_column
        config = config.model_copy(update={"task": "classification"})
        if not isinstance(source, str | Path):
            return table_from_object(source, config, group, name)
        sheet = read_sheet(Path(source).expanduser(), wanted_columns(config), config)
        return table_from_sheet(sheet, config, group)

    asked, known = load(candidates, "the candidates"), load(proxy, "the proxies")
    origins = pd.Index(asked.origins).unique()
    if len(origins) > MOST_CANDIDATES:
        raise InputError(
            f"{asked.name} has {len(origins):,} origins; the limit is {MOST_CANDIDATES:,}."
        )
    if len(both := origins.intersection(pd.Index(known.origins))):
        raise InputError(
            f"The origin {both[0]!r} is in both {asked.name} and {known.name}"
            f"{f' (as are {len(both) - 1} more)' if len(both) > 1 else ''}. "
            "Proxies must be known not to be members: remove it from one of them."
        )
    if not set(asked.classes) & set(known.classes):
        raise InputError(
            f"{asked.name} has the labels {list(asked.classes)} and {known.name} has "
            f"{list(known.classes)}. Spell them alike."
        )
    if len(known.classes) < 2:
        raise InputError(
            f"{known.name}: every row of column {audit.data.label!r} has the label "
            f"{known.classes[0]!r}. Shadow models need two or more classes."
        )
    # A repeat within an origin would count twice, and one among proxies would reach a shadow.
    repeats = pd.DataFrame({"origin": asked.origins, "text": asked.texts}).duplicated().to_numpy()
    asked = asked.without(repeats, "repeated texts")
    known = known.without_repeated_texts()
    known = known.without(
        pd.Series(known.texts).isin(asked.texts).to_numpy(), "texts of candidates"
    )
    tables = [asked, known, *([] if truth is None else [load(truth, "the true training rows")])]
    classes = sorted_classes({name for table in tables for name in table.classes})
    return AuditTables(*(table.with_classes(classes) for table in tables))  # type: ignore[arg-type]
