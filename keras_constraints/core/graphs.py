"""Small graph routines over arrays of row pairs."""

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
    return np.column_stack(np.divmod(np.unique(pairs[:, 0] * base + pairs[:, 1]), base))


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
    entries = np.ones(len(classes)), (classes, np.arange(len(classes)))
    return sparse.csr_array(entries, shape=(classes.max(initial=-1) + 1, len(classes)))


def class_means(values: np.ndarray, classes: np.ndarray) -> np.ndarray:
    return membership(classes) @ values / np.bincount(classes)[:, None]


class ClassRings:
    """Each class's rows in a ring, to reach a row's classmates without pairs."""

    def __init__(self, classes: np.ndarray, order: np.ndarray | None = None) -> None:
        order = np.arange(len(classes)) if order is None else order
        self._members = order[np.argsort(classes[order], kind="stable")]
        counts = np.bincount(classes)
        self._starts = (np.cumsum(counts) - counts)[classes]
        self._places = np.argsort(self._members) - self._starts
        self.sizes = counts[classes]

    def step(self, rows: np.ndarray, distance: np.ndarray | int) -> np.ndarray:
        """The classmate `distance` places after each row."""
        places = (self._places[rows] + distance) % self.sizes[rows]
        return self._members[self._starts[rows] + places]
