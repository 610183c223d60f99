"""Times the paper-size model on generated features of GQA's shape, in HDF5 shards.

Needs Linux or macOS.
"""

import contextlib
import io
import json
import resource
import sys
import tempfile
import time
from pathlib import Path

from gqa.command.main import main as gqa
from gqa.training.task import Recipe

STEPS_PER_EPOCH = 2
# As in GQA's submission file.
QUESTIONS_PER_IMAGE = 273


class EpochClock(io.StringIO):
    """Notes the CPU time whenever training announces an epoch."""

    def __init__(self) -> None:
        super().__init__()
        self.times: list[float] = []

    def write(self, text: str) -> int:
        if text.startswith("epoch"):
            self.times.append(time.process_time())
        return sys.stdout.write(text)


def run(command: str, folder: Path) -> None:
    if gqa([word.format(folder) for word in command.split()]):
        sys.exit(f"`{command}` failed.")


def write_questions(source: Path, path: Path) -> int:
    by_image = {r["imageId"]: r for r in json.loads(source.read_bytes()).values()}
    records = {
        f"{image}-{number}": record
        for image, record in by_image.items()
        for number in range(QUESTIONS_PER_IMAGE)
    }
    path.write_text(json.dumps(records))
    return len(records)


def measure(folder: Path) -> None:
    # With so many images, the features are too large to be kept in memory.
    sizes = "--images 400 --questions-per-image 2 --feature-size 2048 --regions 100"
    run(f"synth --out {{}}/data {sizes}", folder)
    run("prepare {0}/data --out {0}/prepared.h5 --min-operation-count 5", folder)
    with contextlib.redirect_stderr(clock := EpochClock()):
        run(
            "train {0}/prepared.h5 --features {0}/data/objects --out {0}/run "
            f"--epochs 4 --distill-epochs 2 --steps-per-epoch {STEPS_PER_EPOCH}",
            folder,
        )
    # Each phase's first epoch includes tracing, so its second is timed.
    for phase, (start, end) in enumerate([clock.times[:2], clock.times[2:]], 1):
        rate = STEPS_PER_EPOCH * Recipe.batch_size / (end - start)
        print(f"phase {phase}: {rate:.0f} questions per CPU second")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"peak memory: {peak * (1 if sys.platform == 'darwin' else 1024) / 1e9:.1f} GB"
    )
    for name in ("model.keras", "saved_model"):
        files = [path := folder / "run" / name, *path.rglob("*")]
        print(f"{name}: {sum(file.stat().st_size for file in files) / 1e6:.0f} MB")

    source = folder / "data" / "test_all_questions.json"
    count, start = write_questions(source, folder / "many.json"), time.process_time()
    run(
        "predict {0}/run --questions {0}/many.json --features {0}/data/objects "
        "--out {0}/predictions.json",
        folder,
    )
    rate = count / (time.process_time() - start)
    print(f"predict: {rate:.0f} questions per CPU second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
