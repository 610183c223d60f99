"""Runs training commands of `python -m nmn` over several seeds.

Example: benchmark_nmn.py "geoqa DIR" "geoqa DIR --layouts fixed" --results runs.json
"""

import argparse
import contextlib
import io
import json
import shlex
import statistics
import sys
from pathlib import Path
from typing import Any

from keras_constraints.storage import staged_file
from nmn.command.main import main as nmn


def run(words: list[str], results: Path) -> dict[str, Any]:
    """The command's JSON, from `results` if an earlier call left it there."""
    done = json.loads(results.read_bytes()) if results.exists() else {}
    key = shlex.join(words)
    if key not in done:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if status := nmn([*words, "--json"]):
                sys.exit(status)
        done[key] = json.loads(printed.getvalue())
        with staged_file(results) as scratch:
            scratch.write_text(json.dumps(done, indent=1), "utf-8")
    return done[key]


def summarize(scores: list[dict[str, Any]]) -> str:
    values = [100 * score["accuracy"] for score in scores]
    each = ", ".join(f"{value:.1f}" for value in values)
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f} ({each})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="+", help="each in quotes, without --seed")
    parser.add_argument("--seeds", type=int, default=3, help="at least 2")
    parser.add_argument(
        "--results", type=Path, required=True, help="keeps finished runs, to resume"
    )
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("--seeds must be at least 2, to give a standard deviation.")
    for command in args.commands:
        words = shlex.split(command)
        runs = [run([*words, f"--seed={n}"], args.results) for n in range(args.seeds)]
        line = f"{command}: test {summarize(runs)}"
        for other in "validation", "wrong_images":
            if other in runs[0]:
                line += f", {other} {summarize([r[other] for r in runs])}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
