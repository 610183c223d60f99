"""Divides a table's rows into train, validation and test without leaks."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keras_constraints.relations import graphs
from keras_constraints.relations.links import EQUIVALENT_PAIR, GROUP
from keras_constraints.tables import limits, twins
from keras_constraints.tables.errors import quote
from keras_constraints.tables.table import SPLITS, TEST, TRAIN, VALIDATION, Table

HELD_OUT_SHARE = 0.15
# A split that has this much of its share is not worth cutting a pair for.
ENOUGH_FILLED = 2 / 3
LARGEST_UNIT_SHARE, USUAL_UNIT_ROWS = 0.9, 100


class _Unit(NamedTuple):
    """Rows that must share a split, by the count and names of their labels."""

    number: int
    size: int
    labels: tuple[str, ...]


def split_rows(table: Table) -> dict[str, np.ndarray]:
    """Returns the ascending positions of the rows in "train", "validation" and "test".

    Any of them may hold unlabelled rows. Train and validation always hold labelled
    ones; test may be empty if the table has a split column.
    """
    if not table.labelled.any():
        raise table.error("no row has a label. Label some rows.")
    given = np.full(len(table), TRAIN) if table.split is None else table.split
    rows = {name: np.flatnonzero(given == name) for name in SPLITS}
    if not table.labelled[rows[TRAIN]].any():
        raise table.error("no labelled row has the split 'train'. Mark some as train.")
    if table.labelled[rows[VALIDATION]].any():
        return rows

    names = [TEST, VALIDATION] if table.split is None else [VALIDATION]
    for name, held_out in _hold_out(table, rows[TRAIN], names).items():
        rows[name] = np.sort(np.concatenate([rows[name], held_out]))
        rows[TRAIN] = np.setdiff1d(rows[TRAIN], held_out, assume_unique=True)
    return rows


def training_labels(table: Table, rows: dict[str, np.ndarray]) -> list[str]:
    """Returns the training rows' sorted labels, and refuses too few or too many."""
    table.check_labels()
    found = {name for row in rows[TRAIN].tolist() for name in table.labels[row]}
    names = sorted(name for name in found if name != table.none_label)
    if table.none_label is not None and len(names) == 1:
        problem = "one label, or none, is a choice between two. Leave out --none-label."
        raise table.error(problem)
    if not 2 <= len(names) <= limits.MAX_LABELS:
        raise table.error(
            f"the training rows have {len(names):,} distinct label(s), and a "
            f"classifier needs from 2 to {limits.MAX_LABELS:,}. Check --label-column."
        )
    return names


def text_key(text: str) -> str:
    """Returns the text without differences in case and spacing."""
    return " ".join(text.casefold().split())


def _hold_out(
    table: Table, rows: np.ndarray, names: list[str]
) -> dict[str, np.ndarray]:
    # In this order, sorting the file changes nothing.
    rows = np.array(sorted(rows.tolist(), key=table.texts.__getitem__))
    quota = HELD_OUT_SHARE * table.labelled[rows].sum()
    most = -1.0
    for tried in _partitions(table, rows, quota):
        offered = _units(table, rows, tried)
        found = _choose(offered, names, quota)
        filled = min(sum(unit.size for unit in some) for some in found.values()) / quota
        if filled > most:
            most, unit_of_row, units, chosen = filled, tried, offered, found
        if filled >= ENOUGH_FILLED:
            break

    total = sum(unit.size for unit in units)
    largest = max(units, key=lambda unit: unit.size)
    remedy = "or assign train, validation and test in a split column."
    if largest.size > max(LARGEST_UNIT_SHARE * total, 1):
        first = table.ids[rows[unit_of_row == largest.number].min()]
        raise table.error(
            f"one group of equivalent or identical rows, with the id {quote(first)}, "
            f"holds {largest.size:,} of the {total:,} labelled rows, which leaves too "
            f"few to hold out. Look for a false pair or a placeholder group, {remedy}"
        )
    if not all(chosen.values()):
        raise table.error(
            f"{total:,} labelled row(s) in {len(units):,} independent group(s) are too "
            f"few to hold out {' and '.join(names)} rows and keep every label in "
            f"train. Add rows so that labels have several groups each, {remedy}"
        )
    return {
        name: rows[np.isin(unit_of_row, [unit.number for unit in held_out])]
        for name, held_out in chosen.items()
    }


def _partitions(table: Table, rows: np.ndarray, quota: float) -> Iterator[np.ndarray]:
    """Yields ids of the rows that must share a split, in ever smaller units.

    A few false pairs can chain most rows together. They show in a unit that is too
    large to hold out and has several labels, and only such a unit is cut.
    """
    texts = [table.texts[row] for row in rows.tolist()]
    same, similar = twins.find_twins(texts)
    stated = graphs.merge_partitions(table.relations.classes[rows], same)
    whole = graphs.merge_partitions(stated, graphs.components(len(rows), similar))
    yield whole

    labels = table.label_codes[rows]
    kinds = np.unique(np.c_[stated, labels][labels >= 0], axis=0)[:, 0]
    is_chain = np.bincount(kinds, minlength=len(rows)) > 1
    is_chain = is_chain[stated] & (np.bincount(stated, labels >= 0) > quota)[stated]
    links = table.relations_among(rows).stated_links()
    certain = links[(links.kinds == GROUP) | (links.confidence == 1)]
    firm = graphs.merge_partitions(certain.classes(len(rows)), same)
    units = graphs.compact(np.where(is_chain, firm, len(rows) + stated))[1]
    pairs = np.r_[links.rows[links.kinds == EQUIVALENT_PAIR], similar]
    if units.max() > whole.max():
        for limit in np.inf, 2 * quota, quota / 2:
            yield twins.join_alike(units, pairs, texts, labels, limit)


def _units(table: Table, rows: np.ndarray, unit_of_row: np.ndarray) -> list[_Unit]:
    """Orders the labelled units so that any stretch has each label in proportion."""
    rows, numbers = rows[table.labelled[rows]], unit_of_row[table.labelled[rows]]
    labels: dict[int, tuple[str, ...]] = {}
    for number, row in zip(numbers.tolist(), rows.tolist(), strict=True):
        if (known := labels.setdefault(number, table.labels[row])) != table.labels[row]:
            labels[number] = tuple(sorted({*known, *table.labels[row]}))
    hashes = [zlib.crc32(text_key(table.texts[row]).encode()) for row in rows.tolist()]
    # Unlike the least hash, the sum does not put large units first.
    draws, sizes = np.bincount(numbers, hashes) % 2**32, np.bincount(numbers).tolist()
    order = sorted(labels, key=draws.tolist().__getitem__)
    units = [_Unit(number, sizes[number], labels[number]) for number in order]

    counts = Counter(label for unit in units for label in unit.labels)
    by_rarest_label = defaultdict(list)
    for index, unit in enumerate(units):
        by_rarest_label[min(unit.labels, key=counts.__getitem__)].append(index)
    places = np.empty(len(units))
    for label, indices in by_rarest_label.items():
        offset = zlib.crc32(label.encode()) / 2**32
        places[indices] = (np.arange(len(indices)) + offset) / len(indices)
    return [units[index] for index in np.argsort(places, kind="stable")]


def _choose(
    units: list[_Unit], names: list[str], quota: float
) -> dict[str, list[_Unit]]:
    """Fills each held-out split in turn, never with the last unit of a label."""
    in_train = Counter(label for unit in units for label in unit.labels)
    chosen: dict[str, list[_Unit]] = {name: [] for name in names}
    taken: set[int] = set()
    # A huge unit would stand for all held-out rows, and starve its label in train.
    small = [unit for unit in units if unit.size <= max(quota / 2, USUAL_UNIT_ROWS)]

    def take(unit: _Unit, name: str) -> bool:
        if unit.number in taken or any(in_train[label] < 2 for label in unit.labels):
            return False
        chosen[name].append(unit)
        taken.add(unit.number)
        in_train.subtract(unit.labels)
        return True

    # One unit each comes first, in case only a few can be spared.
    offered = [unit for unit in small if unit.size <= quota]
    offered += sorted(units, key=lambda unit: unit.size)
    if all(any(take(unit, name) for unit in offered) for name in names):
        for name in names:
            room = quota - chosen[name][0].size
            for unit in small:
                # Overshooting is fine while it ends nearer to the quota.
                if unit.size <= 2 * room and take(unit, name):
                    room -= unit.size
    return chosen
