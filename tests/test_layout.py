"""Each part of the package imports only what it may know of."""

import ast

import pytest
from tiny import ROOT

KERAS = ["keras", "tensorflow", "jax", "fedinspect.models"]
PLUG_INS = ["fedinspect.strategies", "fedinspect.clients"]
FORBIDDEN = {
    "fedinspect": PLUG_INS,
    "fedinspect/data": ["flwr", *KERAS],
    "fedinspect/models": ["flwr", "ray", "fedinspect.federation", "fedinspect.workers"],
    "fedinspect/secagg": ["flwr", *KERAS],
    "fedinspect/workers": ["flwr", "fedinspect.contribution", "fedinspect.inspection"],
    "fedinspect/federation": [
        "fedinspect.contribution",
        "fedinspect.inspection",
        "fedinspect.simulation",
    ],
    "fedinspect/contribution": ["flwr", "fedinspect.federation", *KERAS],
    "fedinspect/inspection": ["flwr", "fedinspect.federation", "fedinspect.contribution"],
    "fedinspect/report": [
        "flwr",
        "fedinspect.simulation",
        "fedinspect.contribution",
        "fedinspect.inspection",
        *KERAS,
    ],
    "strategies": ["fedinspect.clients", *KERAS],
    "clients": ["fedinspect.strategies"],
}


def imported(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((file.name, f"{start}{alias.name}.") for alias in node.names)


@pytest.mark.parametrize("folder", FORBIDDEN)
def test_imports_keep_to_the_layout(folder):
    found = list(imported(folder))
    assert found
    assert [
        pair
        for pair in found
        if pair[1].startswith(tuple(f"{name}." for name in FORBIDDEN[folder]))
    ] == []


def test_experiments_use_no_private_names():
    assert [pair for pair in imported("experiments") if "._" in pair[1]] == []
