"""Reads the world that `ask` is given, in the form that its network was trained on."""

from pathlib import Path

import numpy as np

from gqa.api import Backbone, BackboneId, open_features, open_picture
from keras_constraints.experiments import start_tensorflow
from nmn.asking.picture import View, grid_boxes
from nmn.tasks import scenes
from nmn.tasks.drawings import redraw
from nmn.tasks.regions import count_regions
from nmn.world import World

EXAMPLE = Path(__file__).with_name("skerrow")


def read_grid(path: Path, row: str | None) -> tuple[World, View]:
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Name a .npy file or an image in it.")
    if path.suffix == ".npy":
        images = scenes.read_images(path)
        if row is None or not row.isdecimal() or int(row) >= len(images):
            raise ValueError(
                f"{path} holds {len(images)} images. Choose one with --image-id, from "
                f"0 to {len(images) - 1}."
            )
        image = drawn = images[int(row)]
    elif row is not None:
        raise ValueError(f"{path} is a single image. Drop --image-id.")
    else:
        image = np.asarray(open_picture(path))
        try:
            drawn = redraw(image)
        except ValueError as error:
            problem = f"{path} is not like a picture of SHAPES"
            raise ValueError(f"{problem}. {error}.") from None
    return scenes.grid_world(drawn), View(image, grid_boxes(scenes.SIDE))


def read_photograph(path: Path, backbone: BackboneId | None) -> tuple[World, View]:
    image = np.asarray(open_picture(path))
    if backbone is None:
        raise ValueError(
            f"{path} is a picture, and the run's features were not made by `python -m "
            "gqa extract`. Pass those features with --image-id, or train on extracted "
            "ones."
        )
    network = Backbone.recorded(backbone)
    start_tensorflow()
    return World(network.grid(path)), View(image)


def read_regions(
    path: Path, image: str | None, photo: Path | None, backbone: BackboneId | None
) -> tuple[World, View]:
    with open_features(path) as features:
        if backbone and not backbone.fits(features.backbone):
            raise ValueError(
                f"The run was trained on features of {backbone}, and {path} holds "
                "others. Pass the photograph itself as --world."
            )
        if image is None or image not in features.images:
            raise ValueError(
                f"Choose an image of {path} with --image-id, such as "
                f"{next(iter(features.images))}. Received: {image!r}"
            )
        [vectors] = features.read([image], count_regions(features))
        side = features.map_size
        boxes = grid_boxes(side) if side else features.boxes(image)
    real = np.flatnonzero(vectors.any(axis=1))
    background = np.asarray(open_picture(photo)) if photo else None
    is_grid = bool(backbone and photo) and len(real) == len(vectors)
    return World(vectors[real]), View(background, None if is_grid else boxes[real])
