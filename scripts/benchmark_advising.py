"""Runs `advising.py` by each of its methods over several seeds, and prints a table."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

METHODS = ("baseline", "augment", "soft", "full")


def run(table: Path, method: str, seed: int) -> list[float]:
    """The test accuracy and the share of paraphrases that agree, in percent."""
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, str(Path(__file__).with_name("advising.py"))]
        command += [str(table), f"--out={out}", f"--method={method}", f"--seed={seed}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return [float(n) for n in re.findall(r"^test .*: ([\d.]+)%$", done.stdout, re.M)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--seeds", type=int, default=3, help="at least 2")
    args = parser.parse_args()
    if args.seeds < 2:
        parser.error("--seeds must be at least 2, to give a standard deviation.")
    print("| method | test accuracy | paraphrases that agree |\n|---|---|---|")
    for method in METHODS:
        runs = [run(args.table, method, seed) for seed in range(args.seeds)]
        cells = [
            f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"
            for values in zip(*runs, strict=True)
        ]
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
