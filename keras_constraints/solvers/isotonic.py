"""Orders on a directed graph: isotonic regression, and what known values imply."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from keras_constraints.progress import progress
from keras_constraints.relations import graphs
from keras_constraints.solvers.closure import BATCH_NODES, heaviest_closure


def bounded_isotonic_regression(
    values: np.ndarray, weights: np.ndarray, pairs: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Fits within the lower and upper `bounds`, which must obey the pairs too."""
    lower, upper = bounds
    # Bisection finds the two neighbouring bounds between which each node ends.
    levels = np.unique(np.append(bounds, [-np.inf, np.inf]))
    places, edges = np.zeros(len(values), int), graphs.distinct_pairs(pairs)
    for bit in reversed(range((len(levels) - 2).bit_length())):
        middle = levels.take(places + 2**bit, mode="clip")
        above = middle <= lower
        doubtful = ~above & (middle < upper)
        edges = edges[places[edges[:, 0]] == places[edges[:, 1]]]
        above[doubtful] = heaviest_closure(
            (weights * (values - middle))[doubtful], graphs.subgraph(edges, doubtful)
        )
        places += above * 2**bit
    lower, upper = levels[places], levels[places + (lower < upper)]
    pairs = pairs[lower[pairs[:, 0]] < upper[pairs[:, 1]]]
    return np.clip(isotonic_regression(values, weights, pairs), lower, upper)


def isotonic_regression(
    values: np.ndarray, weights: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Fits by weighted least squares, with `fit[a] >= fit[b]` for each pair (a, b).

    Cycles become single nodes. Each connected block is then split at its mean until it
    is ordered or level. The nodes that end above it are the heaviest upward-closed set.
    """
    cycles = graphs.components(len(values), pairs, "strong")
    values = np.bincount(cycles, weights * values)
    weights = np.bincount(cycles, weights)
    values, edges = values / weights, graphs.distinct_pairs(cycles[pairs])
    # Each split bounds both sides, so rounded capacities cannot break the order.
    lower, upper = np.full_like(values, -np.inf), np.full_like(values, np.inf)
    # Nodes that no edge joins to any others, and their edges as places among them.
    # For the bar's estimate, each split counts as a third of the work that is left.
    pending = [(np.arange(len(values)), edges, 1.0)]
    with progress("Ordering", total=len(values), unit="value") as bar:
        while pending:
            nodes, edges, work = pending.pop()
            fit = np.clip(values[nodes], lower[nodes], upper[nodes])
            if not (broken := fit[edges[:, 0]] < fit[edges[:, 1]]).any():
                bar.update(int(work * len(nodes)))
                continue
            blocks = graphs.components(len(nodes), edges)
            active = graphs.whole_blocks(blocks, edges[broken, 0])
            bar.update(int(work * (~active).sum()))
            nodes, edges = nodes[active], graphs.subgraph(edges, active)
            blocks = graphs.compact(blocks[active])[1]
            for own, _, inner in graphs.component_batches(blocks, edges, BATCH_NODES):
                some, ids = nodes[own], blocks[own] - blocks[own].min()
                means, above, level = _split(values[some], weights[some], ids, inner)
                means = np.clip(means, lower[some], upper[some])
                lower[some[above | level]] = means[above | level]
                upper[some[~above | level]] = means[~above | level]
                uncut = above[inner[:, 0]] == above[inner[:, 1]]
                pending.append((some, inner.compress(uncut, axis=0), work * 2 / 3))
                bar.update(int(work * len(some) / 3))
    return np.clip(values, lower, upper)[cycles]


def _split(
    values: np.ndarray, weights: np.ndarray, blocks: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns each node's block mean, and masks of those that end above and at it."""
    means = np.bincount(blocks, weights * values) / np.bincount(blocks, weights)
    above = heaviest_closure(weights * (values - means[blocks]), edges)
    share_above = np.bincount(blocks, above) / np.bincount(blocks)
    return means[blocks], above, ((share_above == 0) | (share_above == 1))[blocks]


class Bounds:
    """Each node's range, if `value[a] >= value[b]` for each pair (a, b).

    `known` has each node's value, or NaN. The mask `conflicts` marks the pairs on a
    path between known values that are out of order, with no other known value on it.
    """

    def __init__(self, known: np.ndarray, pairs: np.ndarray) -> None:
        self._pairs = pairs
        self.upper, self._from_above = _least_source(known, pairs)
        negated, self._from_below = _least_source(-known, pairs[:, ::-1])
        self.lower = -negated
        self.conflicts = self.upper[pairs[:, 0]] < self.lower[pairs[:, 1]]

    def chain(self) -> list[int]:
        """Returns the numbers of the pairs on one such path, from its smaller end."""
        start = int(self.conflicts.argmax())

        def walk(steps: np.ndarray, side: int) -> list[int]:
            path = [start]
            while (step := steps[self._pairs[path[-1], side]]) >= 0:
                path.append(step)
            return path

        return walk(self._from_below, 1)[::-1] + walk(self._from_above, 0)[1:]


def _least_source(known: np.ndarray, arcs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the least known value with a path to each node, and its last arc."""
    count, sources = len(known), np.flatnonzero(~np.isnan(known))
    levels, ranks = np.unique(known[sources], return_inverse=True)
    inner = graphs.distinct_pairs(arcs[np.isnan(known[arcs[:, 1]])])
    # Starting at a higher value costs more than any path.
    lengths = np.concatenate([np.ones(len(inner)), ranks * float(count) + 1])
    tails = np.concatenate([inner[:, 0], np.full(len(sources), count)])
    heads = np.concatenate([inner[:, 1], sources])
    ends = tails.astype("int32"), heads.astype("int32")
    graph = sparse.csr_array((lengths, ends), shape=(count + 1, count + 1))
    distances, parents = csgraph.dijkstra(graph, True, count, return_predecessors=True)
    reached = np.flatnonzero(np.isfinite(distances[:count]))
    least, steps = np.full(count, np.inf), np.full(count, -1)
    least[reached] = levels[(distances[reached].astype("int64") - 1) // max(count, 1)]
    used = np.flatnonzero(parents[arcs[:, 1]] == arcs[:, 0])
    steps[arcs[used, 1]] = used
    return least, steps
