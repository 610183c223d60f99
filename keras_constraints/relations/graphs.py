"""Small graph routines over arrays of row pairs."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

NO_PAIRS = np.empty((0, 2), "int64")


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
    """Returns the stable `argsort` of ids that are row or class numbers."""
    # Sorting each id together with its position reads memory in order.
    bits = len(ids).bit_length()
    keys = ids.astype("int64") << bits
    keys |= np.arange(len(ids))
    keys.sort()
    keys &= (1 << bits) - 1
    return keys


def compact(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted distinct ids, and each id's place among them."""
    distinct, places = np.unique(ids, return_inverse=True)
    return distinct, places.reshape(ids.shape)


def subgraph(pairs: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Returns the pairs among the nodes in the mask `kept`, renumbered."""
    inside = kept[pairs[:, 0]] & kept[pairs[:, 1]]
    return (np.cumsum(kept) - 1)[pairs.compress(inside, axis=0)]


def component_batches(
    blocks: np.ndarray, pairs: np.ndarray, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Cuts a graph into batches of whole components, of about `size` nodes each.

    `blocks` numbers each node's component. Yields each batch's ascending nodes, the
    numbers of its pairs, and those pairs as places among the nodes.
    """
    counts = np.bincount(blocks)
    batches = compact((np.cumsum(counts) - counts) // size)[1][blocks]

    def members(ids: np.ndarray) -> list[np.ndarray]:
        ends = np.cumsum(np.bincount(ids, minlength=batches.max(initial=-1) + 1))
        return np.split(stable_order(ids), ends)[:-1]

    places, own_pairs = np.empty_like(blocks), members(batches[pairs[:, 0]])
    for nodes, numbers in zip(members(batches), own_pairs, strict=True):
        places[nodes] = np.arange(len(nodes))
        yield nodes, numbers, places[pairs.take(numbers, axis=0)]


def whole_blocks(blocks: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """Marks all nodes that share a block with any of `nodes`, a mask or positions."""
    return np.bincount(blocks[nodes], minlength=blocks.max(initial=0) + 1)[blocks] > 0


def star_pairs(ids: np.ndarray) -> np.ndarray:
    """Links each row to the first row with its id: one edge a row at any size."""
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.column_stack([first[inverse], np.arange(len(ids))])


def merge_partitions(*partitions: np.ndarray) -> np.ndarray:
    """Joins the rows that share an id in any of the partitions."""
    pairs = np.concatenate([star_pairs(ids) for ids in partitions])
    return components(len(partitions[0]), pairs)


def membership(classes: np.ndarray, layout: str = "csr") -> sparse.sparray:
    """Returns the (classes, rows) matrix whose product sums rows by class."""
    entries = np.ones(len(classes)), classes, np.arange(len(classes) + 1)
    shape = classes.max(initial=-1) + 1, len(classes)
    return sparse.csc_array(entries, shape).asformat(layout)


def class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    # By columns, the matrix needs no sorting and reads the rows in order.
    means = membership(classes, "csc") @ values
    means /= np.bincount(classes)[:, None]
    return means


class ClassRings:
    """Each class's rows in a ring, to reach a row's classmates without pairs."""

    def __init__(self, classes: np.ndarray, order: np.ndarray | None = None) -> None:
        order = np.arange(len(classes)) if order is None else order
        self._members = order[stable_order(classes[order])]
        counts = np.bincount(classes)
        starts = (np.cumsum(counts) - counts)[classes]
        places = np.empty_like(order)
        places[self._members] = np.arange(len(order))
        # Side by side, a row's three numbers cost one read from memory.
        self._seats = np.column_stack([starts, places - starts, counts[classes]])
        self.sizes = self._seats[:, 2]

    def step(self, rows: np.ndarray, distance: np.ndarray | int) -> np.ndarray:
        """Returns the classmate `distance` places after each row."""
        starts, places, sizes = np.moveaxis(self._seats.take(rows, axis=0), -1, 0)
        return self._members[starts + (places + distance) % sizes]
