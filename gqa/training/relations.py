"""The three relations: which of them prepared data has, and their constraints."""

from collections.abc import Collection
from typing import Any

import numpy as np

import keras_constraints as kc
from gqa.preparation.prepared import Rows

EQUIVALENCE, ENTAILMENT, OPERATIONS = "equivalence", "entailment", "operations"
# The weights of section 4.2.
WEIGHTS = {EQUIVALENCE: 0.5, ENTAILMENT: 0.1, OPERATIONS: 0.1}
_REMEDIES = {
    EQUIVALENCE: 'prepare it with the "all" files, or from a table with groups',
    ENTAILMENT: 'prepare it from official questions, with the "all" files, '
    "or from a table with --pairs",
    OPERATIONS: "prepare it from official questions or a table's operations column, "
    "with a lower --min-operation-count",
}


def available(rows: Rows) -> list[str]:
    data = {
        EQUIVALENCE: rows.equivalent,
        ENTAILMENT: rows.entails,
        OPERATIONS: rows.operations,
    }
    return [name for name, pairs in data.items() if len(pairs)]


def require(rows: Rows, name: str, user: str) -> None:
    if name not in available(rows):
        raise ValueError(
            f"{user} needs {name}, and the training data has none; {_REMEDIES[name]}."
        )


def make_constraints(
    names: Collection[str], scale: float | None, project: bool, equalize: bool = False
) -> list[Any]:
    """`scale` multiplies the paper's weights, and None makes them automatic.

    `equalize` is `kc.Entailment`'s.
    """
    kinds = {
        EQUIVALENCE: (kc.Equivalence, {}),
        ENTAILMENT: (kc.Entailment, {"equalize": equalize}),
        OPERATIONS: (kc.Operations, {}),
    }
    return [
        kind(
            None if scale is None else scale * WEIGHTS[name], project=project, **options
        )
        for name, (kind, options) in kinds.items()
        if name in names
    ]


def make_relations(
    rows: Rows, names: Collection[str], operations: list[str]
) -> kc.Relations:
    return kc.Relations(
        len(rows.ids),
        equivalent=rows.equivalent if EQUIVALENCE in names else None,
        entails=rows.entails if ENTAILMENT in names else None,
        operations=_programs(rows, operations) if OPERATIONS in names else None,
    )


def _programs(rows: Rows, operations: list[str]) -> list[list[str] | None]:
    programs: list[Any] = [[] if known else None for known in rows.annotated]
    names = np.array(operations, object)[rows.operations[:, 1]]
    for row, name in zip(rows.operations[:, 0].tolist(), names, strict=True):
        programs[row].append(name)
    return programs
