"""Takes maxima along the paths of a graph, in NumPy or in `keras.ops`.

Values have one row for each node, and `xp` is either of those modules. Only gathers
and reductions are used, which every backend and export format has.
"""

from typing import Any

import numpy as np
from scipy import sparse

from keras_constraints.relations import graphs

# The most added edges, and products in a closure, for each node and edge of a graph.
_FILL, _CLOSURE_WORK = 4, 32


class Gather:
    """Gives each target the maximum over its sources. Every target must have one."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray) -> None:
        sources = sources[graphs.stable_order(targets)].astype("int32")
        degrees = np.bincount(targets)
        starts, bits = np.cumsum(degrees) - degrees, np.frexp(degrees - 1)[1]
        # Targets of similar degree share a table, so padding at most doubles the work.
        self._tables = []
        for number in np.unique(bits):
            own = bits == number
            steps = np.arange(degrees[own].max())[:, None] % degrees[own]
            self._tables.append(sources[starts[own] + steps])
        self._places = np.argsort(graphs.stable_order(bits)).astype("int32")

    def __call__(self, values: Any, xp: Any, reduce: Any = None) -> Any:
        taken = (xp.take(values, table, axis=0) for table in self._tables)
        parts = [(reduce or xp.max)(part, axis=0) for part in taken]
        return xp.take(xp.concatenate(parts), self._places, axis=0)


class Reach:
    """Gives each node the maximum over itself and all nodes with a path to it.

    Listing all paths at once is quickest, but a deep graph has too many. So it is
    first contracted in rounds: some nodes pass their values on and leave, their
    neighbours are joined, and they read their results from those afterwards.
    """

    def __init__(self, count: int, pairs: np.ndarray) -> None:
        size, nodes = count + len(pairs), np.arange(count)
        self._rounds: list[tuple[Gather, Gather]] = []
        cycles = graphs.components(count, pairs, "strong")
        if cycles.max() + 1 < count:
            self._rounds.append((Gather(nodes, cycles), Gather(count + cycles, nodes)))
            count, pairs = cycles.max() + 1, cycles[pairs]
        pairs = graphs.distinct_pairs(pairs)
        while (paths := _all_paths(count, pairs, _CLOSURE_WORK * size)) is None:
            kept = ~_cheap_to_remove(count, pairs, _FILL * size - len(pairs))
            nodes, numbers = np.arange(count), np.cumsum(kept) - 1
            leaving, entering = (pairs[~kept[ends]] for ends in pairs.T)
            sources, targets = np.r_[np.c_[nodes, nodes][kept], leaving].T
            before = Gather(sources, numbers[targets])
            sources, targets = np.r_[np.c_[nodes, nodes], entering].T
            after = Gather(np.where(kept, count + numbers, nodes)[sources], targets)
            self._rounds.append((before, after))
            graph = graphs.adjacency(count, pairs)
            joined = (graph + graphs.adjacency(count, entering) @ graph).nonzero()
            count, pairs = kept.sum(), graphs.subgraph(np.column_stack(joined), kept)
            pairs = graphs.without_shortcuts(count, pairs)
        self._rest = Gather(*paths.nonzero())

    def __call__(self, values: Any, xp: Any, reduce: Any = None) -> Any:
        earlier = []
        for before, _ in self._rounds:
            earlier.append(values)
            values = before(values, xp, reduce)
        values = self._rest(values, xp, reduce)
        for _, after in reversed(self._rounds):
            values = after(xp.concatenate([earlier.pop(), values]), xp, reduce)
        return values


def _all_paths(count: int, pairs: np.ndarray, limit: int) -> sparse.csr_array | None:
    """Returns the reflexive transitive closure, unless a step exceeds the limit."""
    paths = graphs.adjacency(count, pairs) + sparse.eye_array(count, dtype=bool)
    while paths.sum(axis=0) @ paths.sum(axis=1) <= limit:
        shorter, paths = paths, paths @ paths
        if paths.nnz == shorter.nnz:
            return paths
    return None


def _cheap_to_remove(count: int, pairs: np.ndarray, room: int) -> np.ndarray:
    """Marks nodes, no two adjacent, whose removal adds at most `room` edges."""
    leaving, entering = (np.bincount(ends, minlength=count) for ends in pairs.T)
    added = leaving * entering - leaving - entering
    order = np.lexsort([np.random.default_rng(0).random(count), added])
    ranks, chosen = np.argsort(order), np.ones(count, bool)
    chosen[order[ranks[pairs].max(axis=1)]] = False
    chosen[order] &= np.cumsum((added * chosen)[order]) <= room
    return chosen
