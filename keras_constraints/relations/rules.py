"""Rules between answers, and the error for rules that cannot hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from keras_constraints.relations import graphs

# The label of a plain pair, which speaks of whichever label means "yes".
YES = -1
MAX_ROWS_SHOWN = 8


@dataclass(frozen=True)
class Rules:
    """If the first row has its label, the second has its own, or lacks it.

    Attributes:
        rows: The first and the second row of each rule.
        labels: Their labels, as column numbers.
        excludes: Whether the second row lacks its label.
    """

    rows: np.ndarray
    labels: np.ndarray
    excludes: np.ndarray

    @classmethod
    def of(cls, entails: np.ndarray, excludes: np.ndarray) -> "Rules":
        """Makes rules from lines of (first, second, first_label, second_label)."""
        lines = np.concatenate([entails, excludes])
        return cls(lines[:, :2], lines[:, 2:], np.arange(len(lines)) >= len(entails))

    @classmethod
    def none(cls) -> "Rules":
        return cls.of(*np.empty((2, 0, 4), "int64"))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray) -> "Rules":
        return Rules(self.rows[chosen], self.labels[chosen], self.excludes[chosen])

    def __add__(self, other: "Rules") -> "Rules":
        return Rules(
            np.concatenate([self.rows, other.rows]),
            np.concatenate([self.labels, other.labels]),
            np.concatenate([self.excludes, other.excludes]),
        )

    @property
    def plain(self) -> np.ndarray:
        return self.labels[:, 0] == YES

    def renumber(self, numbers: np.ndarray) -> "Rules":
        return Rules(numbers[self.rows], self.labels, self.excludes)

    def moved_to(self, positions: np.ndarray) -> "Rules":
        """Renumbered, without the rules on a row whose position is -1."""
        return self.among(positions >= 0).renumber(positions[positions >= 0])

    def with_label(self, label: int) -> "Rules":
        """The same rules, about one label of both rows."""
        return Rules(self.rows, np.full_like(self.rows, label), self.excludes)

    def among(self, kept: np.ndarray) -> "Rules":
        """The rules among the rows in the mask `kept`, renumbered."""
        inside = kept[self.rows[:, 0]] & kept[self.rows[:, 1]]
        return self[inside].renumber(np.cumsum(kept) - 1)

    def distinct(self) -> "Rules":
        """Sorted, without repeats, and without the rules that say nothing."""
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
        """The flat positions of the cells named, and the rules as yes/no among them."""
        cells, numbers = graphs.compact(self.rows * width + self.labels)
        return cells, Rules(numbers, np.ones_like(numbers), self.excludes)

    def excess(self, values: np.ndarray) -> np.ndarray:
        """How far each inequality is from holding; 0 or less where it holds."""
        first, second = values[self.rows, self.labels].astype("float64").T
        return first - np.where(self.excludes, 1 - second, second)

    def broken_by(self, chosen: np.ndarray) -> np.ndarray:
        """A mask of the rules that one label for each row breaks."""
        first, second = (chosen[self.rows] == self.labels).T
        return first & (second == self.excludes)


class Contradiction(ValueError):
    """Rules and known labels that no answers can obey. `rows` are those involved."""

    def __init__(self, rows: Sequence[int]) -> None:
        super().__init__(rows)
        self.rows = list(dict.fromkeys(map(int, rows)))

    def __str__(self) -> str:
        return self.describe()

    def describe(self, ids: Sequence[str] | None = None) -> str:
        """The message, with the rows named by `ids` if those are given."""
        names = [str(row) if ids is None else repr(ids[row]) for row in self.rows]
        if len(names) > MAX_ROWS_SHOWN:
            half = MAX_ROWS_SHOWN // 2
            names[half:-half] = [f"({len(names) - 2 * half:,} more)"]
        return (
            f"The rules and known labels of the {'row' if ids is None else 'id'}"
            f"{'s' * (len(names) > 1)} {', '.join(names)} contradict each other. "
            "Correct or remove one of them."
        )
