"""Runs the example scripts/advising.py by each of its methods, over several seeds."""

import argparse
import re
import tempfile
from pathlib import Path

from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.timing import measure

METHODS = ("baseline", "augment", "soft", "full")


def run(table: Path, method: str, seed: int) -> list[str]:
    """Returns the test accuracy and the share of paraphrases that agree, in percent."""
    with tempfile.TemporaryDirectory() as out:
        flags = f"--out={out}", f"--method={method}", f"--seed={seed}"
        printed = measure("-m", "scripts.advising", table, *flags).printed
    return re.findall(r"^test .*: ([\d.]+)%$", printed, re.M)


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path)
    reporting.add_seeds(parser)
    args = parser.parse_args()

    def row(method: str) -> list[str]:
        runs = [run(args.table, method, seed) for seed in range(args.seeds)]
        return [method, *map(reporting.mean_std, zip(*runs, strict=True))]

    header = ["method", "test accuracy", "paraphrases that agree"]
    reporting.print_table(header, map(row, METHODS))
