"""The features that `extract` writes: an SQLite file with a grid for each picture.

Unlike HDF5, SQLite keeps what it has committed if the process is killed.
"""

import contextlib
import math
import os
import sqlite3
import threading
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gqa.features.names import PictureNames
from gqa.features.store import BackboneId, FeatureStore
from keras_constraints.storage import check_version, check_whole_database, staged_file

FORMAT, FORMAT_VERSION = "gqa extracted features", 4
_VALUE_TYPE = "<f2"
# Versions 1 and 2 lack the columns without a type. Only 2 has colour columns.
_TABLES = """
CREATE TABLE about
    (format TEXT, version INTEGER, backbone TEXT, sha256 TEXT, colours, config);
CREATE TABLE pictures
    (path TEXT PRIMARY KEY, sha256 TEXT, side INTEGER, grid BLOB, crc);
"""
# Only `extract` reads it, and a store may lack it.
_SOURCES = "CREATE TABLE IF NOT EXISTS sources (path TEXT PRIMARY KEY, folder BLOB)"
# BLIP's vectors of each picture, before they are pooled. Version 4 added it.
_STATES = """CREATE TABLE IF NOT EXISTS states
    (path TEXT PRIMARY KEY, count INTEGER, vectors BLOB, crc)"""
_INTACT = """SELECT path, sha256 FROM pictures WHERE intact(path, side, grid, crc)
AND path NOT IN (SELECT path FROM states WHERE NOT intact(path, count, vectors, crc))"""
_COLUMNS = "SELECT name FROM pragma_table_info('pictures')"
_REMEDY = "Run `python -m gqa extract` again, and if that fails, with --overwrite."


def is_sqlite(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


class _Database(contextlib.ExitStack[None]):
    """Opens a store, checks its format, and reads its `backbone`."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__()
        self.path, self._lock = path, threading.Lock()
        address = f"{path.resolve().as_uri()}?mode={mode}"
        with _explaining(path):
            # tf.data reads batches on its own threads.
            self._link = sqlite3.connect(address, uri=True, check_same_thread=False)
        self.callback(self._link.close)
        self._link.create_function("intact", 4, _is_intact)
        try:
            with _explaining(path):
                check_whole_database(self._link, path)
            match self.query("SELECT * FROM about"):
                case [(name, int(version), network, digest, *more)] if name == FORMAT:
                    check_version(path, version, FORMAT_VERSION)
                    colours, config = more or (version == 2, "")
                    self.backbone = BackboneId(network, digest, bool(colours), config)
                case _:
                    raise ValueError(f"{path} was not made by `python -m gqa extract`.")
        except ValueError:
            self.close()
            raise

    def query(self, statement: str, *values: Any) -> list[Any]:
        with _explaining(self.path), self._lock:
            return self._link.execute(statement, values).fetchall()

    def change(self, statement: str, rows: Iterable[Any]) -> None:
        with _explaining(self.path), self._link:
            self._link.executemany(statement, rows)


class ExtractedFeatures(FeatureStore):
    """Reads a picture's grid by the name of its file, as `PictureNames` allows."""

    images: PictureNames
    map_size: int
    _if_missing = "Run `extract` on their folder with this --out, or leave them out."

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._file = self.enter_context(_Database(path, "ro"))
        self.backbone = self._file.backbone
        paths = self._file.query("SELECT path FROM pictures ORDER BY path")
        self.images = PictureNames(name for (name,) in paths)
        if not self.images:
            self.close()
            raise ValueError(f"{path} holds no pictures. Run `extract` again.")
        self.num_regions, self.depth = self._vectors(next(iter(self.images))).shape
        self.map_size = math.isqrt(self.num_regions)
        if self._file.query("SELECT 1 FROM sqlite_master WHERE name = 'states'"):
            self.has_states = bool(self._file.query("SELECT 1 FROM states LIMIT 1"))

    def check(self, images: Collection[str]) -> None:
        for image in images:
            if len(paths := self.images.fitting(image)) > 1:
                raise ValueError(
                    f"In {self.path}, the image {image!r} could be {paths[0]} or "
                    f"{paths[1]}. Name it with its folder and suffix."
                )
        super().check(images)

    def regions(self, image: str, limit: int) -> np.ndarray:
        self.check([image])
        return self._vectors(self.images.fitting(image)[0])[:limit].astype("float32")

    def read_states(self, images: Sequence[str]) -> np.ndarray:
        self.check(images)
        names = (self.images.fitting(image)[0] for image in images)
        return np.stack([self._vectors(name, "states") for name in names])

    def boxes(self, image: str) -> np.ndarray:
        y, x = np.divmod(np.arange(self.num_regions), self.map_size)
        return np.column_stack([x, y, x + 1, y + 1]) / self.map_size

    def _vectors(self, name: str, table: str = "pictures") -> np.ndarray:
        is_grid = table == "pictures"
        for row in self._file.query(f"SELECT * FROM {table} WHERE path = ?", name):
            size, values, *crc = row[2:] if is_grid else row[1:]
            if _is_intact(name, size, values, *crc):
                count = size**2 if is_grid else size
                return np.frombuffer(values, _VALUE_TYPE).reshape(count, -1)
        raise ValueError(f"{self.path}: the features of {name} are damaged. {_REMEDY}")


class FeatureWriter(_Database):
    """Adds to the store at `path`. With `replace`, or if there is none, starts one."""

    def __init__(self, path: Path, backbone: BackboneId, replace: bool) -> None:
        if replace or not path.exists():
            with (
                staged_file(path) as scratch,
                _explaining(path),
                contextlib.closing(sqlite3.connect(scratch)) as new,
                new,
            ):
                new.executescript(_TABLES)
                about = FORMAT, FORMAT_VERSION, *msgspec.structs.astuple(backbone)
                new.execute("INSERT INTO about VALUES (?, ?, ?, ?, ?, ?)", about)
        super().__init__(path, "rw")
        if not backbone.fits(self.backbone):
            self.close()
            raise ValueError(
                f"{path} was made with {self.backbone}, not {backbone}. Choose "
                "another name, or pass --overwrite."
            )
        self.query(_SOURCES)
        self.query(_STATES)
        if ("crc",) not in self.query(_COLUMNS):
            self.query("ALTER TABLE pictures ADD COLUMN crc")

    def sources(self) -> dict[str, Path]:
        """Returns the folder in which each picture was last seen."""
        rows = self.query("SELECT path, folder FROM sources")
        return {path: Path(os.fsdecode(folder)) for path, folder in rows}

    def set_source(self, paths: Iterable[str], folder: Path) -> None:
        rows = ((path, os.fsencode(folder)) for path in paths)
        self.change("REPLACE INTO sources VALUES (?, ?)", rows)

    def digests(self) -> dict[str, str]:
        """Returns the SHA-256 of each picture's file, unless its row is damaged."""
        return dict(self.query(_INTACT))

    def add(self, pictures: Iterable[tuple[str, str | None, np.ndarray]]) -> None:
        """Stores each picture's path, digest and grid of shape (side, side, depth)."""
        rows = [(path, sha, *_columns(path, grid)) for path, sha, grid in pictures]
        self.change("REPLACE INTO pictures VALUES (?, ?, ?, ?, ?)", rows)

    def add_states(self, pictures: Iterable[tuple[str, np.ndarray]]) -> None:
        """Stores pictures' states by path. They count as stored only after `add`."""
        rows = [(path, *_columns(path, states)) for path, states in pictures]
        self.remove([path for path, *_ in rows])
        self.change("INSERT INTO states VALUES (?, ?, ?, ?)", rows)

    def remove(self, paths: Collection[str]) -> None:
        for table in "pictures", "states":
            self.change(f"DELETE FROM {table} WHERE path = ?", zip(paths))


def recorded_backbone(path: Path) -> BackboneId:
    """Returns the backbone of a store which is about to be added to."""
    if not is_sqlite(path):
        raise ValueError(
            f"{path} exists, and `extract` did not write it. Choose another name, or "
            "pass --overwrite."
        )
    with _Database(path, "rw") as file:
        return file.backbone


def _columns(path: str, values: np.ndarray) -> tuple[int, bytes, int]:
    stored = len(values), values.astype(_VALUE_TYPE).tobytes()
    return *stored, _checksum(path, *stored)


def _checksum(path: str, side: int, grid: bytes) -> int:
    return zlib.crc32(grid, zlib.crc32(f"{path} {side}".encode()))


def _is_intact(path: str, side: int, grid: Any, crc: int | None = None) -> bool:
    return isinstance(grid, bytes) and crc in (None, _checksum(path, side, grid))


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise ValueError(f"{path}: {error}. {_REMEDY}") from None
