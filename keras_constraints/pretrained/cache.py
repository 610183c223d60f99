"""Keeps the vector of every text that a frozen encoder has seen, where it can."""

import contextlib
import hashlib
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.progress import progress
from keras_constraints.storage.files import check_whole_database

__all__ = ["cached_vectors"]

# In the files' names. Raise it if the same model and text would give another vector.
FORMAT_VERSION = 1
BATCH_SIZE = 512
# The first files had no checksums, and their vectors are taken as they are.
_TABLES = """
CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector);
CREATE TABLE IF NOT EXISTS checksums (key PRIMARY KEY, checksum);
"""
_READ = """SELECT key, vector FROM vectors LEFT JOIN checksums USING (key)
WHERE key = :key AND typeof(vector) = 'blob' AND ifnull(checksum = crc32(vector), 1)"""
_WRITE = (
    "REPLACE INTO vectors VALUES (:key, :vector)",
    "REPLACE INTO checksums VALUES (:key, crc32(:vector))",
)


def cached_vectors(
    digest: str,
    texts: Sequence[str],
    encode: Callable[[list[str]], np.ndarray],
    order: Callable[[str], Any] = len,
) -> np.ndarray:
    """Calls `encode` only on texts that are new to the model with this `digest`.

    They are sorted by `order`, and each batch is kept as soon as it is done.
    """
    from huggingface_hub.constants import HF_ASSETS_CACHE

    folder = Path(HF_ASSETS_CACHE, "keras-constraints/vectors/default").expanduser()
    path = folder / f"{digest[:32]}-v{FORMAT_VERSION}.sqlite"
    # Only digests are kept of the texts, which may be private.
    keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
    found = dict(_run(path, [_READ], ({"key": key} for key in keys.values())))
    new = sorted((text for text in keys if keys[text] not in found), key=order)
    with progress("Encoding", total=len(new), unit="text") as bar:
        for start in range(0, len(new), BATCH_SIZE):
            batch = new[start : start + BATCH_SIZE]
            vectors = map(bytes, np.asarray(encode(batch), "<f4"))
            made = dict(zip((keys[text] for text in batch), vectors, strict=True))
            _run(path, _WRITE, ({"key": k, "vector": v} for k, v in made.items()))
            found |= made
            bar.update(len(batch))
    return np.stack([np.frombuffer(found[keys[text]], "<f4") for text in texts])


def _run(path: Path, statements: Sequence[str], rows: Iterable[Any]) -> list[Any]:
    """Does nothing if the file is read-only, full or busy. Deletes it if damaged."""
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(path)) as store, store:
                check_whole_database(store, path)
                store.create_function("crc32", 1, zlib.crc32)
                store.executescript(_TABLES)
                done = (store.execute(s, row) for row in rows for s in statements)
                return [answer for cursor in done for answer in cursor]
        except (sqlite3.Error, UnicodeError) as error:
            if not isinstance(error, sqlite3.OperationalError):
                path.unlink()
    return []
