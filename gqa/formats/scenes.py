"""Reads scene graphs, and the lists of valid and plausible answers."""

from collections.abc import Container
from pathlib import Path
from typing import Annotated

import msgspec

from gqa.formats import json_files

Extent = Annotated[float, msgspec.Meta(gt=0)]


class SceneObject(msgspec.Struct, gc=False):
    """A box in pixels, measured from the top left."""

    x: float
    y: float
    w: float
    h: float
    name: str = ""
    attributes: tuple[str, ...] = ()


class Scene(msgspec.Struct, gc=False):
    width: Extent
    height: Extent
    objects: dict[str, SceneObject]


class Choices(msgspec.Struct, gc=False):
    valid: tuple[str, ...]
    plausible: tuple[str, ...]


def read_scenes(path: Path, wanted: Container[str] | None = None) -> dict[str, Scene]:
    """Reads scene graphs, by image id."""
    return json_files.read_members(path, Scene, "a GQA scene graph file", wanted)


def read_choices(path: Path, wanted: Container[str]) -> dict[str, Choices]:
    """Reads the valid and plausible answers, by question id."""
    return json_files.read_members(path, Choices, "a GQA choices file", wanted)
