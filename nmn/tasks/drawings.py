"""Redraws a picture of shapes as SHAPES would have it, or says why it cannot."""

import numpy as np
from PIL import Image

from nmn.tasks.scenes import CELL, IMAGE_SHAPE, SIDE, sprites

# The saturation of a background and of a shape, and how far one channel must lead.
_MOST_TINT, _LEAST_SATURATION, _LEAST_LEAD = 0.2, 0.3, 0.5
# The share of its area by which a shape may differ from one of SHAPES.
_SHARP_MISMATCH, _BLURRED_MISMATCH = 0.12, 0.2
_SHAPE_SHARE = 0.75
# The pixels along a cell while it is examined.
_FINE = 10 * CELL


def redraw(picture: np.ndarray) -> np.ndarray:
    """Redraws a picture as 30 by 30 pixels on black, with its shapes centred."""
    height, width, _ = picture.shape
    if min(height, width) < SIDE * CELL or not 0.9 < height / width < 1.1:
        raise ValueError(
            f"It has {width} by {height} pixels. Give a square of at least 30 by 30"
        )
    edge = np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])
    background = np.median(edge, axis=0) / 255
    if np.ptp(background) > _MOST_TINT:
        raise ValueError("Its background is coloured. Make that black, grey or white")
    drawn = np.zeros(IMAGE_SHAPE, "uint8")
    even = Image.fromarray(picture).resize((SIDE * _FINE,) * 2, Image.Resampling.BOX)
    cells = np.asarray(even).reshape(SIDE, _FINE, SIDE, _FINE, 3) / 255
    for row, column in np.ndindex(SIDE, SIDE):
        try:
            pixels = _redraw_cell(cells[row, :, column], background)
        except ValueError as error:
            place = f"row {row + 1}, column {column + 1}"
            raise ValueError(f"Its cell in {place} holds {error}") from None
        drawn[row * CELL :, column * CELL :][:CELL, :CELL] = 255 * pixels
    return picture if picture.shape == IMAGE_SHAPE and not background.any() else drawn


def _redraw_cell(cell: np.ndarray, background: np.ndarray) -> np.ndarray:
    # Saturation tells a shape from any grey, so grid lines and outlines do no harm.
    saturation = np.ptp(cell, axis=-1)
    if saturation.max() < _LEAST_SATURATION:
        middle = cell[_FINE // 3 : -_FINE // 3, _FINE // 3 : -_FINE // 3]
        if abs(middle - background).mean() > 0.1:
            raise ValueError("something pale or grey. Draw in red, green or blue")
        return np.zeros((CELL, CELL, 3))
    cover = np.clip(saturation - np.ptp(background), 0, None)
    cover /= cover.max()
    third, second, first = np.sort(colours := cell[cover > 0.5], axis=1).T
    leading = colours.argmax(axis=1)
    if np.median((first - second) / (first - third)) < _LEAST_LEAD or np.ptp(leading):
        raise ValueError("a colour other than red, green or blue. Use one of those")
    known = sprites().reshape(-1, CELL, CELL)
    is_blurred = np.sum(abs(cover - 0.5) < 0.35) > 0.3 * np.sum(cover > 0.5)
    for fine in cover, _centred(cover):
        image = Image.fromarray(fine.astype("float32"))
        shape = np.asarray(image.resize((CELL, CELL), Image.Resampling.BOX))
        mismatch = abs(known - shape).sum(axis=(1, 2)) / known.sum(axis=(1, 2))
        if mismatch.min() < (_BLURRED_MISMATCH if is_blurred else _SHARP_MISMATCH):
            return shape[..., None] * np.eye(3)[leading[0]]
    raise ValueError(
        "something other than one circle, square or upright triangle. Draw one of "
        "those, inside the cell"
    )


def _centred(cover: np.ndarray) -> np.ndarray:
    """Centres the shape in a cell, at the size of SHAPES' large ones."""
    rows, columns = np.nonzero(cover > 0.5)
    shape = cover[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    # An equilateral triangle is stretched a little, and an oblong is not.
    sides = [max(side, 0.85 * max(shape.shape)) for side in shape.shape]
    margins = np.round(np.divide(sides, _SHAPE_SHARE)).astype(int) - shape.shape
    return np.pad(shape, [(margin // 2, margin - margin // 2) for margin in margins])
