"""Writes the stand-in's files under the official names, an image at a time."""

import itertools
import json
import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random
from typing import Any

from gqa.outputs import JsonStream, json_stream
from gqa.synthetic.asking import ask
from gqa.synthetic.regions import MAP_SIZE, Detector, ShardWriter
from gqa.synthetic.scenes import MAX_THINGS, ToyScene, random_scene
from keras_constraints.storage import staged_folder

# Raise this whenever the same settings give other data: results depend on it.
GENERATOR_VERSION = 1
_TRAIN_SHARDS, _FEATURE_SHARDS = 10, 16
_HIDDEN_RECORD = ("question", "imageId", "isBalanced")


@dataclass(frozen=True)
class Settings:
    images: int = 1000
    questions_per_image: int = 13
    feature_size: int = 64
    regions: int = 8
    spatial: bool = False
    seed: int = 0

    def images_by_tier(self) -> dict[str, int]:
        held_out = math.ceil(self.images / 5)
        test = math.ceil(self.images / 20)
        return {
            "train": self.images,
            "val": held_out,
            "testdev": held_out,
            "test": test,
        }


def synthesize(folder: Path, settings: Settings) -> dict[str, tuple[int, int]]:
    """Returns each tier's number of balanced questions, and of all."""
    with staged_folder(folder) as scratch, ExitStack() as stack:
        release = _Release(scratch, settings, stack)
        counts = {
            tier: release.write_tier(tier, num_images)
            for tier, num_images in settings.images_by_tier().items()
        }
        note = {"generated_by": "gqa synth", "version": GENERATOR_VERSION}
        (scratch / "generated.json").write_text(json.dumps(note | asdict(settings)))
    return counts


class _Release:
    def __init__(self, folder: Path, settings: Settings, stack: ExitStack) -> None:
        self._folder, self._settings, self._stack = folder, settings, stack
        self._random = Random(settings.seed)
        self._detector = Detector(
            settings.feature_size, settings.regions, settings.seed
        )
        self._image_numbers, self._question_ids = itertools.count(1), _question_ids()
        self._streams: dict[str, JsonStream] = {}
        depth, regions = settings.feature_size, settings.regions
        self._objects = self._shards(
            "objects", features=(regions, depth), bboxes=(regions, 4)
        )
        self._spatial = None
        if settings.spatial:
            self._spatial = self._shards(
                "spatial", features=(depth, MAP_SIZE, MAP_SIZE)
            )

    def write_tier(self, tier: str, num_images: int) -> tuple[int, int]:
        num_balanced = num_all = 0
        for place in range(num_images):
            number = next(self._image_numbers)
            # Train and val come from Visual Genome, whose ids have no letter.
            has_graph = tier in ("train", "val")
            image = str(number) if has_graph else f"n{number}"
            scene = random_scene(self._random, number * MAX_THINGS)
            self._write_features(image, scene)
            count = self._settings.questions_per_image
            asked = list(ask(scene, image, count, self._question_ids, self._random))
            records = {key: record for key, record, _ in asked}
            hidden = {
                key: {name: record[name] for name in _HIDDEN_RECORD}
                for key, record in records.items()
            }
            records = hidden if tier == "test" else records
            balanced = {
                k: record for k, record in records.items() if record["isBalanced"]
            }
            shard = place * _TRAIN_SHARDS // num_images if tier == "train" else None
            self._write(f"{tier}_balanced_questions", balanced)
            self._write(f"{tier}_all_questions", records, shard)
            if tier != "train":
                self._write("submission_all_questions", hidden)
            if has_graph:
                self._write(f"{tier}_sceneGraphs", {image: scene.graph()})
                self._write(f"{tier}_choices", {k: c for k, _, c in asked}, shard)
            num_balanced, num_all = num_balanced + len(balanced), num_all + len(records)
        return num_balanced, num_all

    def _write_features(self, image: str, scene: ToyScene) -> None:
        features, corners = self._detector.detect(scene)
        self._objects.add(
            image,
            {"features": features, "bboxes": corners},
            objectsNum=len(features),
            width=scene.width,
            height=scene.height,
        )
        if self._spatial:
            self._spatial.add(image, {"features": self._detector.grid(scene)})

    def _write(
        self, stem: str, members: dict[str, Any], shard: int | None = None
    ) -> None:
        name = f"{stem}.json" if shard is None else f"{stem}/{stem}_{shard}.json"
        if name not in self._streams:
            stream = json_stream(self._folder / name, b"{}")
            self._streams[name] = self._stack.enter_context(stream)
        self._streams[name].extend(members)

    def _shards(self, kind: str, **shapes: tuple[int, ...]) -> ShardWriter:
        total = sum(self._settings.images_by_tier().values())
        per_shard = math.ceil(total / _FEATURE_SHARDS)
        writer = ShardWriter(self._folder, kind, shapes, total, per_shard)
        return self._stack.enter_context(closing(writer))


def _question_ids() -> Iterator[str]:
    """Half begin with a zero, as in GQA, to catch code that reads ids as numbers."""
    return (f"{number % 2}{number:07}" for number in itertools.count())
