"""Times `gqa prepare` and `gqa evaluate` against `json.load` of the same files.

The questions are generated, with the real files' fields and size. Each pair runs in
turn, in fresh processes. At full size the files take 3 GB, and `json.load` takes 12 GB
of memory. Needs Linux or macOS.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gqa_sized_questions import BALANCED_SHARE, BLOCK_QUESTIONS, Block
from processes import Cost, measure, spread

SHARDS, SHARD_QUESTIONS, BALANCED_QUESTIONS = 10, 1_430_536, 943_000
VAL_QUESTIONS = 2_011_853
MAX_BYTES = 8 * 10**9
# It leaves without freeing its objects, which is no part of loading them.
JSON_LOAD = """
import json, os, sys
loaded = [json.load(open(path, encoding="utf-8")) for path in sys.argv[1:]]
os._exit(0)
"""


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


def compare(
    words: Sequence[object], inputs: Sequence[Path], questions: int, repeats: int
) -> None:
    size = inputs[0].stat().st_size
    print(
        f"{words[0]}: {questions:,} generated questions of {size / questions:.0f} bytes"
    )
    # Neither side should pay for the first read from disk.
    for path in inputs:
        with path.open("rb") as stream:
            while stream.read(2**24):
                pass
    pairs = [
        (measure("-c", JSON_LOAD, *inputs), measure("-m", "gqa", *words))
        for _ in range(repeats)
    ]
    for name, costs in zip(
        ("json.load", f"gqa {words[0]}"), zip(*pairs, strict=True), strict=True
    ):
        print(f"  {name:<13} {describe(costs)}")
    for name, ratios in {
        "times as fast": [theirs.seconds / ours.seconds for theirs, ours in pairs],
        "times as fast by CPU time": [theirs.cpu / ours.cpu for theirs, ours in pairs],
        "of the memory": [ours.peak / theirs.peak for theirs, ours in pairs],
    }.items():
        print(f"  {spread(ratios)} {name}", flush=True)


def describe(costs: Sequence[Cost]) -> str:
    seconds, cpu, peak, _ = zip(*costs, strict=True)
    return (
        f"{spread(seconds, 1)} s, {statistics.median(cpu):.1f} s of CPU, "
        f"{max(peak) / 1e9:.2f} GB"
    )


def measure_whole(files: Files, scratch: Path) -> int:
    """Returns the most memory that preparing took."""

    def report(title: str, *words: object) -> int:
        cost = measure("-m", "gqa", *words)
        print(f"{title}: {cost.cpu:.0f} s of CPU, {cost.peak / 1e9:.2f} GB", flush=True)
        return cost.peak

    out = scratch / "prepared.h5"
    prepare = "prepare", "--out", out, "--overwrite", "--train"
    usual = report("prepare, balanced and its partners", *prepare, files.balanced)
    tiny = "--blind --width 16 --word-size 8 --epochs 2 --steps-per-epoch 10"
    report("train, 20 steps", "train", out, "--out", scratch / "run", *tiny.split())
    return max(usual, report("prepare, all of ten shards", *prepare, files.shards))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="a share of GQA's size")
    parser.add_argument("--repeats", type=int, default=3, help="of each pair")
    parser.add_argument(
        "--folder", type=Path, help="keep the generated files here, and reuse them"
    )
    parser.add_argument(
        "--whole",
        action="store_true",
        help="in place of the pairs, prepare and train on all ten shards (15 GB of "
        "files), and fail if preparing takes 8 GB of memory",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        files = Files(args.folder or scratch, args.scale)
        # A child's peak memory starts from its parent's, so this process stays small.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(files.generate, args.whole).result()
        if args.whole:
            return int(measure_whole(files, scratch) >= MAX_BYTES)
        print("Medians, with the lowest and highest in brackets.")
        shard, out = files.shard(0), scratch / "prepared.h5"
        compare(
            ["prepare", "--train", shard, "--out", out, "--overwrite"],
            [shard],
            files.shard_copies * BLOCK_QUESTIONS,
            args.repeats,
        )
        inputs = "--questions", files.val, "--predictions", files.predictions
        compare(
            ["evaluate", *inputs, "--consistency"],
            [files.val, files.predictions],
            files.val_copies * BLOCK_QUESTIONS,
            args.repeats,
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
