"""Rules between answers, and the error for rules that cannot hold."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from keras_constraints.relations import graphs

# The label of a plain pair, which speaks of whichever label means "yes".
YES = -1
MAX_ROWS_SHOWN = 8


@dataclass(frozen=True)
class LabelledPairs:
    """Statements about two rows and a label of each, stored as parallel arrays.

    A subclass adds arrays of its own. Indexing selects statements, and `+` joins them.
    """

    rows: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | list[int]) -> Self:
        return type(self)(*(array[chosen] for array in vars(self).values()))

    def __add__(self, other: Self) -> Self:
        return self.join([self, other])

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(np.concatenate, arrays))

    @property
    def plain(self) -> np.ndarray:
        """A mask of the pairs that name no labels."""
        return self.labels[:, 0] == YES

    def with_label(self, label: int) -> Self:
        return replace(self, labels=np.full_like(self.rows, label))

    def renumber(self, numbers: np.ndarray) -> Self:
        """Gives each row its new number, and drops the pairs of a row that gets -1."""
        rows = numbers[self.rows]
        return replace(self, rows=rows)[(rows[:, 0] >= 0) & (rows[:, 1] >= 0)]

    def in_batches(
        self, blocks: np.ndarray, size: int
    ) -> Iterator[tuple[np.ndarray, Self]]:
        """Yields about `size` rows at a time, in whole blocks, with their own pairs."""
        for rows, own, ends in graphs.component_batches(blocks, self.rows, size):
            yield rows, replace(self[own], rows=ends)

    def among(self, kept: np.ndarray) -> Self:
        """Returns the pairs among the rows in the mask `kept`, renumbered."""
        return self.renumber(np.where(kept, np.cumsum(kept) - 1, -1))


@dataclass(frozen=True)
class Rules(LabelledPairs):
    """If the first row has its label, the second has its own or, if `excludes`, not."""

    excludes: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, excludes: bool = False) -> Self:
        """Makes plain rules of one kind from pairs of rows."""
        return cls(rows, np.full_like(rows, YES), np.full(len(rows), excludes))

    def distinct(self) -> "Rules":
        """Sorts the rules, and drops repeats and those that say nothing."""
        cells = self.rows * (self.labels.max(initial=0) + 2) + self.labels
        swap = (self.excludes & (cells[:, 0] > cells[:, 1]))[:, None]
        rows, labels, cells = (
            np.where(swap, part[:, ::-1], part)
            for part in (self.rows, self.labels, cells)
        )
        keys = np.stack([cells[:, 1], cells[:, 0], self.excludes])
        order = np.lexsort(keys)
        new = np.diff(keys[:, order], prepend=-2).any(axis=0)
        useful = self.excludes | (cells[:, 0] != cells[:, 1])
        return Rules(rows, labels, self.excludes)[order[new & useful[order]]]

    def on_cells(self, width: int) -> tuple[np.ndarray, "Rules"]:
        """Returns the named cells' flat positions, and the yes/no rules among them."""
        cells, numbers = graphs.compact(self.rows * width + self.labels)
        return cells, Rules(numbers, np.ones_like(numbers), self.excludes)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """Measures how far each inequality is from holding; 0 or less if it holds."""
        first, second = values[self.rows, self.labels].astype("float64").T
        return first - np.where(self.excludes, 1 - second, second)

    def broken_by(self, chosen: np.ndarray) -> np.ndarray:
        """Marks the rules that are broken if each row has its `chosen` label."""
        first, second = (chosen[self.rows] == self.labels).T
        return first & (second == self.excludes)


class Contradiction(ValueError):
    """Rules and known labels that no answers can obey. `rows` are those involved."""

    def __init__(self, rows: Sequence[int]) -> None:
        super().__init__(rows)
        self.rows = list(dict.fromkeys(map(int, rows)))

    def describe(self, ids: Sequence[str] | None = None) -> str:
        """Returns the message, with the rows named by `ids` if those are given."""
        names = [str(row) if ids is None else repr(ids[row]) for row in self.rows]
        if len(names) > MAX_ROWS_SHOWN:
            half = MAX_ROWS_SHOWN // 2
            names[half:-half] = [f"({len(names) - 2 * half:,} more)"]
        return (
            f"The rules and known labels of the {'row' if ids is None else 'id'}"
            f"{'s' * (len(names) > 1)} {', '.join(names)} contradict each other. "
            "Correct or remove one of them."
        )

    __str__ = describe
