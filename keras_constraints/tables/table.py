"""A table that has been read and validated."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.core import validation
from keras_constraints.core.relations import Relations

SPLITS = TRAIN, VALIDATION, TEST = "train", "validation", "test"


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Texts with their labels and relations; every list has an entry per row.

    Attributes:
        ids: From the id column, or else "1", "2" and so on.
        labels: Sorted names; none for an unlabelled row.
        groups: None for a row in no group.
        operations: Sorted names; None for a row that is not annotated.
        equivalent: The pairs file's equivalent pairs, as positions.
        entails: Its entailments, premise first.
        split: "train", "validation" or "test"; None without a split column.
    """

    path: Path
    ids: list[str]
    texts: list[str]
    labels: list[tuple[str, ...]]
    groups: list[str | None]
    operations: list[tuple[str, ...] | None]
    equivalent: np.ndarray
    entails: np.ndarray
    split: np.ndarray | None

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def multi_label(self) -> bool:
        return any(len(names) > 1 for names in self.labels)

    @cached_property
    def labelled(self) -> np.ndarray:
        """A mask of the rows that have a label."""
        return np.fromiter(map(bool, self.labels), bool, len(self))

    @cached_property
    def relations(self) -> Relations:
        """The relations among all rows, whatever their split."""
        return Relations(
            len(self), self.groups, self.equivalent, self.entails, self.operations
        )

    def relations_among(self, rows: Any) -> Relations:
        """The relations of `rows` (positions or a mask), as if there were no others.

        Unlike `relations.subset`, this breaks a chain of pairs that passes through
        another row, so nothing known about held-out rows can reach training.
        """
        if np.asarray(rows).dtype == bool:
            rows = np.flatnonzero(validation.as_mask("rows", rows, len(self)))
        rows = validation.as_rows("rows", rows, len(self))
        positions = np.full(len(self), -1)
        positions[rows] = np.arange(len(rows))
        if (positions >= 0).sum() != len(rows):
            raise ValueError("`rows` must list each row at most once.")

        def inside(pairs: np.ndarray) -> np.ndarray:
            moved = positions[pairs]
            return moved[(moved >= 0).all(axis=1)]

        return Relations(
            len(rows),
            groups=[self.groups[row] for row in rows],
            equivalent=inside(self.equivalent),
            entails=inside(self.entails),
            operations=[self.operations[row] for row in rows],
        )
