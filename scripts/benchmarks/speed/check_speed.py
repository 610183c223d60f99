"""Measures how the time and memory of `check` grow with a table's rows.

Fails if ten times the rows take over 12 times as long, or 2 GB. Needs Linux or macOS.
"""

import argparse
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from scripts.benchmarks.common.csv_files import write_rows
from scripts.benchmarks.common.timing import Cost, measure

MAX_TIME_RATIO, MAX_BYTES = 12, 2 * 10**9
GROUP_SIZE, NUM_LABELS, ROWS_PER_PAIR = 4, 100, 5


def table_rows(num_rows: int) -> Iterator[list[str]]:
    draw = random.Random(0)
    words = [f"word{number}" for number in range(5000)]
    operations = [f"operation{number}" for number in range(50)]
    for row in range(num_rows):
        group, place = divmod(row, GROUP_SIZE)
        if not place:
            tags = "|".join(draw.sample(operations, 3))
        text = " ".join(draw.choices(words, k=10)) + ", café?"
        label = f"label{group % NUM_LABELS}" if draw.random() < 0.8 else ""
        yield [f"{row:07}", text, label, f"group{group}", tags]


def pair_rows(num_rows: int) -> Iterator[list[str]]:
    draw = random.Random(1)
    for _ in range(num_rows // ROWS_PER_PAIR):
        first, second = (f"{draw.randrange(num_rows):07}" for _ in range(2))
        yield [first, second, "equivalent" if draw.random() < 0.1 else "entails"]


def measure_check(num_rows: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        table, pairs = Path(folder, "table.csv"), Path(folder, "pairs.csv")
        # With no split column, `check` must also work out the split.
        columns = "id", "text", "label", "group", "operations"
        write_rows(table, columns, table_rows(num_rows))
        write_rows(pairs, ["first", "second", "relation"], pair_rows(num_rows))
        cost = measure(
            "-m", "keras_constraints", "check", table, "--pairs", pairs, "--json"
        )
    if json.loads(cost.printed)["rows"] != num_rows:
        sys.exit(f"`check` did not count {num_rows:,} rows.")
    print(
        f"{num_rows:>9,} rows: {cost.seconds:.1f} s ({cost.cpu:.1f} s of CPU), "
        f"{cost.peak / 1e9:.2f} GB",
        flush=True,
    )
    return cost


def main(parser: argparse.ArgumentParser) -> int:
    parser.add_argument("--rows", type=int, default=1_000_000, help="the larger size")
    num_rows = parser.parse_args().rows
    small, large = measure_check(num_rows // 10), measure_check(num_rows)
    ratio = large.seconds / small.seconds
    print(f"time ratio: {ratio:.1f} (at most {MAX_TIME_RATIO})")
    return int(ratio > MAX_TIME_RATIO or large.peak >= MAX_BYTES)
