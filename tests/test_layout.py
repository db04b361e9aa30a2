"""The experiments show what users can do. `.ci/run` holds the package's own layout."""

import ast

from tiny import ROOT


def test_experiments_import_no_private_names():
    imported = [
        f"{getattr(node, 'module', '')}.{alias.name}"
        for file in (ROOT / "experiments").rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    assert "fedinspect.strategies.Scored" in imported
    assert [name for name in imported if "._" in name] == []
