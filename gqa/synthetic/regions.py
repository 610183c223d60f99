"""Noisy region features of a scene, and the HDF5 shards that hold them."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gqa.synthetic.scenes import CATEGORY_OF, KIND_OF, MAX_THINGS, WEATHERS, ToyScene

MAP_SIZE, _NUM_SHARDS = 7, 16
# Every thing, and the sky.
MIN_REGIONS = MAX_THINGS + 1
# The noise's size along any one direction, as a share of a concept's length.
_NOISE = 0.15


class Detector:
    """Makes a region's vector by summing its concepts' random directions and noise."""

    def __init__(self, depth: int, num_regions: int, seed: int) -> None:
        self.depth, self.num_regions = depth, num_regions
        self._random = np.random.default_rng([seed, 0])
        self._grid_random = np.random.default_rng([seed, 1])
        concepts = [*CATEGORY_OF, *KIND_OF, *WEATHERS, "across", "clutter"]
        vectors = self._random.normal(size=(len(concepts), depth)) / math.sqrt(depth)
        self._directions = dict(zip(concepts, vectors, strict=True))

    def detect(self, scene: ToyScene) -> tuple[np.ndarray, np.ndarray]:
        """Returns features and pixel corners of the things, the sky and clutter."""
        vectors, corners = self._contents(scene)
        count = int(self._random.integers(self.num_regions - len(vectors) + 1))
        starts = self._random.uniform(0, 0.8, (count, 2))
        clutter = np.hstack([starts, starts + 0.2]) * ([scene.width, scene.height] * 2)
        vectors = np.vstack([vectors, np.tile(self._directions["clutter"], (count, 1))])
        order = self._random.permutation(len(vectors))
        noise = _NOISE * self._random.standard_normal(vectors.shape, "float32")
        return vectors[order] + noise, np.vstack([corners, clutter])[order]

    def grid(self, scene: ToyScene) -> np.ndarray:
        """Returns (depth, rows, columns). A cell shows the boxes that overlap it."""
        vectors, corners = self._contents(scene)
        corners = corners / ([scene.width, scene.height] * 2) * MAP_SIZE
        cells = np.arange(MAP_SIZE)
        across, down = (
            np.clip(corners[:, [axis + 2]] - cells, 0, 1)
            - np.clip(corners[:, [axis]] - cells, 0, 1)
            for axis in (0, 1)
        )
        cover = down[:, :, None] * across[:, None, :]
        cover /= cover.max(axis=(1, 2), keepdims=True)
        grid = np.tensordot(vectors, cover, axes=(0, 0))
        return grid + _NOISE * self._grid_random.standard_normal(grid.shape, "float32")

    def _contents(self, scene: ToyScene) -> tuple[np.ndarray, np.ndarray]:
        vectors = [self._directions[scene.weather]]
        corners = [(0, 0, scene.width, scene.height // 4)]
        for thing in scene.things.values():
            place = (2 * thing.centre / scene.width - 1) * self._directions["across"]
            concepts = (thing.name, *thing.attributes.values())
            vectors.append(place + sum(self._directions[name] for name in concepts))
            corners.append(thing.corners)
        return np.array(vectors), np.array(corners, float)


@contextlib.contextmanager
def shard_writer(
    folder: Path, num_images: int, **shapes: tuple[int, ...]
) -> Iterator[Callable[..., None]]:
    """Yields a function that adds an image's arrays to the shards and the info file."""
    stem, per_shard = folder / f"gqa_{folder.name}", math.ceil(num_images / _NUM_SHARDS)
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
    with contextlib.ExitStack() as current:
        yield add
    Path(f"{stem}_info.json").write_text(json.dumps(info), "utf-8")
