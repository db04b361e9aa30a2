"""Running inspectors, ours and users', and gathering what they find."""

import json
from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from fedinspect import plugins
from fedinspect.config import AuditConfig
from fedinspect.data.table import Table
from fedinspect.errors import InputError
from fedinspect.inspection.case import Case
from fedinspect.results.inspection import Inspection

_ALWAYS = ("membership", "diversity", "fairness")


class Inspector(Protocol):
    """It may also have `check(config, table)`, to refuse bad settings before any training."""

    def inspect(self, case: Case) -> Mapping[str, Any]:
        """Plain values by name. Under "origins" may stand columns with a value by candidate."""


def load_inspectors(config: AuditConfig, table: Table) -> dict[str, Inspector]:
    inspectors = plugins.load_each("inspectors", [*_ALWAYS, *config.inspectors])
    for name, inspector in inspectors.items():
        if not hasattr(inspector, "inspect"):
            raise InputError(f"The inspector {name!r} needs a method `inspect(case)`.")
        if hasattr(inspector, "check"):
            inspector.check(config, table)
    return inspectors


def run_inspectors(inspectors: dict[str, Inspector], case: Case) -> Inspection:
    case.columns["origin"] = np.array(case.names, object)
    for name, inspector in inspectors.items():
        case.findings[name] = found = dict(inspector.inspect(case))
        for key, values in found.pop("origins", {}).items():
            if len(values) != len(case.names) or key in case.columns:
                raise InputError(
                    f"The inspector {name!r} must give the column {key!r} a name of its own and "
                    f"a value for each of the {len(case.names)} candidates."
                )
            case.columns[key] = np.asarray(values)
    columns = {key: _plain(values) for key, values in case.columns.items()}
    skipped = case.tables.skipped
    if beyond := len(case.tables.candidates) - int(case.plan.sizes.sum()):
        skipped["candidates' rows beyond a bag size that the proxies can match"] = beyond
    if spare := len(case.tables.proxies) + int(case.plan.sizes.sum()) - len(case.candidates.corpus):
        skipped["proxy rows that weren't needed"] = spare
    return Inspection.model_validate(
        {
            **case.audited.described(),
            **{name: case.findings[name] for name in _ALWAYS},
            "plugins": {
                name: _plain(v) for name, v in case.findings.items() if name not in _ALWAYS
            },
            "skipped": skipped,
            "origins": [
                dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
            ],
        }
    )


def _plain(value: Any) -> Any:
    """As it will come back from JSON, with None for NaN."""
    text = json.dumps(
        value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
    )
    return json.loads(text, parse_constant=lambda _: None)
