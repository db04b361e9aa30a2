"""What must stay the same for stopped work to be continued."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedinspect.config import Config
from fedinspect.config_file import dotted
from fedinspect.data.table import Table
from fedinspect.errors import InputError

# Where a run happens, and where its files lie, don't change what it computes.
_FREE_TO_CHANGE = (
    "federation.backend",
    "federation.workers",
    "federation.ray_address",
    "data.path",
    "data.source",
    "inspection.cache",
)


def fingerprint(config: Config, tables: Iterable[Table]) -> dict[str, Any]:
    settings = dotted(config.model_dump(mode="json"))
    parts = [
        p
        for t in tables
        for p in (t.labels, t.texts, t.features, t.origins, t.clients, t.groups, t.validates)
    ]
    kept = {key: value for key, value in settings.items() if key not in _FREE_TO_CHANGE}
    return kept | {"the data": digest(*(part for part in parts if part is not None))}


def check_unchanged(folder: Path, then: dict[str, Any], now: dict[str, Any]) -> None:
    for key in {**now, **then}:
        if then.get(key) != now.get(key):
            how = "" if " " in key else f" from {then.get(key)!r} to {now.get(key)!r}"
            raise InputError(f"{folder} can't be resumed: {key} has changed{how}.")


def digest(*parts: Any) -> str:
    """Of arrays and frames."""
    total = hashlib.sha256()
    for part in parts:
        if isinstance(part, pd.DataFrame) or part.dtype == object:
            part = pd.util.hash_pandas_object(pd.DataFrame(part), index=False).to_numpy()
        total.update(np.ascontiguousarray(part).data)
    return total.hexdigest()
