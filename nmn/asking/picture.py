"""Draws each module's attention over an image."""

import math
import textwrap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmn.asking.answerer import Reply

_COLUMNS, _INCHES, _TITLE_WIDTH = 4, 3.0, 32
_DARKEST = 0.85


class View(NamedTuple):
    """An image, and each entity's corners x0, y0, x1, y1 on it, from 0 to 1.

    Without `boxes`, the entities are a square of cells, drawn as one heat map.
    """

    image: np.ndarray | None
    boxes: np.ndarray | None = None


def grid_boxes(side: int) -> np.ndarray:
    rows, columns = np.divmod(np.arange(side * side), side)
    return np.column_stack([columns, rows, columns + 1, rows + 1]) / side


def draw_picture(path: Path, question: str, reply: Reply, view: View) -> None:
    from matplotlib.figure import Figure

    columns = min(len(reply.attentions), _COLUMNS)
    rows = -(-len(reply.attentions) // columns)
    size = _INCHES * max(columns, 2), (_INCHES + 0.6) * rows + 0.5
    figure = Figure(size, layout="constrained")
    title = textwrap.fill(f"{question}  Answer: {reply.answer}", 2 * _TITLE_WIDTH)
    figure.suptitle(title, parse_math=False)
    for place, (part, weights) in enumerate(reply.attentions.items(), 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.set_title(textwrap.fill(part, _TITLE_WIDTH), size=9, parse_math=False)
        _draw_attention(axes, weights, view)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def _draw_attention(axes: Any, weights: np.ndarray, view: View) -> None:
    from matplotlib.patches import Rectangle

    image = np.zeros((1, 1, 3)) if view.image is None else view.image
    place = {"extent": (0, 1, 1, 0), "aspect": image.shape[0] / image.shape[1]}
    axes.imshow(image, **place)
    axes.set_axis_off()
    if view.boxes is None:
        # Describe pools a mean, so only the cells' shares of the attention matter.
        light = weights.reshape(math.isqrt(len(weights)), -1) / (weights.max() or 1)
        shade = np.dstack([np.zeros((*light.shape, 3)), _DARKEST * (1 - light)])
        axes.imshow(shade, interpolation="bilinear", **place)
        return
    for (x0, y0, x1, y1), weight in zip(view.boxes, weights.tolist(), strict=True):
        fill, edge = (1, 1, 1, 0.3 * weight), (1, 1, 0, 0.15 + 0.85 * weight)
        box = Rectangle((x0, y0), x1 - x0, y1 - y0, fc=fill, ec=edge, lw=1 + 2 * weight)
        axes.add_patch(box)
        axes.text(x0 + 0.015, y0 + 0.015, f"{weight:.2f}", va="top", size=8, color=edge)
