"""The pairs file: equivalences and rules, by id."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from keras_constraints.relations.graphs import NO_PAIRS
from keras_constraints.relations.links import EQUIVALENT_PAIR, KINDS, Links
from keras_constraints.relations.rules import YES, Rules
from keras_constraints.tables.errors import TableError, quote, quote_some
from keras_constraints.tables.names import na_remedy
from keras_constraints.tables.records import Records, read_records
from keras_constraints.tables.source import Source

ROLES = ("first", "second", "relation")
CONFIDENCE = "confidence"
LABEL_ROLES = ("first_label", "second_label")


@dataclass(frozen=True)
class Pairs:
    """A pairs file's content, with rows as positions in the table.

    Attributes:
        links: The equivalent pairs, then the rules. Labels are places in `label_names`.
        numbers: Where each rule is in the file.
    """

    path: Path
    links: Links
    label_names: Sequence[str] = ()
    numbers: Sequence[int] = ()

    @cached_property
    def equivalent(self) -> np.ndarray:
        return self.links.rows[self.links.kinds == EQUIVALENT_PAIR]

    @cached_property
    def rules(self) -> Rules:
        return self.links.rules

    @property
    def confidence(self) -> np.ndarray:
        return self.links.confidence

    def on_columns(self, names: list[str], others: list[str], yes: str | None) -> Links:
        """Returns the links for a model that has a column for each of the `names`.

        Args:
            others: The table's labels. A rule on one that the model lacks is left out.
            yes: The label that plain pairs speak of, if that is clear.
        """
        rules, stated = self.rules, self.label_names
        for rule in np.flatnonzero(rules.plain & rules.excludes & (yes is None))[:1]:
            problem = (
                "'excludes' says that two rows are not both yes, but it is unclear "
                f"which of the labels {quote_some(names)} means yes. Name it with "
                "--yes-label, or fill the columns first_label and second_label."
            )
            raise TableError.at(self.path, self.numbers[rule], problem)
        columns = dict.fromkeys(others, -1) | {name: n for n, name in enumerate(names)}
        unknown = [place for place, name in enumerate(stated) if name not in columns]
        for rule, side in np.argwhere(np.isin(rules.labels, unknown))[:1]:
            name = stated[rules.labels[rule, side]]
            problem = (
                f"the label {quote(name)} is not among {quote_some(names)}. Correct "
                f"or delete the rule.{na_remedy(name)}"
            )
            raise TableError.at(self.path, self.numbers[rule], problem)
        plain, named = self.links[self.links.plain], self.links[~self.links.plain]
        labels = np.array([columns.get(name, -1) for name in stated], int)[named.labels]
        return plain + replace(named, labels=labels)[(labels >= 0).all(axis=1)]


NO_PAIRS_FILE = Pairs(Path(), Links.of(EQUIVALENT_PAIR, NO_PAIRS))


def read_pairs(
    path: Path, table: Source, row_of_id: Mapping[str, int], id_source: str
) -> Pairs:
    """Reads the file as the `table` was read, and adds to that one's warnings."""
    headers = {role: role for role in (*ROLES, *LABEL_ROLES, CONFIDENCE)}
    source = Source(path, headers, ROLES, table.encoding, table.na_values, None, False)
    records = read_records(source)
    table.warnings.extend(source.warnings)
    kinds = np.array(records.parse("relation", _kind), "int8")
    equivalent = kinds == EQUIVALENT_PAIR
    rows = _rows(records, row_of_id, id_source)
    names, labels = _labels(records, equivalent)
    confidence = np.array(records.parse(CONFIDENCE, _confidence), float)
    links = Links(rows, np.where(equivalent[:, None], YES, labels), kinds, confidence)
    numbers = np.asarray(records.numbers)[~equivalent].tolist()
    return Pairs(path, links[equivalent] + links[~equivalent], names, numbers)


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


def _kind(cell: str) -> int:
    if cell.casefold() not in KINDS[EQUIVALENT_PAIR:]:
        raise ValueError(
            f"the relation is {quote(cell)}. Use 'equivalent', 'entails' or 'excludes'."
        )
    return KINDS.index(cell.casefold())


def _rows(records: Records, row_of_id: Mapping[str, int], id_source: str) -> np.ndarray:
    sides = records.columns["first"], records.columns["second"]

    def row_of(name: str) -> int:
        # Our own CSV has an apostrophe before an id that looks like a formula.
        return row_of_id.get(name, row_of_id.get(name.removeprefix("'"), -1))

    rows = np.array([[*map(row_of, ids)] for ids in sides], "int64").T
    for index, side in np.argwhere(rows < 0)[:1]:
        num_more = (rows < 0).any(axis=1).sum() - 1
        more = f"; {num_more:,} more row(s) have unknown ids" if num_more else ""
        raise records.error(
            index,
            f"the id {quote(sides[side][index])} is not among {id_source}{more}. "
            "Correct or delete the pair; ids match as text, so 007 is not 7.",
        )
    return rows


def _labels(records: Records, equivalent: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Returns the labels' names, and each row's two as places among them, or YES."""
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
