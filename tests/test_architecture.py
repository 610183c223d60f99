"""Imports run one way, as docs/architecture.md draws them, and the source is small."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT, LIBRARY = Path(__file__).parents[1], "keras_constraints"
APPLICATIONS = ["arith", "gqa", "nmn"]
MAX_FILE_LINES, MAX_LINES = 500, 35_000


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(
        ".__init__"
    )


SOURCES = {
    module_name(path): path.read_text("utf-8")
    for package in [LIBRARY, *APPLICATIONS]
    for path in (ROOT / package).rglob("*.py")
}
TREES = {module: ast.parse(source) for module, source in SOURCES.items()}
LINES = {module: source.count("\n") for module, source in SOURCES.items()}


def imports(module):
    """Ours only, including those within functions or for type checking."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in TREES)
        elif isinstance(node, ast.ImportFrom) and node.module in TREES:
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in TREES else node.module for name in inner)


def levels():
    """Each package's line in the page's drawing, counted from the top."""
    page = (ROOT / "docs" / "architecture.md").read_text("utf-8")
    lines = page.split("```")[1].strip().splitlines()
    return {
        name: number
        for number, line in enumerate(lines)
        for name in re.findall(r"(\w+)(?:/|\.py)(?=\s)", line[:32] + " ")
    }


def package_of(module):
    parts = module.split(".")
    return parts[1] if parts[0] == LIBRARY and len(parts) > 1 else parts[0]


def test_no_modules_import_each_other_in_a_circle():
    graph = {module: set(imports(module)) - {module} for module in TREES}
    assert sum(map(len, graph.values())) > len(graph)
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize(
    "package", sorted({*map(package_of, TREES)} - {LIBRARY, "__main__"})
)
def test_each_package_imports_only_from_below(package):
    level = levels()
    assert package in level, f"Add {package} to the drawing in docs/architecture.md."
    upward = [
        f"{module} imports {other}"
        for module in TREES
        for other in imports(module)
        if package_of(module) == package
        # The library's `__init__` only lists the public names.
        and package_of(other) not in (package, LIBRARY)
        and level[package_of(other)] <= level[package]
    ]
    assert not upward


def test_no_source_file_is_too_long():
    too_long = {module: n for module, n in LINES.items() if n > MAX_FILE_LINES}
    assert not too_long, "Split these by job."


def test_the_packages_stay_within_their_size():
    assert sum(LINES.values()) <= MAX_LINES
