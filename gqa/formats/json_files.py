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


def read(path: Path, kind: Any, expected: str) -> Any:
    return decode(view(path), kind, path, expected)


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


def member_batches(
    path: Path, kind: Any, expected: str, wanted: Container[str] | None = None
) -> Iterator[tuple[list[str], list[Any]]]:
    """Yields an object's keys and values in batches. Only `wanted` ones are built."""
    decoder = msgspec.json.Decoder(kind)
    found = read(path, dict[str, msgspec.Raw], expected)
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
        for batch in member_batches(shard, kind, expected, wanted)
        for key, value in zip(*batch, strict=True)
    }
