"""Turns an image of SHAPES into a world of nine cells."""

import itertools
from pathlib import Path

import numpy as np

from nmn.world import World

SIDE, CELL = 3, 10
NUM_CELLS, IMAGE_SHAPE = SIDE * SIDE, (SIDE * CELL, SIDE * CELL, 3)
_PLACES = np.array(list(itertools.product(range(SIDE), repeat=2)))
_STEPS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
# One relation for each of the eight neighbours. Which word means which is learned.
NEIGHBOURS = np.array(
    [(_PLACES[:, None] - _PLACES == step).all(axis=-1) for step in _STEPS], "float32"
)
_POSITIONS = np.eye(SIDE, dtype="float32")[_PLACES].reshape(NUM_CELLS, -1)


def cell_vectors(images: np.ndarray) -> np.ndarray:
    """Each cell's pixels, from 0 to 1, then its row and column as one-hot vectors."""
    cells = images.reshape(-1, SIDE, CELL, SIDE, CELL * 3).swapaxes(2, 3)
    pixels = cells.reshape(len(images), NUM_CELLS, -1) / np.float32(255)
    positions = np.broadcast_to(_POSITIONS, (len(images), *_POSITIONS.shape))
    return np.concatenate([pixels, positions], axis=-1)


def grid_world(image: np.ndarray) -> World:
    return World(cell_vectors(image[None])[0], relations=NEIGHBOURS)


def read_images(path: Path) -> np.ndarray:
    """RGB images, from a file in which SHAPES keeps them as BGR."""
    remedy = "Pass an .input.npy file of SHAPES."
    try:
        images = np.lib.format.open_memmap(path, "r")
    except ValueError:
        raise ValueError(f"{path} is damaged or not a NumPy array. {remedy}") from None
    if images.dtype != "uint8" or images.shape[1:] != IMAGE_SHAPE:
        raise ValueError(
            f"{path} holds {images.dtype} of shape {images.shape}, not uint8 of shape "
            f"(images, 30, 30, 3). {remedy}"
        )
    return np.array(images[..., ::-1])
