"""Small graph routines over arrays of row pairs."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph


def adjacency(num_nodes: int, pairs: np.ndarray) -> sparse.csr_array:
    edges = np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])
    return sparse.csr_array(edges, shape=(num_nodes, num_nodes))


def components(
    num_nodes: int, pairs: np.ndarray, connection: str = "weak"
) -> np.ndarray:
    """Numbers each node's component; the "strong" ones are the cycles."""
    graph = adjacency(num_nodes, pairs)
    return csgraph.connected_components(graph, connection=connection)[1].astype("int64")


def distinct_pairs(pairs: np.ndarray) -> np.ndarray:
    """Sorts the pairs, and drops repeats and pairs of a node with itself."""
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    base = int(pairs.max(initial=0)) + 1
    # `np.unique` hashes, which is many times slower once its table outgrows the cache.
    keys = np.sort(pairs[:, 0] * base + pairs[:, 1])
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) != 0], base))


def without_shortcuts(num_nodes: int, pairs: np.ndarray) -> np.ndarray:
    """Drops pairs that two others imply. The graph must have no cycles."""
    leaving, entering = (np.bincount(ends, minlength=num_nodes) for ends in pairs.T)
    # Paths through hubs are too many to list.
    small = entering * leaving <= 8 * (entering + leaving)
    graph = adjacency(num_nodes, pairs)
    detours = adjacency(num_nodes, pairs[small[pairs[:, 1]]]) @ graph
    return np.column_stack((graph > detours).nonzero()).astype("int64")


def stable_order(ids: np.ndarray) -> np.ndarray:
    """A stable `argsort` of ids that are row or class numbers.

    It sorts each id together with its position, and so reads memory in order.
    """
    bits = len(ids).bit_length()
    keys = ids.astype("int64") << bits
    keys |= np.arange(len(ids))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def compact(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct ids, and each id's place among them."""
    distinct, places = np.unique(ids, return_inverse=True)
    return distinct, places.reshape(ids.shape)


def subgraph(pairs: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """The pairs among the nodes in the mask `kept`, renumbered."""
    inside = kept[pairs[:, 0]] & kept[pairs[:, 1]]
    return (np.cumsum(kept) - 1)[pairs.compress(inside, axis=0)]


def component_batches(
    blocks: np.ndarray, pairs: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Whole components, about `size` nodes at a time, with their pairs renumbered.

    `blocks` numbers each node's component. A larger one ends its batch.
    """
    counts = np.bincount(blocks)
    firsts = np.cumsum(counts) - counts
    bounds = [*firsts[np.diff(firsts // size, prepend=-1) > 0], len(blocks)]
    nodes = stable_order(blocks)
    pairs = distinct_pairs(_places(nodes)[pairs])
    groups = np.split(pairs, np.searchsorted(pairs[:, 0], bounds[1:-1]))
    for (start, end), group in zip(itertools.pairwise(bounds), groups, strict=False):
        yield nodes[start:end], group - start


def component_members(
    blocks: np.ndarray, pairs: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Whole components, about `size` nodes at a time: their nodes and pair numbers."""
    counts = np.bincount(blocks)
    batches = compact((np.cumsum(counts) - counts) // size)[1][blocks]

    def members(ids: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum(np.bincount(ids, minlength=batches.max(initial=-1) + 1))
        return np.split(stable_order(ids), ends)[:-1]

    return zip(members(batches), members(batches[pairs[:, 0]]), strict=True)


def _places(order: np.ndarray) -> np.ndarray:
    """The inverse of a permutation."""
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return places


def star_pairs(ids: np.ndarray) -> np.ndarray:
    """Links each row to the first row with its id: one edge a row at any size."""
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.column_stack([first[inverse], np.arange(len(ids))])


def merge_partitions(*partitions: np.ndarray) -> np.ndarray:
    """Joins the rows that share an id in any of the partitions."""
    pairs = np.concatenate([star_pairs(ids) for ids in partitions])
    return components(len(partitions[0]), pairs)


def membership(classes: np.ndarray) -> sparse.csr_array:
    """The (classes, rows) matrix whose product sums rows by class."""
    return _membership_by_row(classes).tocsr()


def _membership_by_row(classes: np.ndarray) -> sparse.csc_array:
    """That matrix by columns, which needs no sorting and reads rows in order."""
    entries = np.ones(len(classes)), classes, np.arange(len(classes) + 1)
    return sparse.csc_array(entries, shape=(classes.max(initial=-1) + 1, len(classes)))


def class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    means = _membership_by_row(classes) @ values
    means /= np.bincount(classes)[:, None]
    return means


class ClassRings:
    """Each class's rows in a ring, to reach a row's classmates without pairs."""

    def __init__(self, classes: np.ndarray, order: np.ndarray | None = None) -> None:
        order = np.arange(len(classes)) if order is None else order
        self._members = order[stable_order(classes[order])]
        counts = np.bincount(classes)
        starts = (np.cumsum(counts) - counts)[classes]
        # Side by side, a row's three numbers cost one read from memory.
        self._seats = np.column_stack(
            [starts, _places(self._members) - starts, counts[classes]]
        )
        self.sizes = self._seats[:, 2]

    def step(self, rows: np.ndarray, distance: np.ndarray | int) -> np.ndarray:
        """The classmate `distance` places after each row."""
        starts, places, sizes = np.moveaxis(self._seats.take(rows, axis=0), -1, 0)
        return self._members[starts + (places + distance) % sizes]
