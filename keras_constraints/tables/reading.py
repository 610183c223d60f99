"""Turns a file's columns into a validated table."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path

import numpy as np

from keras_constraints.core.validation import NO_GROUP
from keras_constraints.tables.columns import Columns, Wanted, header_key
from keras_constraints.tables.errors import TableError, quote
from keras_constraints.tables.names import na_remedy, placeholder_warnings, read_names
from keras_constraints.tables.pairs import Pairs, read_pairs
from keras_constraints.tables.records import Records, read_records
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
    need_labels: bool = True,
    need_relations: bool = False,
    yes_label: str | None = None,
    none_label: str | None = None,
    label_separator: str | None = None,
    na_values: Collection[str] = (),
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Reads CSV, TSV, JSON Lines or xlsx, or raises `TableError`.

    Args:
        pairs: A file with the columns first, second and relation.
        need_labels: If false, only ids and texts are read, and no pairs.
        need_relations: Reads groups and pairs even without `need_labels`.
        yes_label: The label that means "yes" in pairs that name no labels.
        none_label: The label that says that no other applies.
        label_separator: What joins a cell's labels: "|" if None, nothing if "".
        na_values: What counts as an empty cell, in the table and the pairs.
        encoding: That of the table and the pairs, unless it is one of Excel's.
        sheet: The table's sheet, if a workbook has several that could be it.
    """
    path = Path(path)
    wanted = _wanted(path, columns, need_labels, need_relations)
    records = read_records(path, wanted, encoding, sheet, na_values)
    texts = records.columns["text"]
    if not texts:
        raise TableError.at(path, None, "there are no data rows. Add some.")
    if "" in texts:
        raise records.error(
            texts.index(""),
            f"the text is empty{_more(texts.count('') - 1)}. Add it or delete the row.",
        )
    row_of_id = _index_ids(records)
    separator = SEPARATOR if label_separator is None else label_separator
    labels = read_names(records, "label", separator)
    if none_label is not None:
        _check_none_label(path, records, labels, none_label)
    operations = read_names(records, "operations", SEPARATOR)
    groups = records.columns.get("group", [""] * len(texts))
    stated = Pairs()
    if pairs is not None and (need_labels or need_relations):
        id_source = f"the ids of {path}"
        if not records.filled("id"):
            id_source += f", which has no id column, and so the ids 1 to {len(texts)}"
        stated = read_pairs(Path(pairs), row_of_id, id_source, encoding, na_values)
    warnings = [*records.warnings, *stated.warnings]
    for role, values in {
        "text": texts,
        "label": {name for own in set(labels) for name in own} - {none_label},
        "group": {*groups} - NO_GROUP,
        "operation": {name for own in set(operations) for name in own},
    }.items():
        warnings += placeholder_warnings(role, values)
    return Table(
        path=path,
        ids=list(row_of_id),
        texts=texts,
        labels=labels,
        groups=[name if name and name not in NO_GROUP else None for name in groups],
        operations=[names or None for names in operations],
        pairs=stated,
        split=_read_split(records, labels),
        yes_label=yes_label,
        warnings=warnings,
        none_label=none_label,
        na_values=na_values,
    )


def _wanted(
    path: Path, columns: Columns, need_labels: bool, need_relations: bool
) -> Wanted:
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
            raise TableError.at(
                path,
                None,
                f"the column {quote(name)} cannot be both the {other} and the {role}. "
                f"Change --{other}-column or --{role}-column, or copy the column.",
            )
    return Wanted(headers, [*essential, *named])


def _check_none_label(
    path: Path, records: Records, labels: list[tuple[str, ...]], name: str
) -> None:
    rows = [row for row, own in enumerate(labels) if name in own]
    if not rows:
        problem = (
            f"--none-label is {quote(name)}, but no row has that label. Give it to the "
            "rows to which no other applies; an empty cell means not labelled yet."
        )
        raise TableError.at(path, None, problem)
    for row in rows:
        if len(labels[row]) > 1:
            problem = f"{quote(name)} stands beside other labels. Delete it, or them."
            raise records.error(row, problem)


def _more(count: int) -> str:
    return f", as in {count:,} more row(s)" if count else ""


def _index_ids(records: Records) -> dict[str, int]:
    ids = records.filled("id")
    if ids is None:
        return {str(row + 1): row for row in range(len(records.numbers))}
    if "" in ids:
        raise records.error(
            ids.index(""),
            f"the id is empty{_more(ids.count('') - 1)}. Give each row its own id.",
        )
    row_of_id: dict[str, int] = {}
    for row, name in enumerate(ids):
        earlier = row_of_id.setdefault(name, row)
        if earlier != row:
            raise records.error(
                row,
                f"the id {quote(name)} is a duplicate of that in row "
                f"{records.numbers[earlier]}. Give each row its own id.",
            )
    return row_of_id


def _read_split(records: Records, labels: list[tuple[str, ...]]) -> np.ndarray | None:
    cells = records.filled("split")
    if cells is None:
        return None
    meanings = {cell: SPLIT_SPELLINGS.get(header_key(cell)) for cell in set(cells)}
    for row, cell in enumerate(cells):
        # An unlabelled partner needs no split: it is of use in training only.
        if meanings[cell] is None and (cell or labels[row]):
            raise records.error(
                row,
                f"the split is {quote(cell) if cell else 'empty'}. Use train, "
                "validation or test, or remove the column for an automatic split."
                + na_remedy(cell),
            )
    return np.array([meanings[cell] or TRAIN for cell in cells])
