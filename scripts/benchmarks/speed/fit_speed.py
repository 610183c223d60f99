"""Times the whole `fit` command, beside the import of TensorFlow."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np

from scripts.benchmarks.common.timing import add_options, measure, show

ROOT = Path(__file__).resolve().parents[3]
IMPORT, SMALL, OURS, EARLIER = "import", "support.csv", "table", "table, earlier"


def compare(args: argparse.Namespace, out: str) -> None:
    def fit(table: Path, name: str) -> list[object]:
        options = ["--out", Path(out, name), "--overwrite"]
        return ["-m", "keras_constraints", "fit", table.resolve(), *options]

    # `python -m` finds the package in the folder that it is started in.
    commands: dict[str, tuple[Path, list[object]]] = {
        IMPORT: (ROOT, ["-c", "import tensorflow"]),
        SMALL: (ROOT, fit(ROOT / "examples/support.csv", "small")),
        OURS: (ROOT, fit(args.table, "ours")),
    }
    if args.earlier:
        commands[EARLIER] = args.earlier, fit(args.table, "earlier")
    seconds = {name: np.zeros(args.rounds) for name in commands}
    for number in range(args.rounds):
        for name, (folder, words) in commands.items():
            with contextlib.chdir(folder):
                cost = measure(*words)
            seconds[name][number] = cost.cpu if args.cpu_time else cost.seconds
    for name, times in seconds.items():
        show(f"{name}, seconds", times, ".1f")
    show(f"{SMALL} less two imports", seconds[SMALL] - 2 * seconds[IMPORT], ".1f")
    if args.earlier:
        show("the table's time over the earlier", seconds[OURS] / seconds[EARLIER])


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="such as advising/questions.csv")
    parser.add_argument("--earlier", type=Path, help="a checkout of another release")
    add_options(parser, rounds=3)
    with tempfile.TemporaryDirectory() as scratch:
        compare(parser.parse_args(), scratch)
