"""Finds and decodes JSON files, which may be gigabytes long or split into shards."""

import codecs
import itertools
import mmap
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from keras_constraints.progress import progress
from keras_constraints.storage import check_version

# Invalid UTF-8 inside a string is the second, and absurd nesting the third.
DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# The objects of one batch should fit the processor's cache.
BATCH_SIZE = 256


class _Stamp(msgspec.Struct):
    format_version: int


def in_chunks(items: Iterable[Any], size: int = BATCH_SIZE) -> Iterator[list[Any]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def locate(path: Path) -> Path | None:
    """Finds the file or folder. `x.json` may stand for the folder of shards `x`."""
    if path.exists():
        return path
    folder = path.with_suffix("") if path.suffix == ".json" else path
    return folder if folder.is_dir() else None


def shards(path: Path) -> list[Path]:
    if (found := locate(path)) is None:
        raise ValueError(f"{path} does not exist. Check the path.")
    if not found.is_dir():
        return [found]
    # Archives made on macOS add a hidden "._" twin of each file.
    files = sorted(p for p in found.glob("*.json") if not p.name.startswith("."))
    if not files:
        raise ValueError(f"{found} holds no .json files. Name the folder of shards.")
    return files


def view(path: Path) -> memoryview:
    """Maps the file's bytes after any BOM, so that the system can drop them."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            data = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    else:
        data = memoryview(path.read_bytes())
    data = data[len(codecs.BOM_UTF8) :] if data[:3] == codecs.BOM_UTF8 else data
    if not re.search(rb"\S", data):
        raise ValueError(f"{path} is empty. Download or write it again.")
    return data


def is_array(data: memoryview) -> bool:
    return bool(re.match(rb"\s*\[", data))


def check_stamp(path: Path, newest: int, expected: str) -> None:
    """Refuses a file that has no `format_version`, or a newer one."""
    check_version(path, read(path, _Stamp, expected).format_version, newest)


def read(path: Path, kind: Any, expected: str) -> Any:
    return decode(view(path), kind, path, expected)


def decode(data: Any, kind: Any, where: object, expected: str) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except DECODING_ERRORS as error:
        is_json = isinstance(error, msgspec.ValidationError)
        form = "" if is_json else ", whole, unzipped and saved as UTF-8"
        raise ValueError(f"{where}: {error}. Give {expected}{form}.") from None


def member_batches(
    path: Path, kind: Any, expected: str, wanted: Container[str] | None = None
) -> Iterator[tuple[list[str], list[Any]]]:
    """Yields an object's keys and values in batches. Only `wanted` ones are built."""
    decoder = msgspec.json.Decoder(kind)
    found = read(path, dict[str, msgspec.Raw], expected)
    if wanted is not None:
        found = {key: found[key] for key in filter(wanted.__contains__, found)}
    texts = iter(found.values())
    total = -(-len(found) // BATCH_SIZE)
    for keys in progress(path.name, in_chunks(found), total=total, unit="batch"):
        try:
            values = [*map(decoder.decode, itertools.islice(texts, BATCH_SIZE))]
        except DECODING_ERRORS:
            # Going through them again finds the id to name in the error.
            for key in keys:
                decode(found[key], kind, f"{path}, id {key!r}", expected)
            raise
        yield keys, values


def read_members(
    path: Path, kind: Any, expected: str, wanted: Container[str] | None = None
) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for shard in shards(path):
        for batch in member_batches(shard, kind, expected, wanted):
            members.update(zip(*batch, strict=True))
    return members
