"""Reads and writes plain CSV files."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

Rows = list[dict[str, str]]


def read_rows(path: Path) -> Rows:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_columns(path: Path, *names: str) -> list[np.ndarray]:
    rows = read_rows(path)
    return [np.array([row[name] for row in rows], object) for name in names]


def write_rows(
    path: Path, header: Iterable[str], rows: Iterable[Sequence[str]]
) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
