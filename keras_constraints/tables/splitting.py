"""Divides a table's rows into train, validation and test without leaks."""

import zlib
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from keras_constraints.core import graphs, validation
from keras_constraints.core.links import GROUP
from keras_constraints.tables import limits
from keras_constraints.tables.errors import TableError, quote
from keras_constraints.tables.table import SPLITS, TEST, TRAIN, VALIDATION, Table

HELD_OUT_SHARE = 0.15
LARGEST_UNIT_SHARE = 0.9


@dataclass(frozen=True, slots=True)
class _Unit:
    """Rows that must share a split, by the count and names of their labels."""

    number: int
    size: int
    labels: tuple[str, ...]
    draw: float


def split_rows(table: Table) -> dict[str, np.ndarray]:
    """The ascending positions of the rows in "train", "validation" and "test".

    Any of them may hold unlabelled rows. Train and validation always hold labelled
    ones; test may be empty if the table has a split column.
    """
    if not table.labelled.any():
        raise TableError.at(table.path, None, "no row has a label. Label some rows.")
    given = np.full(len(table), TRAIN) if table.split is None else table.split
    rows = {name: np.flatnonzero(given == name) for name in SPLITS}
    if not table.labelled[rows[TRAIN]].any():
        problem = "no labelled row has the split 'train'. Mark some as train."
        raise TableError.at(table.path, None, problem)
    if table.labelled[rows[VALIDATION]].any():
        return rows

    names = [TEST, VALIDATION] if table.split is None else [VALIDATION]
    for name, held_out in _hold_out(table, rows[TRAIN], names).items():
        rows[name] = np.sort(np.concatenate([rows[name], held_out]))
        rows[TRAIN] = np.setdiff1d(rows[TRAIN], held_out, assume_unique=True)
    return rows


def training_labels(table: Table, rows: dict[str, np.ndarray]) -> list[str]:
    """The sorted labels of the training rows, if a classifier can have that many."""
    found = {name for row in rows[TRAIN].tolist() for name in table.labels[row]}
    names = sorted(name for name in found if name != table.none_label)
    if table.none_label is not None and len(names) == 1:
        problem = "one label, or none, is a choice between two. Leave out --none-label."
        raise TableError.at(table.path, None, problem)
    if not 2 <= len(names) <= limits.MAX_LABELS:
        problem = (
            f"the training rows have {len(names):,} distinct label(s), and a "
            f"classifier needs from 2 to {limits.MAX_LABELS:,}. Check --label-column."
        )
        raise TableError.at(table.path, None, problem)
    return names


def text_key(text: str) -> str:
    """Texts that differ only in case and spacing are the same question."""
    return " ".join(text.casefold().split())


def _hold_out(
    table: Table, rows: np.ndarray, names: list[str]
) -> dict[str, np.ndarray]:
    keys = [text_key(table.texts[row]) for row in rows.tolist()]
    texts = validation.as_codes("texts", keys, len(keys))
    unit_of_row = graphs.merge_partitions(table.relations.classes[rows], texts)
    sizes = np.bincount(unit_of_row[table.labelled[rows]])
    if sizes.max() > max(LARGEST_UNIT_SHARE * sizes.sum(), 1):
        # A few false pairs can chain most rows together, and training will drop them.
        links = table.relations_among(rows)._stated()
        firm = links[(links.kinds == GROUP) | (links.confidence == 1)]
        classes = graphs.components(len(rows), firm.equivalent_pairs())
        unit_of_row = graphs.merge_partitions(classes, texts)
    draws = np.fromiter((zlib.crc32(key.encode()) / 2**32 for key in keys), float)
    del keys
    units = _spread_labels(_labelled_units(table, rows, unit_of_row, draws))
    chosen = _choose(units, names)

    total = sum(unit.size for unit in units)
    largest = max(units, key=lambda unit: unit.size)
    if largest.size > max(LARGEST_UNIT_SHARE * total, 1):
        first = table.ids[rows[np.argmax(unit_of_row == largest.number)]]
        raise TableError.at(
            table.path,
            None,
            f"one group of equivalent or identical rows, with the id {quote(first)}, "
            f"holds {largest.size:,} of the {total:,} labelled rows, which leaves too "
            "few to hold out. Look for a false pair or a placeholder group, or assign "
            "train, validation and test in a split column.",
        )
    if not all(chosen.values()):
        raise TableError.at(
            table.path,
            None,
            f"{total:,} labelled row(s) in {len(units):,} independent group(s) are too "
            f"few to hold out {' and '.join(names)} rows and keep every label in "
            "train. Add rows so that labels have several groups each, or assign train, "
            "validation and test in a split column.",
        )
    return {
        name: rows[np.isin(unit_of_row, [unit.number for unit in held_out])]
        for name, held_out in chosen.items()
    }


def _labelled_units(
    table: Table, rows: np.ndarray, unit_of_row: np.ndarray, draws: np.ndarray
) -> list[_Unit]:
    """In the order of a hash of their texts, which sorting the file does not change."""
    labelled = table.labelled[rows]
    sizes = np.bincount(unit_of_row[labelled]).tolist()
    order = np.flatnonzero(labelled)[np.argsort(draws[labelled], kind="stable")]
    labels: dict[int, tuple[str, ...]] = {}
    for number, row in zip(
        unit_of_row[order].tolist(), rows[order].tolist(), strict=True
    ):
        known = labels.setdefault(number, table.labels[row])
        if known != table.labels[row]:
            labels[number] = tuple(sorted({*known, *table.labels[row]}))
    # Unlike the least hash, the sum does not put large units first.
    sums = np.bincount(unit_of_row[order], draws[order]) % 1
    units = [
        _Unit(number, sizes[number], names, float(sums[number]))
        for number, names in labels.items()
    ]
    return sorted(units, key=lambda unit: unit.draw)


def _spread_labels(units: list[_Unit]) -> list[_Unit]:
    """Orders the units so that any stretch of them has each label in proportion."""
    counts = Counter(label for unit in units for label in unit.labels)
    by_rarest_label = defaultdict(list)
    for index, unit in enumerate(units):
        by_rarest_label[min(unit.labels, key=counts.__getitem__)].append(index)
    places = np.empty(len(units))
    for label, indices in by_rarest_label.items():
        offset = zlib.crc32(label.encode()) / 2**32
        places[indices] = (np.arange(len(indices)) + offset) / len(indices)
    return [units[index] for index in np.argsort(places, kind="stable")]


def _choose(units: list[_Unit], names: list[str]) -> dict[str, list[_Unit]]:
    """Fills each held-out split in turn, never with the last unit of a label."""
    in_train = Counter(label for unit in units for label in unit.labels)
    quota = HELD_OUT_SHARE * sum(unit.size for unit in units)
    chosen: dict[str, list[_Unit]] = {name: [] for name in names}
    taken: set[int] = set()

    def can_spare(unit: _Unit) -> bool:
        return unit.number not in taken and all(
            in_train[label] > 1 for label in unit.labels
        )

    def take(unit: _Unit, name: str) -> None:
        chosen[name].append(unit)
        taken.add(unit.number)
        in_train.subtract(unit.labels)

    # One unit each comes first, in case only a few can be spared.
    for name in names:
        fitting = (unit for unit in units if unit.size <= quota and can_spare(unit))
        first = next(fitting, None) or min(
            filter(can_spare, units), key=lambda unit: unit.size, default=None
        )
        if first is None:
            return chosen
        take(first, name)
    for name in names:
        room = quota - chosen[name][0].size
        for unit in units:
            if room < 0.5:
                break
            # Overshooting is fine while it ends nearer to the quota.
            if unit.size <= 2 * room and can_spare(unit):
                take(unit, name)
                room -= unit.size
    return chosen
