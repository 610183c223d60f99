"""What is known about the rows of a data set, stored as indices."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_constraints.core import graphs, validation
from keras_constraints.core.summary import Summary, summarize

EQUIVALENT, ENTAILS, OPERATIONS = "equivalent", "entails", "operations"
PRESENT, ABSENT, UNKNOWN = 1, 0, -1


class Relations:
    """Equivalences, entailments and operation sets among the rows of a data set.

    Rows are positions in the data, and any relation may cover a few rows only.

    Args:
        num_rows: The number of rows, labelled or not.
        groups: An id per row; rows that share one are equivalent. None, NaN
            and "" mean no group.
        equivalent: Pairs of equivalent rows. Equivalence is transitive, so
            pairs and groups are merged into classes.
        entails: Pairs of rows, premise first.
        operations: A list of names per row, or None where it is not annotated.
        pairs: Your own directed relations, as `{name: pairs of rows}`, for a
            `Constraint` subclass with that `relation`.

    Attributes:
        classes: Each row's equivalence class, numbered from 0. A row without
            equivalents is alone in its class.
        pairs: The distinct pairs of each directed relation, "entails" included.
        operation_names: The sorted names of all operations.

    Example:
        >>> relations = Relations(4, groups=["a", "a", None, None], entails=[(2, 3)])
        >>> relations.classes.tolist()
        [0, 0, 1, 2]
    """

    def __init__(
        self,
        num_rows: int,
        groups: Any = None,
        equivalent: Any = None,
        entails: Any = None,
        operations: Any = None,
        *,
        pairs: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(num_rows, int | np.integer) or num_rows < 0:
            raise ValueError(
                "`num_rows` must be the number of rows, such as len(x). "
                f"Received: {num_rows!r:.60}"
            )
        self.num_rows = int(num_rows)
        links = validation.as_pairs(EQUIVALENT, equivalent, num_rows)
        if groups is not None:
            codes = validation.as_codes("groups", groups, num_rows)
            links = np.concatenate([links, graphs.star_pairs(codes)[codes >= 0]])
        self.classes = graphs.components(num_rows, links)

        for name in {EQUIVALENT, ENTAILS, OPERATIONS}.intersection(pairs or {}):
            raise ValueError(f"`pairs` cannot hold {name!r}. Pass it as `{name}=`.")
        self.pairs = {
            name: graphs.distinct_pairs(validation.as_pairs(name, values, num_rows))
            for name, values in {ENTAILS: entails, **(pairs or {})}.items()
        }
        self.operation_names, self._operations, self._annotated = (
            validation.as_operations(operations, num_rows)
        )

    def summary(self, labels: Any = None) -> Summary:
        """Coverage, class sizes, cycles and, given labels, conflicts.

        Args:
            labels: A label per row (None or NaN where it has none), or a matrix
                with one row of targets each.
        """
        return summarize(self, labels)

    def subset(self, rows: Any) -> "Relations":
        """The relations among `rows` (positions or a mask), renumbered in that order.

        Two rows stay equivalent even if the chain that joined them is left out.
        """
        if np.asarray(rows).dtype == bool:
            rows = np.flatnonzero(validation.as_mask("rows", rows, self.num_rows))
        rows = validation.as_rows("rows", rows, self.num_rows)
        if rows.ndim != 1 or np.bincount(rows).max(initial=0) > 1:
            raise ValueError(
                f"`rows` must list each row at most once. Received: {rows!r:.80}"
            )
        positions = np.full(self.num_rows, -1)
        positions[rows] = np.arange(len(rows))
        subset = copy.copy(self)
        subset.num_rows = len(rows)
        subset.classes = np.unique(self.classes[rows], return_inverse=True)[1]
        subset.pairs = {
            name: graphs.distinct_pairs(
                positions[pairs][(positions[pairs] >= 0).all(1)]
            )
            for name, pairs in self.pairs.items()
        }
        subset._operations = self._operations[rows]
        subset._annotated = self._annotated[rows]
        return subset

    def __repr__(self) -> str:
        return f"Relations({self.num_rows} rows: {', '.join(self._kinds()) or 'none'})"

    def _covered(self, relation: str) -> np.ndarray:
        """A mask of the rows that take part in a relation."""
        if relation == EQUIVALENT:
            return np.bincount(self.classes)[self.classes] > 1
        if relation == OPERATIONS:
            return self._annotated & bool(self.operation_names)
        covered = np.zeros(self.num_rows, bool)
        covered[self.pairs.get(relation, [])] = True
        return covered

    def _kinds(self) -> list[str]:
        """The names of the relations that cover at least one row."""
        names = [EQUIVALENT, *self.pairs, OPERATIONS]
        return [name for name in names if self._covered(name).any()]

    def _tags(self, rows: np.ndarray, names: Sequence[str]) -> np.ndarray:
        """PRESENT, ABSENT or UNKNOWN for each of the rows and operation names."""
        own = {name: column for column, name in enumerate(self.operation_names)}
        shared = [column for column, name in enumerate(names) if name in own]
        tags = np.full((len(rows), len(names)), ABSENT, "int8")
        present = self._operations[rows].toarray()
        tags[:, shared] = present[:, [own[names[column]] for column in shared]]
        tags[~self._annotated[rows]] = UNKNOWN
        return tags


def check_relations(
    relations: Any, num_rows: int | None = None, data_name: str = "x"
) -> None:
    if not isinstance(relations, Relations):
        raise TypeError(
            f"`relations` must be a `Relations`. Received a "
            f"{type(relations).__name__}; wrap it, as in Relations(len(x), groups=...)."
        )
    if num_rows not in (None, relations.num_rows):
        raise ValueError(
            f"`relations` describes {relations.num_rows} rows, but `{data_name}` has "
            f"{num_rows}. Build it for these rows, or cut it with `relations.subset`."
        )
