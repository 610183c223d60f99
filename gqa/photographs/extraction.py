"""Brings a feature store up to date with a folder of pictures."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from gqa.features.extracted import FeatureWriter
from gqa.features.names import stem_of
from gqa.formats.json_files import in_chunks
from gqa.outputs import warn
from gqa.photographs.backbone import Backbone
from keras_constraints.experiments import start_tensorflow
from keras_constraints.progress import progress

_BATCH_SIZE = 8


def extract(
    folder: Path, pictures: Mapping[str, Path], backbone: Backbone, store: FeatureWriter
) -> str:
    """Stores new and changed pictures, batch by batch, and returns a summary."""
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
    batches, skipped = [*in_chunks(pending, _BATCH_SIZE)], 0
    for names in progress("Extracting", batches, unit="batch"):
        pixels = {}
        for name in names:
            try:
                if name != name.encode(errors="replace").decode():
                    path = str(pictures[name])
                    raise ValueError(f"the name of {path!a} is not UTF-8. Rename it.")
                pixels[name] = backbone.read(pictures[name])
            except ValueError as error:
                warn(f"Skipped: {error}")
                skipped += 1
                store.remove([name])
        if pixels:
            found = backbone.features(list(pixels.values()))
            store.set_source(pixels, folder.resolve())
            if "states" in found:
                store.add_states(zip(pixels, found["states"], strict=True))
            store.add(zip(pixels, map(digests.get, pixels), found["grid"], strict=True))
            replaced += filter(known.__contains__, pixels)
    if skipped == len(pictures):
        raise ValueError(f"None of the pictures in {folder} could be read.")
    written = len(pending) - skipped
    text = f"Wrote {written:,} pictures to {store.path}, with {backbone.id.name}"
    if replaced:
        text += f"; replaced {len(replaced):,} that had changed, such as {replaced[0]}"
    if unchanged:
        text += f"; {len(unchanged):,} were there already"
    return text + f"; skipped {skipped:,} that cannot be read" * bool(skipped)


def _digest(path: Path) -> str | None:
    """Digests a file. Returns None if it cannot be read, which opening it explains."""
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError:
        return None
