"""Runs training commands of `python -m nmn` over several seeds.

Example: nmn-training "geoqa DIR" "geoqa DIR --layouts fixed" --results runs.json
"""

import argparse
import json
import shlex
from pathlib import Path
from typing import Any

from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.running import cached, command


def run(words: list[str], results: Path) -> dict[str, Any]:
    """Returns the command's JSON, from `results` if an earlier call left it there."""
    return cached(
        results, shlex.join(words), lambda: json.loads(command("nmn", *words, "--json"))
    )


def summarize(scores: list[dict[str, Any]]) -> str:
    shares = [score["accuracy"] for score in scores]
    each = ", ".join(f"{100 * share:.1f}" for share in shares)
    return f"{reporting.percent(shares)} ({each})"


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("commands", nargs="+", help="each in quotes, without --seed")
    parser.add_argument(
        "--results", type=Path, required=True, help="keeps finished runs, to resume"
    )
    reporting.add_seeds(parser)
    args = parser.parse_args()
    for line in args.commands:
        words = shlex.split(line)
        runs = [run([*words, f"--seed={n}"], args.results) for n in range(args.seeds)]
        summary = f"{line}: test {summarize(runs)}"
        for other in "validation", "wrong_images":
            if other in runs[0]:
                summary += f", {other} {summarize([r[other] for r in runs])}"
        print(summary, flush=True)
