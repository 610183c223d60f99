"""Measures how the time and memory of `keras-constraints check` grow with the rows.

Fails if ten times the rows take over 12 times as long, or 2 GB. Needs Linux or macOS.
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_TIME_RATIO, MAX_BYTES = 12, 2 * 10**9
GROUP_SIZE, NUM_LABELS, ROWS_PER_PAIR = 4, 100, 5


def write_table(path: Path, num_rows: int) -> None:
    """Has no split column, so that `check` must also work out the split."""
    draw = random.Random(0)
    words = [f"word{number}" for number in range(5000)]
    operations = [f"operation{number}" for number in range(50)]
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["id", "text", "label", "group", "operations"])
        for row in range(num_rows):
            group, place = divmod(row, GROUP_SIZE)
            if not place:
                tags = "|".join(draw.sample(operations, 3))
            text = " ".join(draw.choices(words, k=10)) + ", café?"
            label = f"label{group % NUM_LABELS}" if draw.random() < 0.8 else ""
            writer.writerow([f"{row:07}", text, label, f"group{group}", tags])


def write_pairs(path: Path, num_rows: int) -> None:
    draw = random.Random(1)
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["first", "second", "relation"])
        for _ in range(num_rows // ROWS_PER_PAIR):
            first, second = (f"{draw.randrange(num_rows):07}" for _ in range(2))
            relation = "equivalent" if draw.random() < 0.1 else "entails"
            writer.writerow([first, second, relation])


def measure(num_rows: int) -> tuple[float, int]:
    """The seconds and peak bytes of the whole command, start-up included."""
    with tempfile.TemporaryDirectory() as folder:
        table, pairs = Path(folder, "table.csv"), Path(folder, "pairs.csv")
        write_table(table, num_rows)
        write_pairs(pairs, num_rows)
        command = [sys.executable, "-m", "keras_constraints", "check", str(table)]
        command += ["--pairs", str(pairs), "--json"]
        report = Path(folder, "report.json")
        with report.open("wb") as output:
            start = time.perf_counter()
            process = subprocess.Popen(command, stdout=output)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        if status or json.loads(report.read_bytes())["rows"] != num_rows:
            sys.exit(f"`check` failed on {num_rows:,} rows.")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(
        f"{num_rows:>9,} rows: {seconds:.1f} s "
        f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {peak / 1e9:.2f} GB",
        flush=True,
    )
    return seconds, peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="the larger size")
    num_rows = parser.parse_args().rows
    small_seconds, _ = measure(num_rows // 10)
    seconds, peak = measure(num_rows)
    ratio = seconds / small_seconds
    print(f"time ratio: {ratio:.1f} (at most {MAX_TIME_RATIO})")
    return int(ratio > MAX_TIME_RATIO or peak >= MAX_BYTES)


if __name__ == "__main__":
    sys.exit(main())
