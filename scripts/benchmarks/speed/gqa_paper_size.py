"""Measures the memory and speed of the paper-size GQA model's commands.

The data is generated, in HDF5 shards of two sizes, with features of GQA's shape. Needs
Linux or macOS, and 6 GB of disk.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
import time
from pathlib import Path

from scripts.benchmarks.common.running import command
from scripts.benchmarks.common.timing import measure

# Even with the fewer, most of a batch's questions have an image to themselves.
IMAGE_COUNTS = 1200, 12_000
STEPS_PER_EPOCH, BATCH_SIZE = 10, 512
# As in GQA's submission file.
QUESTIONS_PER_IMAGE = 273
PREDICTED_IMAGES = 400


class EpochClock(io.StringIO):
    """Notes the time whenever training announces an epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def write(self, text: str) -> int:
        if text.startswith("epoch"):
            self.times.append(time.perf_counter())
        return sys.stdout.write(text)


def words(line: str, folder: Path) -> list[str]:
    return [word.format(folder) for word in line.split()]


def write_questions(source: Path, path: Path) -> int:
    by_image = {r["imageId"]: r for r in json.loads(source.read_bytes()).values()}
    records = {
        f"{image}-{number}": record
        for image, record in list(by_image.items())[:PREDICTED_IMAGES]
        for number in range(QUESTIONS_PER_IMAGE)
    }
    path.write_text(json.dumps(records))
    return len(records)


def train(folder: Path) -> None:
    line = (
        "train {0}/prepared.h5 --features {0}/data/objects --out {0}/run "
        f"--epochs 4 --distill-epochs 2 --steps-per-epoch {STEPS_PER_EPOCH} "
        f"--batch-size {BATCH_SIZE}"
    )
    with contextlib.redirect_stderr(clock := EpochClock()):
        command("gqa", *words(line, folder))
    # Each phase's first epoch includes tracing, so its second is timed.
    for phase, (start, end) in enumerate([clock.times[:2], clock.times[2:]], 1):
        rate = STEPS_PER_EPOCH * BATCH_SIZE / (end - start)
        print(f"phase {phase}: {rate:.0f} questions a second", file=sys.stderr)


def megabytes(path: Path) -> str:
    return f"{sum(f.stat().st_size for f in [path, *path.rglob('*')]) / 1e6:,.0f} MB"


def measure_size(images: int, folder: Path) -> None:
    sizes = (
        f"--images {images} --questions-per-image 2 --feature-size 2048 --regions 36"
    )
    for line in (
        f"synth --out {{}}/data {sizes}",
        "prepare {0}/data --out {0}/prepared.h5 --min-operation-count 5",
    ):
        measure("-m", "gqa", *words(line, folder))
    print(f"features: {megabytes(folder / 'data' / 'objects')}", flush=True)
    cost = measure("-m", "scripts.benchmarks", "gqa-paper-size", "--train", folder)
    print(f"train: peak memory {cost.peak / 1e9:.2f} GB")
    for name in ("model.keras", "saved_model"):
        print(f"{name}: {megabytes(folder / 'run' / name)}")

    source = next((folder / "data").rglob("train_balanced_questions.json"))
    count = write_questions(source, folder / "many.json")
    line = (
        "predict {0}/run --questions {0}/many.json --features {0}/data/objects "
        "--out {0}/predictions.json"
    )
    cost = measure("-m", "gqa", *words(line, folder))
    print(
        f"predict: {count / cost.seconds:,.0f} questions a second, peak memory "
        f"{cost.peak / 1e9:.2f} GB"
    )


def main(parser: argparse.ArgumentParser) -> None:
    # Training runs in a process of its own, whose peak memory is measured.
    parser.add_argument("--train", type=Path, help=argparse.SUPPRESS)
    if folder := parser.parse_args().train:
        train(folder)
        return
    for image_count in IMAGE_COUNTS:
        with tempfile.TemporaryDirectory() as scratch:
            measure_size(image_count, Path(scratch))
