"""Rules between the labels of one row, stated once for all rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from scipy.sparse import csgraph

from keras_constraints.lazy import row_slices
from keras_constraints.relations import graphs
from keras_constraints.relations.reachability import Gather, Reach
from keras_constraints.relations.rules import Rules

# Probabilities from one half to 1 lie on this grid in float32, so sums on it are exact.
_GRID = 2.0**24
_MAX_LABELS, _EXCLUSIONS_AT_ONCE = 2**24, 4096


class LabelGraph:
    """`kc.LabelRules` without Keras. It takes the same arguments.

    `pairs` has the columns of each distinct rule, the entailments first, and the mask
    `excludes` marks the exclusions. `labels` has each column's name, or is None.
    """

    def __init__(self, entails: Any = (), excludes: Any = (), labels: Any = None):
        self.labels = None if labels is None else [*map(_plain, labels)]
        columns: dict[Any, int] = {}
        for column, name in enumerate(self.labels or ()):
            if columns.setdefault(name, column) != column:
                raise ValueError(f"`labels` holds {name!r} twice. Make names unique.")
        if columns and all(isinstance(name, str) for name in columns):
            columns |= {column: column for column in columns.values()}
        order = graphs.distinct_pairs(_read_pairs("entails", entails, columns))
        rivals = np.unique(np.sort(_read_pairs("excludes", excludes, columns)), axis=0)
        self.pairs = np.concatenate([order, rivals])
        self.excludes = np.arange(len(self.pairs)) >= len(order)
        self._count = count = int(self.pairs.max(initial=0)) + 1
        self._up, self._down = Reach(count, order), Reach(count, order[:, ::-1])
        # The extra node is a probability of 0, for the labels without a rival.
        none = np.column_stack([np.full(count, count), np.arange(count)])
        self._rivals = Gather(*np.concatenate([rivals, rivals[:, ::-1], none]).T)
        self._check_possible(order, rivals)

    @classmethod
    def of(cls, rules: Any) -> "LabelGraph":
        """Reads a `kc.LabelRules`, or a dict of its arguments."""
        graph = cls(**rules) if isinstance(rules, Mapping) else rules
        if not isinstance(graph := getattr(graph, "graph", graph), cls):
            raise TypeError(
                "`label_rules` must be a `kc.LabelRules`, or a dict of its arguments "
                f"such as {{'entails': [(0, 1)]}}. Received a {type(rules).__name__}."
            )
        return graph

    def __len__(self) -> int:
        return len(self.pairs)

    def arguments(self) -> dict[str, Any]:
        """Returns the constructor's arguments, as lists that JSON can hold."""
        pairs, kind = self._names(self.pairs), self.excludes
        entails, excludes = pairs[~kind].tolist(), pairs[kind].tolist()
        return {"entails": entails, "excludes": excludes, "labels": self.labels}

    def check_width(self, width: int) -> None:
        needed = len(self.labels) if self.labels else max(width, self._count)
        if width != needed:
            raise ValueError(
                f"The label rules are for {needed} labels, but there are {width} "
                "columns. Give each label a column, and count columns from 0."
            )

    def enforce(self, probabilities: Any, xp: Any = np) -> Any:
        """Makes float32 or float64 probabilities obey exactly, in NumPy or `keras.ops`.

        No step depends on how a compiler orders or fuses the arithmetic.
        """
        missing, clipped = xp.isnan(probabilities), xp.clip(probabilities, 0, 1)
        given = xp.transpose(xp.where(missing, xp.zeros_like(clipped), clipped))
        values = given[: self._count]
        # Both bounds obey the entailments, and rounding keeps their mean in order.
        values = (self._up(values, xp) - self._down(-values, xp)) * 0.5
        if self.excludes.any():
            rivals = self._strongest_rivals(values, xp)
            # From one half up, 1 - x is exact, where a sum would be rounded.
            clash = xp.minimum(values, rivals) > 1 - xp.maximum(values, rivals)
            shares = 0.5 + xp.round((values - rivals) * (_GRID / 2)) / _GRID
            values = xp.where(clash, xp.minimum(values, shares), values)
            values = -self._down(-values, xp)
        values = xp.transpose(xp.concatenate([values, given[self._count :]]))
        return xp.where(missing, clipped, values)

    def breaks(self, values: Any) -> Iterator[Rules]:
        """Yields the rules that labels or scores break, a run of rows at a time."""
        for some in row_slices((len(values), len(self) + values.shape[1])):
            cells = np.asarray(values[some], "float64").T
            yield self._unmet(cells, cells, some.start)

    def within_reach(
        self, values: np.ndarray, unbounded: Rules, margin: float
    ) -> Iterator[Rules]:
        """Yields the rules that the nearest obeying values can depend on, likewise.

        A cell ends between the highest one below it and the lowest one above it, and
        most rules hold for all such values. A cell of `unbounded` may go anywhere.
        """
        free = np.zeros(values.shape, bool)
        free[unbounded.rows, unbounded.labels] = True
        for some in row_slices((len(values), len(self) + values.shape[1])):
            own, anywhere = (a[some, : self._count].T for a in (values, free))
            high = self._up(np.where(anywhere, 1, own), np)
            # Ties are decided afterwards, either way.
            high[abs(high - 0.5) < margin] += 2 * margin
            left = 1 - self._strongest_rivals(high, np)
            low = -self._down(-np.minimum(np.where(anywhere, 0, own), left), np)
            low[abs(low - 0.5) < margin] -= 2 * margin
            yield self._unmet(high, low, some.start)

    def _unmet(self, high: np.ndarray, low: np.ndarray, start: int) -> Rules:
        """Lists the rules that can break within bounds of shape (labels, rows)."""
        first, second = self.pairs.T
        limit = np.where(self.excludes[:, None], 1 - high[second], low[second])
        rows, rules = np.nonzero((high[first] > limit).T)
        return Rules(start + np.c_[rows, rows], self.pairs[rules], self.excludes[rules])

    def _strongest_rivals(self, values: Any, xp: Any) -> Any:
        return self._rivals(xp.concatenate([values, xp.zeros_like(values[:1])]), xp)

    def _names(self, columns: Any) -> np.ndarray:
        return np.fromiter(self.labels or range(self._count), object)[columns]

    def _check_possible(self, order: np.ndarray, rivals: np.ndarray) -> None:
        """Refuses a label that entails both ends of an exclusion."""
        for start in range(0, len(rivals), _EXCLUSIONS_AT_ONCE):
            # Each end of each exclusion passes one bit down to what entails it.
            some = rivals[start : start + _EXCLUSIONS_AT_ONCE]
            byte, bit = np.divmod(np.arange(len(some))[:, None], 8)
            marks = np.zeros((self._count, 2, byte.max() + 1), "uint8")
            places: Any = some, [0, 1], byte
            np.bitwise_or.at(marks, places, (1 << bit).astype("uint8"))
            marks = self._down(marks, np, np.bitwise_or.reduce)
            both = marks[:, 0] & marks[:, 1]
            for label in np.flatnonzero(both.any(axis=1))[:1]:
                pair = some[np.unpackbits(both[label], bitorder="little").argmax()]
                graph, reasons = graphs.adjacency(self._count, order), []
                before = csgraph.breadth_first_order(graph, label)[1]
                for path in ([end] for end in pair if end != label):
                    while path[-1] != label:
                        path.append(before[path[-1]])
                    reasons.append(" entails ".join(map(repr, self._names(path[::-1]))))
                reasons.append(" excludes ".join(map(repr, self._names(pair))))
                raise ValueError(
                    f"The label {self._names(label)!r} can never apply: "
                    f"{'; '.join(reasons)}. Correct or remove one of these rules."
                )


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _read_pairs(name: str, pairs: Any, columns: dict[Any, int]) -> np.ndarray:
    """Reads pairs of names if `columns` has any, and else pairs of columns."""
    pairs = pairs.to_numpy() if hasattr(pairs, "columns") else pairs
    pairs, found = pairs.items() if hasattr(pairs, "items") else pairs, []
    for index, pair in enumerate(() if pairs is None else pairs):
        if np.asarray(pair, object).shape != (2,):
            raise ValueError(
                f"`{name}[{index}]` is {pair!r}. Give a list of pairs of labels, such "
                "as [(3, 7), (3, 9)]."
            )
        for label in map(_plain, pair):
            is_column = type(label) is int and 0 <= label < _MAX_LABELS
            if not (label in columns if columns else is_column):
                raise ValueError(
                    f"`{name}[{index}]` names {label!r}, which is not "
                    + ("in `labels`. " if columns else "a column number. ")
                    + "Give either column numbers, counted from 0, or names together "
                    "with `labels=`, the name of each column."
                )
            found.append(columns.get(label, label))
    return np.array(found, "int64").reshape(-1, 2)
