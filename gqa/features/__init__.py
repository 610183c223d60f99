"""Reads image features on demand, with the reader that suits their form."""

import re
from pathlib import Path

import h5py

from gqa.features.converted import ConvertedFeatures
from gqa.features.extracted import ExtractedFeatures, is_sqlite
from gqa.features.official import INFO_SUFFIX, MERGED_INFO_SUFFIX, OfficialFeatures
from gqa.features.store import FeatureStore

__all__ = ["FeatureStore", "open_features"]


def open_features(path: Path) -> FeatureStore:
    """Opens official features, or a file from `extract` or `convert`."""
    if not path.exists():
        raise ValueError(f"{path} does not exist. Check the path of the features.")
    if path.is_dir():
        return OfficialFeatures(_info_file_in(path))
    if is_sqlite(path):
        return ExtractedFeatures(path)
    # `convert` may write under any name, such as "features.tsv.h5".
    suffixes = [] if h5py.is_hdf5(path) else path.suffixes
    if suffixes[-1:] == [".json"]:
        return OfficialFeatures(path)
    if ".tsv" in suffixes:
        command = f"python -m gqa convert {path} --out features.h5"
        remedy = f"Convert it once with `{command}`, and pass that file."
        raise ValueError(f"{path} cannot be read by image. {remedy}")
    merged = path.with_name(path.stem + MERGED_INFO_SUFFIX)
    sharded = path.with_name(re.sub(r"_\d+$", "", path.stem) + INFO_SUFFIX)
    for info in (merged, sharded):
        if info.exists():
            return OfficialFeatures(info)
    return ConvertedFeatures(path)


def _info_file_in(folder: Path) -> Path:
    found = sorted(folder.glob(f"[!.]*{INFO_SUFFIX}"))
    # Merging leaves both info files behind, and the merged file makes one useless.
    for info in [path for path in found if path.name.endswith(MERGED_INFO_SUFFIX)]:
        stem = info.name.removesuffix(MERGED_INFO_SUFFIX)
        sharded = folder / (stem + INFO_SUFFIX)
        if sharded in found:
            found.remove(sharded if (folder / f"{stem}.h5").exists() else info)
    if len(found) == 1:
        return found[0]
    if found:
        names = " and ".join(path.name for path in found)
        raise ValueError(f"{folder} holds {names}. Pass the one that you want.")
    raise ValueError(
        f"{folder} has no info file, such as gqa_objects_info.json. Pass the folder "
        "that holds it, or a file made by `python -m gqa extract` or `convert`."
    )
