"""What the metrics of GQA and of the VQA data set share. Rates are in percent."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from statistics import fmean
from typing import Any


def breakdown(kinds: Iterable[Any], scores: Iterable[float]) -> dict[str, Any]:
    """Returns the accuracy and the count of each kind of question."""
    groups = defaultdict(list)
    for kind, score in zip(kinds, scores, strict=True):
        groups[kind].append(score)
    return {
        str(kind): {"accuracy": 100 * fmean(group), "count": len(group)}
        for kind, group in sorted(groups.items())
    }


def breakdown_lines(title: str, rows: dict[str, Any]) -> Iterator[str]:
    yield f"\nAccuracy / {title}:"
    for kind, row in rows.items():
        yield f"  {kind}: {row['accuracy']:.2f}% ({row['count']} questions)"


def lacking(needed: Collection[str], given: Collection[str], noun: str) -> str:
    """Counts the needed ids that are not given. Returns "" if there are none."""
    if not (missing := [key for key in needed if key not in given]):
        return ""
    return f"{len(missing):,} of the {len(needed):,} {noun}, such as {missing[0]!r}"
