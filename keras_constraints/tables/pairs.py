"""The pairs file: equivalences and entailments, by id."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from keras_constraints.tables.columns import Wanted
from keras_constraints.tables.errors import quote
from keras_constraints.tables.records import read_records

ROLES = ("first", "second", "relation")
RELATIONS = ("equivalent", "entails")


def read_pairs(
    path: Path, row_of_id: Mapping[str, int], id_source: str, encoding: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The equivalent and the entailed pairs, as positions in the table."""
    wanted = Wanted({role: role for role in ROLES}, ROLES, has_flags=False)
    records = read_records(path, wanted, encoding, sheet=None)
    first, second, relations = (records.columns[role] for role in ROLES)

    for name in dict.fromkeys(relations):
        if name.casefold() not in RELATIONS:
            raise records.error(
                relations.index(name),
                f"the relation is {quote(name)}. Use 'equivalent' or 'entails'.",
            )
    ends = [[row_of_id.get(name, -1) for name in ids] for ids in (first, second)]
    pairs = np.array(ends, "int64").T
    unknown = np.argwhere(pairs < 0)
    if len(unknown):
        index, side = unknown[0]
        name = (first, second)[side][index]
        num_more = len(np.unique(unknown[:, 0])) - 1
        more = f"; {num_more:,} more row(s) have unknown ids" if num_more else ""
        raise records.error(
            index,
            f"the id {quote(name)} is not among {id_source}{more}. Correct or delete "
            "the pair; ids match as text, so 007 is not 7.",
        )
    entails = np.array([name.casefold() == "entails" for name in relations], bool)
    return pairs[~entails], pairs[entails]
