"""Scores the attention on the objects that a question and its answer name."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from gqa.formats import Question, Scene
from gqa.scoring.metrics import Unavailable, percent


def grounding(
    questions: Mapping[str, Question],
    scenes: Mapping[str, Scene],
    attentions: Mapping[str, list[list[float]]],
    source: Path,
    map_size: int | None,
) -> float:
    """Scores spatial maps of the side `map_size`, or with None, objects' weights."""
    scores = []
    for key, question in questions.items():
        regions = _regions(key, question, scenes)
        cells, weights = _cells(attentions[key], map_size, f"{source}, id {key!r}")
        low = np.maximum(regions[:, None, :2], cells[None, :, :2])
        high = np.minimum(regions[:, None, 2:], cells[None, :, 2:])
        overlaps = np.prod(np.maximum(high - low, 0), axis=-1).sum(axis=0)
        areas = np.prod(cells[:, 2:] - cells[:, :2], axis=-1)
        # A padded box has no area, and so covers nothing.
        scores.append(np.sum(weights * overlaps / np.where(areas > 0, areas, 1)))
    return percent(scores, "there are no questions")


def _regions(key: str, question: Question, scenes: Mapping[str, Scene]) -> np.ndarray:
    """Returns the named objects' scaled corners. Officially, repeats count."""
    if question.annotations is None:
        raise Unavailable(f"question {key!r} has no annotations")
    if question.image not in scenes:
        raise Unavailable(f"the scene graphs lack image {question.image!r}")
    scene, named = scenes[question.image], question.annotations
    corners = []
    for name in (*named.question.values(), *named.full_answer.values()):
        if name not in scene.objects:
            raise Unavailable(
                f"the scene graph of image {question.image!r} lacks object {name!r}"
            )
        box = scene.objects[name]
        corners.append([box.x, box.y, box.x + box.w, box.y + box.h])
    return np.reshape(corners, (-1, 4)) / ([scene.width, scene.height] * 2)


def _cells(
    attention: list[list[float]], map_size: int | None, where: str
) -> tuple[np.ndarray, np.ndarray]:
    lengths = {len(row) for row in attention}
    if map_size is None:
        if lengths - {5}:
            raise ValueError(
                f"{where}: --objectFeatures needs rows of [x0, y0, x1, y1, weight]. "
                "Leave it out for spatial maps."
            )
        rows = np.reshape(attention, (-1, 5))
        # Detectors' boxes may pass the edge a little, but pixels pass it by far.
        if rows[:, :4].max(initial=0) > 2:
            raise ValueError(
                f"{where}: the boxes are in pixels. Divide them by the image's width "
                "and height."
            )
        return rows[:, :4], rows[:, 4]
    if lengths != {map_size} or len(attention) != map_size:
        raise ValueError(
            f"{where}: the attention is not a {map_size} x {map_size} map. Pass "
            "--mapSize, or --objectFeatures for rows of [x0, y0, x1, y1, weight]."
        )
    # Officially, a map's first index is horizontal.
    starts = np.indices((map_size, map_size)).reshape(2, -1).T
    return np.hstack([starts, starts + 1]) / map_size, np.ravel(attention)
