"""Finds and decodes JSON files, which may be gigabytes long or split into shards."""

import codecs
import itertools
import mmap
import re
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any

import msgspec

_FIRST_SYMBOL = re.compile(rb"\S")
# Invalid UTF-8 inside a string is the second, and absurd nesting the third.
DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
# The objects of one batch should fit the processor's cache.
BATCH_SIZE = 256


def locate(path: Path) -> Path | None:
    """The file or folder, where `x.json` may stand for the folder of shards `x`."""
    candidates = [path, path.with_suffix("")] if path.suffix == ".json" else [path]
    for candidate in candidates:
        if candidate.exists() and (candidate == path or candidate.is_dir()):
            return candidate
    return None


def shards(path: Path) -> list[Path]:
    found = locate(path)
    if found is None:
        raise ValueError(f"{path} does not exist. Check the path.")
    if not found.is_dir():
        return [found]
    # Archives made on macOS add a hidden "._" twin of each file.
    files = sorted(p for p in found.glob("*.json") if not p.name.startswith("."))
    if not files:
        raise ValueError(f"{found} holds no .json files. Name the folder of shards.")
    return files


def view(path: Path) -> memoryview:
    """The file's bytes after any BOM, mapped so that the system can drop them."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as stream:
            data = memoryview(mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ))
    else:
        data = memoryview(path.read_bytes())
    data = data[len(codecs.BOM_UTF8) :] if data[:3] == codecs.BOM_UTF8 else data
    if not _FIRST_SYMBOL.search(data):
        raise ValueError(f"{path} is empty. Download or write it again.")
    return data


def is_array(data: memoryview) -> bool:
    symbol = _FIRST_SYMBOL.search(data)
    return symbol is not None and symbol.group() == b"["


def decode(data: Any, kind: Any, where: object, expected: str) -> Any:
    try:
        return msgspec.json.decode(data, type=kind)
    except DECODING_ERRORS as error:
        raise explain(error, where, expected) from None


def explain(error: Exception, where: object, expected: str) -> ValueError:
    if isinstance(error, msgspec.ValidationError):
        return ValueError(f"{where}: {error}. Give {expected}.")
    return ValueError(
        f"{where}: {error}. Give {expected}, whole, unzipped and saved as UTF-8."
    )


def members(
    path: Path,
    data: memoryview,
    kind: Any,
    expected: str,
    wanted: Container[str] | None = None,
) -> Iterator[tuple[str, Any]]:
    """The members of one JSON object. Those that are not wanted are never built."""
    for keys, values in member_batches(path, data, kind, expected, wanted):
        yield from zip(keys, values, strict=True)


def member_batches(
    path: Path,
    data: memoryview,
    kind: Any,
    expected: str,
    wanted: Container[str] | None = None,
) -> Iterator[tuple[list[str], list[Any]]]:
    """The same members as lists of keys and of values, a batch at a time."""
    decoder = msgspec.json.Decoder(kind)
    found = decode(data, dict[str, msgspec.Raw], path, expected)
    if wanted is not None:
        found = {key: found[key] for key in filter(wanted.__contains__, found)}
    all_keys, texts = iter(found), iter(found.values())
    while keys := list(itertools.islice(all_keys, BATCH_SIZE)):
        values = []
        try:
            for text in itertools.islice(texts, BATCH_SIZE):
                values.append(decoder.decode(text))
        except DECODING_ERRORS as error:
            where = f"{path}, id {keys[len(values)]!r}"
            raise explain(error, where, expected) from None
        yield keys, values


def read_members(
    path: Path, kind: Any, expected: str, wanted: Container[str] | None = None
) -> dict[str, Any]:
    return {
        key: value
        for shard in shards(path)
        for key, value in members(shard, view(shard), kind, expected, wanted)
    }
