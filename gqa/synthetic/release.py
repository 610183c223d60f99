"""Writes the stand-in's files under the official names, an image at a time."""

import functools
import itertools
import json
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Any

import h5py
import numpy as np

from gqa.outputs import json_stream
from gqa.synthetic.asking import ask
from gqa.synthetic.scenes import MAP_SIZE, MAX_THINGS, Detector, random_scene
from keras_constraints.storage import staged_folder

# Raise this whenever the same settings give other data: results depend on it.
GENERATOR_VERSION = 1
_TRAIN_SHARDS, _FEATURE_SHARDS = 10, 16
# Each has the training images' number over this.
_TIERS = {"train": 1, "val": 5, "testdev": 5, "test": 20}
_HIDDEN_RECORD = ("question", "imageId", "isBalanced")


@dataclass(frozen=True)
class Settings:
    images: int = 1000
    questions_per_image: int = 13
    feature_size: int = 64
    regions: int = 8
    spatial: bool = False
    seed: int = 0


def synthesize(folder: Path, settings: Settings) -> dict[str, tuple[int, int]]:
    """Writes the files, and counts each tier's balanced questions and all of them."""
    sizes = {tier: math.ceil(settings.images / n) for tier, n in _TIERS.items()}
    random, numbers, counts = Random(settings.seed), itertools.count(1), {}
    depth, most = settings.feature_size, settings.regions
    detector = Detector(depth, most, settings.seed)
    # Half begin with a zero, as in GQA, to catch code that reads ids as numbers.
    ids = (f"{number % 2}{number:07}" for number in itertools.count())

    @functools.cache
    def writer(stem: str, shard: int | None = None) -> Callable[[Any], None]:
        name = f"{stem}.json" if shard is None else f"{stem}/{stem}_{shard}.json"
        return stack.enter_context(json_stream(scratch / name, b"{}"))

    def open_shards(kind: str, **shapes: tuple[int, ...]) -> Callable[..., None]:
        total = sum(sizes.values())
        return stack.enter_context(_shard_writer(scratch / kind, total, **shapes))

    def write_image(tier: str, shard: int | None) -> tuple[int, int]:
        # Train and val come from Visual Genome, whose ids have no letter.
        number, has_graph = next(numbers), tier in ("train", "val")
        image = str(number) if has_graph else f"n{number}"
        scene = random_scene(random, number * MAX_THINGS)
        features, corners = detector.detect(scene)
        size = {"width": scene.width, "height": scene.height}
        add_objects(image, features, corners, objectsNum=len(features), **size)
        if settings.spatial:
            add_grid(image, detector.grid(scene))
        asked = list(ask(scene, image, settings.questions_per_image, ids, random))
        hidden = {key: {k: one[k] for k in _HIDDEN_RECORD} for key, one, _ in asked}
        records = hidden if tier == "test" else {key: one for key, one, _ in asked}
        balanced = {key: one for key, one in records.items() if one["isBalanced"]}
        writer(f"{tier}_balanced_questions")(balanced)
        writer(f"{tier}_all_questions", shard)(records)
        if tier != "train":
            writer("submission_all_questions")(hidden)
        if has_graph:
            writer(f"{tier}_sceneGraphs")({image: scene.graph()})
            writer(f"{tier}_choices", shard)({key: some for key, _, some in asked})
        return len(balanced), len(records)

    with staged_folder(folder) as scratch, ExitStack() as stack:
        add_objects = open_shards("objects", features=(most, depth), bboxes=(most, 4))
        if settings.spatial:
            add_grid = open_shards("spatial", features=(depth, MAP_SIZE, MAP_SIZE))
        for tier, size in sizes.items():
            shards = (place * _TRAIN_SHARDS // size for place in range(size))
            found = [write_image(tier, n if tier == "train" else None) for n in shards]
            counts[tier] = sum(n for n, _ in found), sum(n for _, n in found)
        note = {"generated_by": "gqa synth", "version": GENERATOR_VERSION}
        (scratch / "generated.json").write_text(json.dumps(note | asdict(settings)))
    return counts


@contextmanager
def _shard_writer(
    folder: Path, num_images: int, **shapes: tuple[int, ...]
) -> Iterator[Callable[..., None]]:
    """Yields a function that adds an image's arrays to the shards and the info file."""
    stem = folder / f"gqa_{folder.name}"
    per_shard = math.ceil(num_images / _FEATURE_SHARDS)
    info: dict[str, Any] = {}
    datasets: dict[str, h5py.Dataset] = {}

    def add(image: str, *arrays: np.ndarray, **details: int) -> None:
        shard, row = divmod(len(info), per_shard)
        if row == 0:
            current.close()
            file = current.enter_context(h5py.File(f"{stem}_{shard}.h5", "w"))
            rows = min(per_shard, num_images - len(info))
            for name, shape in shapes.items():
                datasets[name] = file.create_dataset(name, (rows, *shape), "float32")
        for name, array in zip(shapes, arrays, strict=True):
            padded = np.zeros(shapes[name], "float32")
            padded[: len(array)] = array
            datasets[name][row] = padded
        info[image] = {"file": shard, "idx": row, **details}

    folder.mkdir()
    with ExitStack() as current:
        yield add
    Path(f"{stem}_info.json").write_text(json.dumps(info), "utf-8")
