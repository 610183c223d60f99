"""Times `gqa prepare` and `gqa evaluate` against `json.load`.

The questions are generated, with the real files' fields and size. Each command runs in
turn with its baselines, in fresh processes. Much of `json.load` is garbage collection,
so it is also timed without. At full size the files take 3.2 GB, and `json.load` takes
11 GB of memory. Needs Linux or macOS.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from scripts.benchmarks.common.gqa_sized_questions import (
    BALANCED_SHARE,
    BLOCK_QUESTIONS,
    Block,
)
from scripts.benchmarks.common.timing import Cost, measure, median_range

SHARDS, SHARD_QUESTIONS, BALANCED_QUESTIONS = 10, 1_430_536, 943_000
VAL_QUESTIONS = 2_011_853
MAX_SHARD_BYTES, MAX_BYTES = 4 * 10**9, 8 * 10**9
COMMANDS = ("prepare", "evaluate")
# It leaves without freeing its objects, which is no part of loading them.
JSON_LOAD = """
import json, os, sys
loaded = [json.load(open(path, encoding="utf-8")) for path in sys.argv[1:]]
os._exit(0)
"""
BASELINES = {
    "json.load": JSON_LOAD,
    "json.load after gc.disable()": "import gc; gc.disable()" + JSON_LOAD,
}


class Files:
    def __init__(self, folder: Path, scale: float) -> None:
        self.folder = folder / f"scale-{scale:g}"
        self.shards = self.folder / "train_all_questions"
        self.balanced = self.folder / "train_balanced_questions.json"
        self.val = self.folder / "val_all_questions.json"
        self.predictions = self.folder / "val_predictions.json"
        self.shard_copies, self.val_copies, self._balanced_copies = (
            max(round(scale * count / BLOCK_QUESTIONS), 1)
            for count in (
                SHARD_QUESTIONS,
                VAL_QUESTIONS,
                BALANCED_QUESTIONS / BALANCED_SHARE,
            )
        )

    def shard(self, number: int) -> Path:
        return self.shards / f"train_all_questions_{number}.json"

    def generate(self, whole: bool) -> None:
        """Writes the files that are not there yet."""
        block, size = Block(), self.shard_copies
        self.shards.mkdir(parents=True, exist_ok=True)
        for number in range(SHARDS if whole else 1):
            if not self.shard(number).exists():
                copies = range(number * size, (number + 1) * size)
                block.write_questions(self.shard(number), copies)
        if not self.predictions.exists():
            copies = range(SHARDS * size, SHARDS * size + self.val_copies)
            block.write_questions(self.val, copies)
            block.write_predictions(self.predictions, copies)
        if whole and not self.balanced.exists():
            copies = range(min(self._balanced_copies, SHARDS * size))
            block.write_questions(self.balanced, copies, balanced_only=True)


@dataclass
class Comparison:
    """A command's words, and the files that the baselines load."""

    words: Sequence[object]
    inputs: Sequence[Path]
    questions: int
    # The costs of the baselines, and last the command's.
    rounds: list[list[Cost]] = field(default_factory=list)

    def run_once(self) -> None:
        # No side should pay for the first read from disk.
        for path in self.inputs:
            with path.open("rb") as stream:
                while stream.read(2**24):
                    pass
        costs = [measure("-c", code, *self.inputs) for code in BASELINES.values()]
        self.rounds.append([*costs, measure("-m", "gqa", *self.words)])

    def report(self) -> None:
        *baselines, ours = zip(*self.rounds, strict=True)
        size = self.inputs[0].stat().st_size / self.questions
        print(
            f"gqa {self.words[0]}, {self.questions:,} generated questions of "
            f"{size:.0f} bytes: {describe(ours)}"
        )
        for name, theirs in zip(BASELINES, baselines, strict=True):
            pairs = list(zip(theirs, ours, strict=True))
            print(f"  against {name}: {describe(theirs)}")
            for meaning, ratios in {
                "times as fast": [a.seconds / b.seconds for a, b in pairs],
                "times as fast by CPU time": [a.cpu / b.cpu for a, b in pairs],
                "of the memory": [b.peak / a.peak for a, b in pairs],
            }.items():
                print(f"    {median_range(ratios)} {meaning}")


def comparisons(files: Files, scratch: Path) -> dict[str, Comparison]:
    shard, out = files.shard(0), scratch / "prepared.h5"
    inputs = "--questions", files.val, "--predictions", files.predictions
    return {
        "prepare": Comparison(
            ["prepare", "--train", shard, "--out", out, "--overwrite"],
            [shard],
            files.shard_copies * BLOCK_QUESTIONS,
        ),
        "evaluate": Comparison(
            ["evaluate", *inputs, "--consistency"],
            [files.val, files.predictions],
            files.val_copies * BLOCK_QUESTIONS,
        ),
    }


def compare(chosen: Sequence[Comparison], repeats: int, deadline: float) -> None:
    """Starts no further round that would end after the deadline."""
    longest = 0.0
    for _ in range(repeats):
        start = time.monotonic()
        for comparison in chosen:
            comparison.run_once()
        longest = max(longest, time.monotonic() - start)
        if time.monotonic() + longest > deadline:
            break
    print(f"Medians of {len(chosen[0].rounds)} round(s), with the lowest and highest.")
    for comparison in chosen:
        comparison.report()


def describe(costs: Sequence[Cost]) -> str:
    seconds, cpu, peak, _ = zip(*costs, strict=True)
    return (
        f"{median_range(seconds, '.1f')} s, {statistics.median(cpu):.1f} s of CPU, "
        f"{max(peak) / 1e9:.2f} GB"
    )


def measure_whole(files: Files, scratch: Path) -> bool:
    """Returns whether preparing stayed within its limits of memory."""

    def report(title: str, *words: object) -> int:
        cost = measure("-m", "gqa", *words)
        print(f"{title}: {cost.cpu:.0f} s of CPU, {cost.peak / 1e9:.2f} GB", flush=True)
        return cost.peak

    out = scratch / "prepared.h5"
    prepare = "prepare", "--out", out, "--overwrite", "--train"
    one = report("prepare, one shard", *prepare, files.shard(0))
    usual = report("prepare, balanced and its partners", *prepare, files.balanced)
    tiny = "--blind --width 16 --word-size 8 --epochs 2 --steps-per-epoch 10"
    report("train, 20 steps", "train", out, "--out", scratch / "run", *tiny.split())
    ten = report("prepare, all of ten shards", *prepare, files.shards)
    return one < MAX_SHARD_BYTES and max(usual, ten) < MAX_BYTES


def main(parser: argparse.ArgumentParser) -> int:
    parser.add_argument("--scale", type=float, default=1, help="a share of GQA's size")
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS)
    parser.add_argument("--repeats", type=int, default=5, help="the most rounds")
    parser.add_argument("--minutes", type=float, default=8, help="the time for rounds")
    parser.add_argument(
        "--folder", type=Path, help="keep the generated files here, and reuse them"
    )
    parser.add_argument(
        "--whole",
        action="store_true",
        help="in place of the pairs, prepare and train on all ten shards (15 GB of "
        "files), and fail if preparing takes 4 GB of memory for one, or 8 GB for all",
    )
    args = parser.parse_args()
    deadline = time.monotonic() + 60 * args.minutes
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = Files(args.folder or scratch, args.scale)
        # A child's peak memory starts from its parent's, so this process stays small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(files.generate, args.whole).result()
        if args.whole:
            return 0 if measure_whole(files, scratch) else 1
        known = comparisons(files, scratch)
        compare([known[name] for name in args.commands], args.repeats, deadline)
    return 0
