"""Reads the world that `ask` is given, in the form that its network was trained on."""

from pathlib import Path

import numpy as np

from gqa.features import open_features
from nmn.asking.picture import View, grid_boxes
from nmn.tasks import grids
from nmn.tasks.regions import count_regions
from nmn.world import World

EXAMPLE = Path(__file__).with_name("skerrow")


def read_grid(path: Path, row: str | None) -> tuple[World, View]:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a .npy file or an image in it.")
    if path.suffix == ".npy":
        images = grids.read_images(path)
        if row is None or not row.isdecimal() or int(row) >= len(images):
            raise ValueError(
                f"{path} holds {len(images)} images. Choose one with --image-id, from "
                f"0 to {len(images) - 1}."
            )
        image = images[int(row)]
    elif row is not None:
        raise ValueError(f"{path} is a single image. Drop --image-id.")
    else:
        image = grids.read_picture(path)
    if image.shape != grids.IMAGE_SHAPE:
        raise ValueError(
            f"{path} has {image.shape[1]} by {image.shape[0]} pixels. Give an image of "
            "30 by 30, with a shape or nothing in each of its nine cells."
        )
    return grids.grid_world(image), View(grid_boxes(grids.SIDE), image)


def read_regions(
    path: Path, image: str | None, photo: Path | None
) -> tuple[World, View]:
    with open_features(path) as features:
        if image not in features.images:
            raise ValueError(
                f"Choose an image of {path} with --image-id, such as "
                f"{next(iter(features.images))}. Received: {image!r}"
            )
        assert image is not None
        [vectors] = features.read([image], count_regions(features))
        side = features.map_size
        boxes = grid_boxes(side) if side else features.boxes(image)
    real = np.flatnonzero(vectors.any(axis=1))
    background = grids.read_picture(photo) if photo else None
    return World(vectors[real]), View(boxes[real], background)
