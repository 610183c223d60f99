"""Other applications use only the named part of `gqa`."""

import ast
from pathlib import Path

from gqa import api

ROOT = Path(__file__).parents[2]


def imported_names(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from (prefix + alias.name for alias in node.names)


def test_nmn_imports_only_the_names_of_the_api():
    used = {
        name
        for path in (ROOT / "nmn").rglob("*.py")
        for name in imported_names(path)
        if name.partition(".")[0] == "gqa"
    }
    assert used
    assert sorted(used - {f"gqa.api.{name}" for name in api.__all__}) == []
