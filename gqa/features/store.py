"""The base class of the readers of image features."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec
import numpy as np


class BackboneId(msgspec.Struct, frozen=True, omit_defaults=True):
    """Identifies a pretrained network.

    `sha256` digests its weights and `colours`, and `config` its other files. The
    earliest stores and runs have no `config`.
    """

    name: str
    sha256: str
    colours: bool = False
    config: str = ""

    def fits(self, other: "BackboneId | None") -> bool:
        """Tells whether both give the same features, as far as they record."""
        if other is None or other.sha256 != self.sha256:
            return False
        return self.config == other.config or not (self.config and other.config)

    def __str__(self) -> str:
        colours = "with" if self.colours else "without"
        digests = f"digest {self.sha256[:8]}, config {self.config[:8] or 'unknown'}"
        return f"{self.name} ({colours} colour columns, {digests})"


class FeatureStore(ExitStack[None]):
    """Reads region features by image id, on demand. Use it in a `with` block.

    Attributes:
        path: The file that lists the images.
        images: The ids that it lists.
        depth: The length of a region's vector.
        num_regions: The largest number of regions that an image has.
        map_size: The side of the grid of spatial features, or None for objects.
        backbone: What `extract` made them with, or None for published features.
        has_states: Whether that was BLIP, whose states `read_states` then returns.
    """

    images: Collection[str]
    depth: int
    num_regions: int
    map_size: int | None = None
    backbone: BackboneId | None = None
    has_states = False
    _if_missing = "Use features that cover every split, keyed by GQA's image ids."

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    @abstractmethod
    def regions(self, image: str, limit: int) -> np.ndarray:
        """Reads up to `limit` real regions, as (regions, depth). Grids go by row."""

    @abstractmethod
    def boxes(self, image: str) -> np.ndarray:
        """Returns each real object's corners x0, y0, x1, y1, scaled to 0..1."""

    def read_states(self, images: Sequence[str]) -> np.ndarray:
        """Reads what BLIP's questions attend to, as (images, vectors, width)."""
        raise NotImplementedError

    def check(self, images: Collection[str]) -> None:
        """Raises unless all of these images can be read."""
        missing = [image for image in images if image not in self.images]
        if missing:
            raise ValueError(
                f"{self.path} has no features for {len(missing):,} of the "
                f"{len(images):,} images, such as {', '.join(map(repr, missing[:3]))}; "
                f"it has {next(iter(self.images))!r}. {self._if_missing}"
            )

    def read(self, images: Sequence[str], num_regions: int) -> np.ndarray:
        """Reads a batch of (images, num_regions, depth), padded with zeros."""
        batch = np.zeros((len(images), num_regions, self.depth), "float32")
        places: dict[str, int] = {}
        for place, image in enumerate(images):
            if places.setdefault(image, place) < place:
                batch[place] = batch[places[image]]
            else:
                regions = self.regions(image, num_regions)
                if not np.isfinite(regions).all():
                    raise ValueError(
                        f"{self.path}: the features of image {image!r} hold NaN or "
                        "infinity. Download or extract them again."
                    )
                batch[place, : len(regions)] = regions
        return batch
