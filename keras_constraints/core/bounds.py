"""What known values imply for the other nodes of an order."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from keras_constraints.core import graphs


class Bounds:
    """Each node's range, if `value[a] >= value[b]` for each pair (a, b).

    Args:
        known: Each node's value, or NaN.

    Attributes:
        conflicts: A mask of the pairs on a path between known values that are out of
            order, with no other known value on it.
    """

    def __init__(self, known: np.ndarray, pairs: np.ndarray) -> None:
        self._pairs = pairs
        self.upper, self._from_above = _least_source(known, pairs)
        negated, self._from_below = _least_source(-known, pairs[:, ::-1])
        self.lower = -negated
        self.conflicts = self.upper[pairs[:, 0]] < self.lower[pairs[:, 1]]

    def chain(self) -> list[int]:
        """The numbers of the pairs on one such path, from the smaller end on."""
        start = int(self.conflicts.argmax())

        def walk(steps: np.ndarray, side: int) -> list[int]:
            path = [start]
            while (step := steps[self._pairs[path[-1], side]]) >= 0:
                path.append(step)
            return path

        return walk(self._from_below, 1)[::-1] + walk(self._from_above, 0)[1:]


def _least_source(known: np.ndarray, arcs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least known value with a path to each node, and the last arc of that path."""
    count, sources = len(known), np.flatnonzero(~np.isnan(known))
    levels, ranks = np.unique(known[sources], return_inverse=True)
    inner = graphs.distinct_pairs(arcs[np.isnan(known[arcs[:, 1]])])
    # Starting at a higher value costs more than any path.
    lengths = np.concatenate([np.ones(len(inner)), ranks * float(count) + 1])
    tails = np.concatenate([inner[:, 0], np.full(len(sources), count)])
    heads = np.concatenate([inner[:, 1], sources])
    ends = tails.astype("int32"), heads.astype("int32")
    graph = sparse.csr_array((lengths, ends), shape=(count + 1, count + 1))
    distances, parents = csgraph.dijkstra(
        graph, indices=count, return_predecessors=True
    )
    reached = np.flatnonzero(np.isfinite(distances[:count]))
    least, steps = np.full(count, np.inf), np.full(count, -1)
    least[reached] = levels[(distances[reached].astype("int64") - 1) // max(count, 1)]
    used = np.flatnonzero(parents[arcs[:, 1]] == arcs[:, 0])
    steps[arcs[used, 1]] = used
    return least, steps
