"""Finds a picture by the names that question files give it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import PurePosixPath

# The VQA data set calls COCO_train2014_000000000009.jpg "9".
_PADDED_NUMBER = re.compile(r"(?:^|_)(\d{12})$")


class PictureNames(Collection[str]):
    """Iterates over pictures' paths, and contains each name that fits just one.

    A name may lack the suffix, and may have fewer or more leading folders. A whole
    path goes before one that only ends so.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = dict.fromkeys(paths)
        self._fitting: dict[str, list[str]] = defaultdict(list)
        for path in self._paths:
            stem = path.removesuffix(PurePosixPath(path).suffix)
            numbers = (str(int(digits)) for digits in _PADDED_NUMBER.findall(stem))
            for name in {*_endings(path), *_endings(stem), *numbers}:
                self._fitting[name].append(path)

    def fitting(self, name: str) -> list[str]:
        """Returns the paths that the name could stand for."""
        if name in self._paths:
            return [name]
        for number, ending in enumerate(_endings(name)):
            found = self._fitting.get(ending, [])
            if whole := [p for p in found if p.count("/") == ending.count("/")]:
                return whole
            # "cats/1.jpg" may stand for "1.jpg", but never for "dogs/1.jpg".
            if found and not number:
                return found
        return []

    def fullest(self, path: str) -> str:
        """Returns the longest of the paths that this one of them could stand for."""
        return max(self._fitting[_endings(path)[0]], key=len)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and len(self.fitting(name)) == 1

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def stem_of(path: str) -> str:
    """Returns the shortest name that a picture goes by."""
    return PurePosixPath(_endings(path)[-1]).stem


def _endings(path: str) -> list[str]:
    """Returns a path's endings, longest first, as Windows and macOS compare them."""
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold())
    return ["/".join(parts[start:]) for start in range(len(parts))]
