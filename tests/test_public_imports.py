"""The applications use only the library's public names."""

import ast
import importlib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LIBRARY = "keras_constraints"
PUBLIC = [LIBRARY, *(f"{LIBRARY}.{p}" for p in ("experiments", "storage", "tables"))]
PUBLIC += [f"{LIBRARY}.pretrained.{p}" for p in ("block", "cache", "vocabulary")]
PUBLIC += [f"{LIBRARY}.progress"]


def library_names(path):
    """The full name of all that the file imports, or reads off a public module."""
    nodes, imported = list(ast.walk(ast.parse(path.read_bytes()))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported |= {a.asname or a.name: prefix + a.name for a in node.names}
    names = {*imported.values()}
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name(module), name) if module in imported:
                if imported[module] in PUBLIC:
                    names.add(f"{imported[module]}.{name}")
    return {name for name in names if name.partition(".")[0] == LIBRARY}


@pytest.mark.parametrize("application", ["arith", "gqa", "nmn"])
def test_an_application_imports_public_names_only(application):
    public = {*PUBLIC}
    for module in PUBLIC:
        public |= {f"{module}.{n}" for n in importlib.import_module(module).__all__}
    used = {
        (path.relative_to(ROOT).as_posix(), name)
        for path in (ROOT / application).rglob("*.py")
        for name in library_names(path)
    }
    assert used
    assert sorted(use for use in used if use[1] not in public) == []
