"""Lists the benchmarks, or runs one by name. Start it in the repository's root.

A benchmark is a module in accuracy/, or speed/main.py. The first line of its docstring
is listed here, and its `main(parser)` adds its arguments to the parser and runs it.
"""

import argparse
import ast
import importlib
import sys
from pathlib import Path

PROGRAM = "python -m scripts.benchmarks"
BENCHMARKS = {
    path.stem.replace("_", "-"): path
    for path in sorted(Path(__file__).with_name("accuracy").glob("[!_]*.py"))
} | {"speed": Path(__file__).with_name("speed") / "main.py"}


def description(path: Path) -> str:
    """Reads a module's docstring without importing it, which can take seconds."""
    return ast.get_docstring(ast.parse(path.read_bytes())) or ""


def listing() -> str:
    lines = [f"usage: {PROGRAM} NAME [--help] [ARGUMENT ...]", ""]
    for name, path in BENCHMARKS.items():
        lines.append(f"{name:<17}{description(path).splitlines()[0]}")
    return "\n".join(lines)


def main() -> int | str | None:
    name = sys.argv.pop(1) if sys.argv[1:] else "--help"
    if name in ("-h", "--help"):
        print(listing())
        return 0
    if name not in BENCHMARKS:
        return f"There is no benchmark {name!r}.\n{listing()}"
    path = BENCHMARKS[name]
    parser = argparse.ArgumentParser(
        prog=f"{PROGRAM} {name}",
        description=description(path),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module = f"scripts.benchmarks.{path.parent.name}.{path.stem}"
    return importlib.import_module(module).main(parser)


if __name__ == "__main__":
    sys.exit(main())
