"""Prints scores over seeds as Markdown tables, and puts those in the docs."""

import argparse
import statistics
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[3] / "docs"


def add_seeds(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seeds", type=int, default=3, help="default: %(default)s")


def add_update_docs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--update-docs", action="store_true", help="replace the table in the docs too"
    )


def mean_std(values: Iterable[Any], digits: int = 1) -> str:
    """Formats the mean, and the standard deviation if there are several values."""
    numbers = [float(value) for value in values]
    mean = f"{statistics.mean(numbers):.{digits}f}"
    return f"{mean} ± {statistics.stdev(numbers):.{digits}f}" if numbers[1:] else mean


def percent(shares: Iterable[Any]) -> str:
    """Formats shares from 0 to 1 as `mean_std` does, in percent."""
    return mean_std(100 * share for share in shares)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Prints each row as soon as it is computed, and returns the whole table."""
    lines = []
    for part in [header, ["---"] * len(header)], rows:
        for row in part:
            lines.append(f"| {' | '.join(map(str, row))} |")
            print(lines[-1], flush=True)
    print()
    return "\n".join(lines)


def page_with(mark: str) -> Path:
    """Finds the page of the docs that has the comment `<!-- mark -->`."""
    for page in sorted(DOCS.rglob("*.md")):
        if f"<!-- {mark} -->\n\n" in page.read_text("utf-8"):
            return page
    sys.exit(f"No page in {DOCS} has `<!-- {mark} -->`. Put that above the table.")


def update_docs(mark: str, table: str) -> None:
    """Replaces the table that follows `<!-- mark -->` in the docs."""
    page = page_with(mark)
    before, comment, rest = page.read_text("utf-8").partition(f"<!-- {mark} -->\n\n")
    _, gap, after = rest.partition("\n\n")
    page.write_text(before + comment + table + (gap or "\n") + after, "utf-8")
