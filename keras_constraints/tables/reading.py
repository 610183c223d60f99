"""Turns a file's columns into a validated table."""

from collections.abc import Collection
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.relations.validation import NO_GROUP
from keras_constraints.tables import names
from keras_constraints.tables.errors import TableError, quote
from keras_constraints.tables.label_rules import LabelRulesFile, read_label_rules
from keras_constraints.tables.pairs import NO_PAIRS_FILE, read_pairs
from keras_constraints.tables.records import Records, read_records
from keras_constraints.tables.source import Columns, Source, header_key
from keras_constraints.tables.table import TEST, TRAIN, VALIDATION, Table

SEPARATOR = "|"
USUAL_COLUMNS = Columns()
SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training", "trn"], TRAIN),
    **dict.fromkeys(["validation", "val", "valid", "validate"], VALIDATION),
    **dict.fromkeys(["dev", "development"], VALIDATION),
    **dict.fromkeys(["test", "testing", "tst"], TEST),
}


def read_table(
    path: str | Path,
    columns: Columns = USUAL_COLUMNS,
    *,
    pairs: str | Path | None = None,
    label_rules: str | Path | None = None,
    need_labels: bool = True,
    need_relations: bool = False,
    yes_label: str | None = None,
    none_label: str | None = None,
    label_separator: str | None = None,
    na_values: Collection[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
    confidence: float | None = None,
) -> Table:
    """Reads CSV, TSV, JSON Lines or xlsx, or raises `TableError`.

    Args:
        pairs: A file with the columns first, second and relation.
        label_rules: A file with the same columns, of rules by label name.
        need_labels: If false, only ids and texts are read, and no pairs.
        need_relations: Reads groups and pairs even without `need_labels`.
        yes_label: The label that means "yes" in pairs that name no labels.
        none_label: The label that says that no other applies.
        label_separator: What joins a cell's labels: "|" if None, nothing if "".
        na_values: What counts as an empty cell, in the table and the pairs. With ""
            among them, nothing else does, not even a group called NA.
        encoding: That of the table and the pairs, unless it is one of Excel's.
        sheet: The table's sheet, if a workbook has several that could be it.
        confidence: That of the groups, and of pairs that have none of their own.
    """
    path = Path(path)
    headers, required = _wanted(path, columns, need_labels, need_relations)
    source = Source(path, headers, required, encoding, na_values, sheet)
    records = read_records(source)
    if not records.numbers:
        raise source.error("there are no data rows. Add some.")
    texts = _filled(records, "text", "Add it or delete the row.")
    row_of_id = _index_ids(records)
    separator = SEPARATOR if label_separator is None else label_separator
    labels = names.read_names(records, "label", separator)
    if none_label is not None:
        _check_none_label(records, labels, none_label)
    rules = LabelRulesFile()
    if label_rules is not None:
        rules, labels = read_label_rules(Path(label_rules), source, labels, none_label)
    operations = names.read_names(records, "operations", SEPARATOR)
    groups = records.cells("group")
    stated = NO_PAIRS_FILE
    if pairs is not None and (need_labels or need_relations):
        id_source = f"the ids of {path}"
        if not any(records.cells("id")):
            id_source += f", which has no id column, and so the ids 1 to {len(texts)}"
        stated = read_pairs(Path(pairs), source, row_of_id, id_source)
    odd = {
        "text": names.MISSING.intersection(texts),
        "label": names.MISSING_NAMES.intersection(chain(*set(labels))) - {none_label},
        "group": names.MISSING_GROUPS.intersection(groups) - NO_GROUP,
        "operation": names.MISSING_NAMES.intersection(chain(*set(operations))),
    }
    # Leaving out a relation costs little, but a false one misleads training.
    emptied = {} if "" in na_values else {r: odd[r] for r in ("group", "operation")}
    for role, found in odd.items():
        source.warnings.extend(names.placeholder_warnings(role, found, role in emptied))
    no_group = {"", *NO_GROUP, *emptied.get("group", ())}
    no_operations = {(), *((name,) for name in emptied.get("operation", ()))}
    return Table(
        path=path,
        ids=list(row_of_id),
        texts=texts,
        labels=labels,
        groups=[None if name in no_group else name for name in groups],
        operations=[None if own in no_operations else own for own in operations],
        pairs=stated,
        split=_read_split(records, labels),
        yes_label=yes_label,
        warnings=source.warnings,
        none_label=none_label,
        confidence=confidence,
        na_values=na_values,
        label_rules=rules,
    )


def _wanted(
    path: Path, columns: Columns, need_labels: bool, need_relations: bool
) -> tuple[dict[str, str], list[str]]:
    """Returns the header of each role to read, and the roles that are required."""
    given = asdict(columns)
    read = given if need_labels else ["id", "text", *["group"] * need_relations]
    named = {role: given[role] for role in read if given[role] is not None}
    essential = ["text", "label"] if need_labels else ["text"]
    # After `--label-column group`, that column gives no groups, in prediction either.
    taken = {header_key(name) for name in given.values() if name is not None}
    headers = {
        role: named.get(role, role)
        for role in read
        if role in named or role in essential or role not in taken
    }
    roles: dict[str, str] = {}
    for role, name in headers.items():
        other = roles.setdefault(header_key(name), role)
        if other != role:
            raise TableError(
                f"{path}: the column {quote(name)} cannot be both the {other} and the "
                f"{role}. Change --{other}-column or --{role}-column, or copy it."
            )
    return headers, [*essential, *named]


def _check_none_label(records: Records, labels: list[Any], name: str) -> None:
    rows = [row for row, own in enumerate(labels) if name in own]
    if not rows:
        raise records.source.error(
            f"--none-label is {quote(name)}, but no row has that label. Give it to the "
            "rows to which no other applies; an empty cell means not labelled yet."
        )
    for row in rows:
        if len(labels[row]) > 1:
            problem = f"{quote(name)} stands beside other labels. Delete it, or them."
            raise records.error(row, problem)


def _filled(records: Records, role: str, remedy: str) -> list[str]:
    """Returns a column, and refuses an empty cell in it."""
    cells = records.cells(role)
    if count := cells.count(""):
        more = f", as in {count - 1:,} more row(s)" if count > 1 else ""
        raise records.error(cells.index(""), f"the {role} is empty{more}. {remedy}")
    return cells


def _index_ids(records: Records) -> dict[str, int]:
    if not any(records.cells("id")):
        return {str(row + 1): row for row in range(len(records.numbers))}
    row_of_id: dict[str, int] = {}
    for row, name in enumerate(_filled(records, "id", "Give each row its own id.")):
        earlier = row_of_id.setdefault(name, row)
        if earlier != row:
            raise records.error(
                row,
                f"the id {quote(name)} is a duplicate of that in row "
                f"{records.numbers[earlier]}. Give each row its own id.",
            )
    return row_of_id


def _read_split(records: Records, labels: list[tuple[str, ...]]) -> np.ndarray | None:
    if not any(cells := records.cells("split")):
        return None
    meanings = {cell: SPLIT_SPELLINGS.get(header_key(cell)) for cell in set(cells)}
    for row, cell in enumerate(cells):
        # An unlabelled partner needs no split: it is of use in training only.
        if meanings[cell] is None and (cell or labels[row]):
            raise records.error(
                row,
                f"the split is {quote(cell) if cell else 'empty'}. Use train, "
                "validation or test, or remove the column for an automatic split."
                + names.na_remedy(cell),
            )
    return np.array([meanings[cell] or TRAIN for cell in cells])
