"""The pairs file: equivalences and rules, by id."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from keras_constraints.relations.relations import ENTAILS, EQUIVALENT, EXCLUDES
from keras_constraints.relations.rules import YES, Rules
from keras_constraints.tables.errors import TableError, quote
from keras_constraints.tables.names import na_remedy
from keras_constraints.tables.records import Records, read_records
from keras_constraints.tables.source import Source

ROLES = ("first", "second", "relation")
CONFIDENCE = "confidence"
LABEL_ROLES = ("first_label", "second_label")
RELATIONS = (EQUIVALENT, ENTAILS, EXCLUDES)


@dataclass(frozen=True)
class Pairs:
    """A pairs file's content, with rows as positions in the table.

    Attributes:
        rules: The entailments and exclusions. Their labels are places in `label_names`.
        numbers: Where each rule is in the file.
        confidence: That of each equivalent pair and then each rule, or NaN.
    """

    path: Path = Path()
    equivalent: np.ndarray = field(default_factory=lambda: np.empty((0, 2), "int64"))
    rules: Rules = field(default_factory=Rules.none)
    label_names: Sequence[str] = ()
    numbers: Sequence[int] = ()
    confidence: np.ndarray = field(default_factory=lambda: np.empty(0))

    def error(self, rule: int, problem: str) -> TableError:
        return TableError.at(self.path, self.numbers[rule], problem)


def read_pairs(
    path: Path, table: Source, row_of_id: Mapping[str, int], id_source: str
) -> Pairs:
    """Reads the file as the `table` was read, and adds to that one's warnings."""
    headers = {role: role for role in (*ROLES, *LABEL_ROLES, CONFIDENCE)}
    source = Source(path, headers, ROLES, table.encoding, table.na_values, None, False)
    records = read_records(source)
    table.warnings.extend(source.warnings)
    relations = np.array(records.parse("relation", _relation), int)
    equivalent, _, excludes = relations == np.arange(3)[:, None]
    rows = _rows(records, row_of_id, id_source)
    names, labels = _labels(records, equivalent)
    rules = Rules(rows, labels, excludes)[~equivalent]
    numbers = np.asarray(records.numbers)[~equivalent].tolist()
    confidence = np.array(records.parse(CONFIDENCE, _confidence), float)
    confidence = confidence[np.argsort(~equivalent, kind="stable")]
    return Pairs(path, rows[equivalent], rules, names, numbers, confidence)


def _confidence(cell: str) -> float:
    """Reads 0.9, and what spreadsheets make of it: 0,9 and 90%."""
    with suppress(ValueError):
        value = float(cell.replace(",", ".").removesuffix("%") if cell else "nan")
        value /= 100 if cell.endswith("%") else 1
        if 0 <= value <= 1 or not cell:
            return value
    raise ValueError(
        f"the confidence is {quote(cell)}. Give a number from 0 to 1, or leave it "
        f"empty.{na_remedy(cell)}"
    )


def _relation(cell: str) -> int:
    """The relation's place in RELATIONS."""
    if cell.casefold() not in RELATIONS:
        raise ValueError(
            f"the relation is {quote(cell)}. Use 'equivalent', 'entails' or 'excludes'."
        )
    return RELATIONS.index(cell.casefold())


def _rows(records: Records, row_of_id: Mapping[str, int], id_source: str) -> np.ndarray:
    sides = records.columns["first"], records.columns["second"]

    def row_of(name: str) -> int:
        # Our own CSV has an apostrophe before an id that looks like a formula.
        return row_of_id.get(name, row_of_id.get(name.removeprefix("'"), -1))

    rows = np.array([[*map(row_of, ids)] for ids in sides], "int64").T
    unknown = np.argwhere(rows < 0)
    if len(unknown):
        index, side = unknown[0]
        num_more = len(np.unique(unknown[:, 0])) - 1
        more = f"; {num_more:,} more row(s) have unknown ids" if num_more else ""
        raise records.error(
            index,
            f"the id {quote(sides[side][index])} is not among {id_source}{more}. "
            "Correct or delete the pair; ids match as text, so 007 is not 7.",
        )
    return rows


def _labels(records: Records, equivalent: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The labels' names, and each row's two as places among them, or YES."""
    sides = [records.cells(role) for role in LABEL_ROLES]
    names = sorted({*sides[0], *sides[1]} - {""})
    places = {"": YES} | {name: place for place, name in enumerate(names)}
    labels = np.array([[places[name] for name in side] for side in sides], "int64").T
    num_named = (labels != YES).sum(axis=1)
    for index in np.flatnonzero(~equivalent & (num_named == 1))[:1]:
        raise records.error(
            index,
            "only one of first_label and second_label is filled. Fill both, or neither "
            "for a rule between two yes/no answers.",
        )
    differing = (num_named == 2) & (labels[:, 0] != labels[:, 1])
    for index in np.flatnonzero(equivalent & differing)[:1]:
        raise records.error(
            index,
            "equivalent rows share their whole answer, but the two labels "
            "differ. Empty them, or state two 'entails' rules, one in each direction.",
        )
    return names, labels
