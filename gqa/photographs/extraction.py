"""Brings a feature store up to date with a folder of pictures."""

import hashlib
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from gqa.features.extracted import FeatureWriter
from gqa.features.names import stem_of
from gqa.photographs.backbone import PICTURE_SIZE, Backbone
from gqa.photographs.pictures import as_pixels, open_picture
from gqa.preparation.table import in_chunks
from keras_constraints.experiments import start_tensorflow

_BATCH_SIZE, _SECONDS_PER_REPORT = 8, 10


class Counts(NamedTuple):
    extracted: int
    kept: int
    skipped: int
    replaced: list[str]


def extract(
    folder: Path,
    pictures: Mapping[str, Path],
    backbone: Backbone,
    store: FeatureWriter,
    report: Callable[[str], None],
) -> Counts:
    """Stores each batch as it is done. A picture that has changed is done again."""
    known = store.digests()
    digests = {name: _digest(path) for name, path in pictures.items()}
    pending = [name for name in pictures if known.get(name, "") != digests[name]]
    unchanged = pictures.keys() - pending
    changed = [name for name in pending if name in known]
    homes = {name: folder.resolve() for name in known} | store.sources()
    # A folder that is gone, and whose pictures are here, was moved here.
    here = {folder.resolve(), *(homes[n] for n in unchanged if not homes[n].exists())}
    # Cameras reuse names, so another folder's IMG_0001.JPG is another picture.
    if taken := [name for name in changed if homes[name] not in here]:
        raise ValueError(
            f"{len(taken):,} picture(s) in {folder}, such as {taken[0]}, have the name "
            f"of a different one that was extracted from {homes[taken[0]]}. Rename "
            "them, or extract a folder that holds both folders, with --overwrite, and "
            "name each picture with its folder in your questions."
        )
    # A picture that is gone must not answer in place of a namesake that is here.
    stems = {*map(stem_of, pictures)}
    replaced = [
        name
        for name in sorted(known.keys() - pictures.keys())
        if stem_of(name) in stems
        and (homes[name] in here or homes[name].is_dir())
        and _digest(homes[name] / name) != known[name]
    ]
    store.remove(replaced)
    store.set_source(unchanged.union(changed), folder.resolve())
    if pending:
        start_tensorflow()
    done, skipped = 0, 0
    started = reported = time.monotonic()
    for names in in_chunks(pending, _BATCH_SIZE):
        pixels = {}
        for name in names:
            try:
                _check_name(name, pictures[name])
                pixels[name] = as_pixels(open_picture(pictures[name]), PICTURE_SIZE)
            except ValueError as error:
                warnings.warn(f"Skipped: {error}", stacklevel=1)
                skipped += 1
                store.remove([name])
        if pixels:
            grids = backbone.grids(list(pixels.values()))
            store.set_source(pixels, folder.resolve())
            store.add(zip(pixels, map(digests.get, pixels), grids, strict=True))
            replaced += filter(known.__contains__, pixels)
        done += len(names)
        if (now := time.monotonic()) - reported > _SECONDS_PER_REPORT:
            reported, left = now, (now - started) * (len(pending) / done - 1)
            report(f"{done:,} of {len(pending):,} pictures, {left / 60:.1f} min left")
    return Counts(done - skipped, len(unchanged), skipped, replaced)


def _digest(path: Path) -> str | None:
    """None for a file that cannot be read, which `open_picture` then explains."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None


def _check_name(name: str, path: Path) -> None:
    if name != name.encode(errors="replace").decode():
        raise ValueError(f"the name of {str(path)!a} is not UTF-8. Rename it.")
