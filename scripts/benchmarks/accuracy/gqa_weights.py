"""Compares automatic weights with the paper's, on generated GQA data.

Run it again with the same --out to resume.
"""

import argparse
import json
from pathlib import Path

from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.running import command

RECIPE = (
    "--width 32 --word-size 16 --optimizer adam --learning-rate 0.02 --batch-size 64 "
    "--epochs 10 --distill-epochs 2 --steps-per-epoch 500 --no-check --resume"
)
WEIGHTS = {"automatic (the default)": "", "the paper's (`--weight 1`)": "--weight 1"}
CELLS = ("validation", "accuracy"), ("test", "accuracy"), ("test", "consistency")


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("runs/gqa-weights"))
    reporting.add_seeds(parser)
    reporting.add_update_docs(parser)
    args = parser.parse_args()
    data, prepared = args.out / "data", args.out / "prepared.h5"
    if not data.exists():
        command("gqa", "synth", "--images=1000", "--out", data)
    if not prepared.exists():
        command("gqa", "prepare", data, "--min-operation-count=50", "--out", prepared)
    rows = []
    for number, (name, flags) in enumerate(WEIGHTS.items()):
        runs = []
        for seed in range(args.seeds):
            out = args.out / f"weights-{number}-seed-{seed}"
            files = prepared, "--features", data / "objects", "--out", out
            command("gqa", "train", *files, *f"{RECIPE} {flags} --seed {seed}".split())
            runs.append(json.loads((out / "metrics.json").read_bytes()))
        cells = (reporting.percent(r[split][key] for r in runs) for split, key in CELLS)
        rows.append([name, *cells])
    header = ["weights", "validation", "test", "test consistency"]
    table = reporting.print_table(header, rows)
    if args.update_docs:
        reporting.update_docs("gqa", table)
