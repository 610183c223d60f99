"""Question ids as arrays of bytes, and an index that finds millions at a time."""

from collections.abc import Iterable

import numpy as np

from gqa.formats import spans

ABSENT = -1
_WORD_BYTES = 8
# 2**64 over the golden ratio, whose multiples spread evenly over the high bits.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def as_bytes(ids: Iterable[str]) -> np.ndarray:
    text = spans.joined(list(ids))
    ends = np.flatnonzero(np.frombuffer(text, "uint8") == spans.END)
    lengths = np.diff(ends, prepend=-1) - 1
    return spans.cut(text, ends - lengths, lengths, lengths.max(initial=1))


class IdIndex:
    """Finds rows by question id, through buckets of ids with similar hashes.

    A binary search misses the cache at nearly every step, and a dict of all of GQA's
    ids takes 2 GB.
    """

    def __init__(self, ids: np.ndarray) -> None:
        self._ids = ids
        self._bits = max(len(ids), 1).bit_length()
        buckets = self._buckets(ids)
        # One sort of plain numbers orders the rows by bucket, and then by position.
        keys = np.sort(buckets << 32 | np.arange(len(ids)))
        self._rows = (keys & 0xFFFFFFFF).astype("int32")
        counts = np.bincount(buckets + 1, minlength=2**self._bits + 1)
        self._starts = np.cumsum(counts, dtype="int32")

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Returns the first row with each id, or ABSENT."""
        found = np.full(len(ids), ABSENT, "int32")
        buckets = self._buckets(ids)
        places, ends = self._starts.take(buckets), self._starts.take(buckets + 1)
        pending = np.flatnonzero(places < ends)
        while len(pending):
            rows = self._rows.take(places.take(pending))
            equal = self._ids.take(rows) == ids.take(pending)
            found[pending] = np.where(equal, rows, ABSENT)
            places[pending] += 1
            pending = pending[~equal & (places.take(pending) < ends.take(pending))]
        return found

    def first_repeat(self) -> tuple[int, int] | None:
        """Returns the first two rows with the lowest id that repeats."""
        firsts = self.find(self._ids)
        repeats = np.flatnonzero(firsts != np.arange(len(firsts)))
        if not len(repeats):
            return None
        row = repeats[self._ids[repeats].argmin()]
        return firsts[row], row

    def _buckets(self, ids: np.ndarray) -> np.ndarray:
        count = -(-self._ids.itemsize // _WORD_BYTES)
        words = ids.astype(f"S{count * _WORD_BYTES}").view("uint64").reshape(-1, count)
        hashes = np.zeros(len(ids), "uint64")
        for word in words.T:
            hashes = (hashes ^ word) * _MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
        return (hashes * _MULTIPLIER >> np.uint64(64 - self._bits)).astype("int64")
