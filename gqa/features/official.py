"""The official HDF5 features: objects or spatial grids, in shards or merged."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import h5py
import msgspec
import numpy as np

from gqa.features.store import FeatureStore
from gqa.formats import json_files
from gqa.formats.stored import open_hdf5

INFO_SUFFIX, MERGED_INFO_SUFFIX = "_info.json", "_merged_info.json"
_EXPECTED = "an official info file, such as gqa_objects_info.json"
_REMEDY = "Unzip the features again, with the .h5 files beside their info file."

Count = Annotated[int, msgspec.Meta(ge=0)]


class _Entry(msgspec.Struct, gc=False, rename="camel"):
    file: Count | None = None
    idx: Count | None = None
    index: Count | None = None
    objects_num: Count | None = None
    width: float | None = None
    height: float | None = None


class OfficialFeatures(FeatureStore):
    """Opens a shard when it is first needed, so a part of the download will do."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._stem = re.sub(rf"({MERGED_INFO_SUFFIX}|{INFO_SUFFIX})$", "", path.name)
        self._entries = json_files.read(path, dict[str, _Entry], _EXPECTED)
        self.images = self._entries.keys()
        self._features: dict[str, h5py.Dataset] = {}
        if not self.images:
            raise ValueError(f"{path} lists no images. Give {_EXPECTED}.")
        names = sorted({self._place(image)[0] for image in self.images})
        first = next((n for n in names if path.with_name(n).exists()), names[0])
        self._shape = self._dataset(first).shape[1:]
        if len(self._shape) == 2:
            self.num_regions, self.depth = self._shape
        elif len(self._shape) == 3 and self._shape[1] == self._shape[2]:
            self.depth, self.map_size = self._shape[:2]
            self.num_regions = self._shape[1] ** 2
        else:
            problem = f"holds features of shape {self._shape} per image"
            remedy = "Give (objects, depth) or (depth, side, side)."
            raise ValueError(f"{path.with_name(first)} {problem}. {remedy}")

    def check(self, images: Collection[str]) -> None:
        super().check(images)
        places = {image: self._place(image) for image in images}
        shapes = {name: self._dataset(name).shape for name in dict(places.values())}
        for image, (name, row) in places.items():
            if row >= shapes[name][0] or shapes[name][1:] != self._shape:
                place = f"row {row} of {name}, whose features have shape {shapes[name]}"
                problem = f"{self.path} puts image {image!r} in {place}"
                raise ValueError(f"{problem}. {_REMEDY}")
            if self.map_size is None and self._entries[image].objects_num is None:
                problem = f"{image!r} has no objectsNum, so its padding is unknown"
                raise ValueError(f"{self.path}: image {problem}. Give {_EXPECTED}.")

    def regions(self, image: str, limit: int) -> np.ndarray:
        name, row = self._place(image)
        if self.map_size:
            return self._dataset(name)[row].reshape(self.depth, -1).T[:limit]
        count = self._entries[image].objects_num or 0
        return self._dataset(name)[row, : min(count, limit)]

    def boxes(self, image: str) -> np.ndarray:
        name, row = self._place(image)
        entry, file = self._entries[image], self._dataset(name).parent
        if not (entry.width and entry.height and "bboxes" in file):
            problem = f"{self.path}: image {image!r} has no boxes or no size"
            raise ValueError(f"{problem}. Use the official object features.")
        corners = file["bboxes"][row, : entry.objects_num or 0]
        return corners / ([entry.width, entry.height] * 2)

    def _place(self, image: str) -> tuple[str, int]:
        """Looks up an image's file and row. Shards differ in length."""
        entry = self._entries[image]
        if entry.index is not None:
            return f"{self._stem}.h5", entry.index
        if entry.file is None or entry.idx is None:
            problem = f"image {image!r} has neither `file` and `idx` nor `index`"
            raise ValueError(f"{self.path}: {problem}. Give {_EXPECTED}.")
        return f"{self._stem}_{entry.file}.h5", entry.idx

    def _dataset(self, name: str) -> h5py.Dataset:
        if name not in self._features:
            path = self.path.with_name(name)
            dataset = self.enter_context(open_hdf5(path, _REMEDY)).get("features")
            if not isinstance(dataset, h5py.Dataset):
                raise ValueError(f"{path} has no dataset 'features'. {_REMEDY}")
            self._features[name] = dataset
        return self._features[name]
