"""Generates SHAPES' scenes and their answers, and renders them as images."""

import functools
from dataclasses import dataclass

import numpy as np

from nmn.layouts.expressions import read_expression
from nmn.tasks.grids import CELL, IMAGE_SHAPE, SIDE

COLOURS, SHAPES = ("red", "green", "blue"), ("circle", "square", "triangle")
# Rows down and columns to the right.
_STEPS = {"above": (-1, 0), "below": (1, 0), "left_of": (0, -1), "right_of": (0, 1)}
_EMPTY, _EMPTY_SHARE, _COLOUR_NOISE = -1, 0.2, 0.2
_HALF_WIDTHS = np.outer([2.5, 3.75], np.linspace(0.9, 1.1, 21)).ravel()
_SAMPLES_PER_PIXEL = 16


@dataclass(frozen=True)
class Query:
    """Asks if a `subject` is where `steps`, outermost first, lead from an `anchor`."""

    subject: str
    steps: tuple[str, ...]
    anchor: str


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
        cells = self.cells(query.anchor)
        for down, right in map(_STEPS.__getitem__, reversed(query.steps)):
            padded = np.pad(cells, [(0, 0), (1, 1), (1, 1)])
            cells = np.roll(padded, (down, right), (1, 2))[:, 1:-1, 1:-1]
        return np.any(cells & self.cells(query.subject), axis=(1, 2))


def read_query(text: str) -> Query:
    match read_expression(text):
        case ["is", str(subject), rest] if subject in COLOURS + SHAPES:
            steps = []
            while isinstance(rest, list) and len(rest) == 2 and rest[0] in [*_STEPS]:
                steps.append(rest[0])
                rest = rest[1]
            if rest in COLOURS + SHAPES:
                return Query(subject, tuple(steps), rest)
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
        lacking = ~np.any(Scenes(*drawn).cells(query.subject), axis=(1, 2))
    return Scenes(*drawn)


def render(scenes: Scenes, random: np.random.Generator) -> np.ndarray:
    """RGB images, in which sizes and colours vary at random."""
    shape = scenes.shapes.shape
    cover = sprites()[scenes.shapes, random.integers(0, len(_HALF_WIDTHS), shape)]
    cover[scenes.shapes == _EMPTY] = 0
    noise = random.uniform(-_COLOUR_NOISE, _COLOUR_NOISE, (*shape, 3))
    colours = 255 * np.clip(np.eye(3)[scenes.colours] + noise, 0, 1)
    pixels = np.einsum("nrcyx,nrck->nrycxk", cover, colours)
    return pixels.round().astype("uint8").reshape(-1, *IMAGE_SHAPE)


@functools.cache
def sprites() -> np.ndarray:
    """The share of each pixel that is covered, by shape and half-width."""
    offsets = (np.arange(CELL * _SAMPLES_PER_PIXEL) + 0.5) / _SAMPLES_PER_PIXEL
    x = (offsets - CELL / 2) / _HALF_WIDTHS[:, None, None]
    y = x.swapaxes(1, 2)
    circle, square = np.hypot(x, y) <= 1, np.maximum(abs(x), abs(y)) <= 1
    triangle = square & (2 * abs(x) <= y + 1)
    samples = len(SHAPES), -1, CELL, _SAMPLES_PER_PIXEL, CELL, _SAMPLES_PER_PIXEL
    return np.reshape([circle, square, triangle], samples).mean(axis=(3, 5))
