"""Lays out an evaluation in the order and wording of the official script."""

from collections.abc import Iterator
from typing import Any

_METRICS = (
    "binary open accuracy consistency validity plausibility grounding distribution"
)
_TABLES = {
    "structural": "structural type",
    "semantic": "semantic type",
    "steps": "steps number",
    "words": "words number",
}


def report_lines(results: dict[str, Any], with_unavailable: bool) -> Iterator[str]:
    reasons, links = results["unavailable"], results["links"]
    for name in _METRICS.split():
        if name in reasons:
            if with_unavailable:
                yield f"{name.capitalize()}: not available ({reasons[name]})"
            continue
        unit = " (lower is better)" if name == "distribution" else "%"
        yield f"{name.capitalize()}: {results[name]:.2f}{unit}"
        if name == "consistency" and links["present"] < links["listed"]:
            yield (
                f"  over the {links['present']:,} of {links['listed']:,} entailment "
                f"links ({links['share']:.1f}%) whose questions are in the file; the "
                'official figure needs the "all" file'
            )
    for name, title in _TABLES.items():
        if name not in reasons:
            yield from breakdown_lines(title, results[name])
        elif with_unavailable:
            yield f"\nAccuracy / {title}: not available ({reasons[name]})"


def breakdown_lines(title: str, rows: dict[str, Any]) -> Iterator[str]:
    yield f"\nAccuracy / {title}:"
    for kind, row in rows.items():
        yield f"  {kind}: {row['accuracy']:.2f}% ({row['count']} questions)"
