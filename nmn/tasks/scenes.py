"""SHAPES' scenes: generated with their answers, drawn, and read as worlds."""

import functools
import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from nmn.tasks.text_files import read_expression
from nmn.world import World

SIDE, CELL = 3, 10
NUM_CELLS, IMAGE_SHAPE = SIDE * SIDE, (SIDE * CELL, SIDE * CELL, 3)
_PLACES = np.array(list(itertools.product(range(SIDE), repeat=2)))
_OFFSETS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
# One relation for each of the eight neighbours. Which word means which is learned.
_APART = _PLACES[:, None] - _PLACES
NEIGHBOURS = np.array([np.equal(_APART, step).all(-1) for step in _OFFSETS], "float32")
_POSITIONS = np.eye(SIDE, dtype="float32")[_PLACES].reshape(NUM_CELLS, -1)
COLOURS, SHAPES = ("red", "green", "blue"), ("circle", "square", "triangle")
# Rows down and columns to the right.
_STEPS = {"above": (-1, 0), "below": (1, 0), "left_of": (0, -1), "right_of": (0, 1)}
_EMPTY, _EMPTY_SHARE, _COLOUR_NOISE = -1, 0.2, 0.2
_HALF_WIDTHS = np.outer([2.5, 3.75], np.linspace(0.9, 1.1, 21)).ravel()
_SAMPLES_PER_PIXEL = 16
# A subject, steps and an anchor. It asks if one is where the steps lead from the other.
Query = tuple[str, ...]


@dataclass(frozen=True)
class Scenes:
    """Positions in COLOURS and SHAPES, or -1, of shape (scenes, rows, columns)."""

    colours: np.ndarray
    shapes: np.ndarray

    def cells(self, attribute: str) -> np.ndarray:
        if attribute in COLOURS:
            return self.colours == COLOURS.index(attribute)
        return self.shapes == SHAPES.index(attribute)

    def answer(self, query: Query) -> np.ndarray:
        subject, *steps, anchor = query
        cells = self.cells(anchor)
        for down, right in map(_STEPS.__getitem__, reversed(steps)):
            padded = np.pad(cells, [(0, 0), (1, 1), (1, 1)])
            cells = np.roll(padded, (down, right), (1, 2))[:, 1:-1, 1:-1]
        return np.any(cells & self.cells(subject), axis=(1, 2))


def read_query(text: str) -> Query:
    match read_expression(text):
        case ["is", str(subject), rest] if subject in COLOURS + SHAPES:
            steps = []
            while isinstance(rest, list) and len(rest) == 2 and rest[0] in [*_STEPS]:
                steps.append(rest[0])
                rest = rest[1]
            if rest in COLOURS + SHAPES:
                return subject, *steps, rest
    raise ValueError(
        f"{text!r} is not a query. Write one like (is red (above circle)), with the "
        f"words {', '.join([*COLOURS, *SHAPES, *_STEPS])}."
    )


def draw_scenes(query: Query, count: int, random: np.random.Generator) -> Scenes:
    """Draws random scenes, which as in the original all hold the query's subject."""
    drawn = np.empty((2, count, SIDE, SIDE), int)
    lacking = np.ones(count, bool)
    while lacking.any():
        shape = lacking.sum(), SIDE, SIDE
        empty = random.random(shape) < _EMPTY_SHARE
        drawn[:, lacking] = np.where(empty, _EMPTY, random.integers(0, 3, (2, *shape)))
        lacking = ~np.any(Scenes(*drawn).cells(query[0]), axis=(1, 2))
    return Scenes(*drawn)


def render(scenes: Scenes, random: np.random.Generator) -> np.ndarray:
    """Draws RGB images, in which sizes and colours vary at random."""
    shape = scenes.shapes.shape
    cover = sprites()[scenes.shapes, random.integers(0, len(_HALF_WIDTHS), shape)]
    cover[scenes.shapes == _EMPTY] = 0
    noise = random.uniform(-_COLOUR_NOISE, _COLOUR_NOISE, (*shape, 3))
    colours = 255 * np.clip(np.eye(3)[scenes.colours] + noise, 0, 1)
    pixels = np.einsum("nrcyx,nrck->nrycxk", cover, colours)
    return pixels.round().astype("uint8").reshape(-1, *IMAGE_SHAPE)


@functools.cache
def sprites() -> np.ndarray:
    """Returns the share of each pixel that is covered, by shape and half-width."""
    offsets = (np.arange(CELL * _SAMPLES_PER_PIXEL) + 0.5) / _SAMPLES_PER_PIXEL
    x = (offsets - CELL / 2) / _HALF_WIDTHS[:, None, None]
    y = x.swapaxes(1, 2)
    circle, square = np.hypot(x, y) <= 1, np.maximum(abs(x), abs(y)) <= 1
    triangle = square & (2 * abs(x) <= y + 1)
    samples = len(SHAPES), -1, CELL, _SAMPLES_PER_PIXEL, CELL, _SAMPLES_PER_PIXEL
    return np.reshape([circle, square, triangle], samples).mean(axis=(3, 5))


def cell_vectors(images: np.ndarray) -> np.ndarray:
    """Returns each cell's pixels, from 0 to 1, and its one-hot row and column."""
    cells = images.reshape(-1, SIDE, CELL, SIDE, CELL * 3).swapaxes(2, 3)
    pixels = cells.reshape(len(images), NUM_CELLS, -1) / np.float32(255)
    positions = np.broadcast_to(_POSITIONS, (len(images), *_POSITIONS.shape))
    return np.concatenate([pixels, positions], axis=-1)


def grid_world(image: np.ndarray) -> World:
    return World(cell_vectors(image[None])[0], relations=NEIGHBOURS)


def read_images(path: Path) -> np.ndarray:
    """Reads RGB images from a file in which SHAPES keeps them as BGR."""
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
