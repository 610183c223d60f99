"""Weighted isotonic regression on a directed graph."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from keras_constraints.core import graphs

# SciPy's maximum flow takes 32-bit integer capacities.
_CAPACITY = 2**29


def isotonic_regression(
    values: np.ndarray, weights: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """The weighted least-squares fit with `fit[a] >= fit[b]` for each pair (a, b)."""
    cycles = graphs.components(len(values), pairs, "strong")
    cycle_weights = np.bincount(cycles, weights)
    cycle_values = np.bincount(cycles, weights * values) / cycle_weights
    edges = graphs.distinct_pairs(cycles[pairs])
    return _fit_acyclic(cycle_values, cycle_weights, edges)[cycles]


def _fit_acyclic(
    values: np.ndarray, weights: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Splits every connected block at its mean until it is ordered or level.

    The nodes that end above a block's mean are its heaviest upward-closed set,
    which a minimum cut finds. All blocks are cut in one flow problem a round.
    """
    fit = values.copy()
    # Each split bounds both sides, so rounded capacities cannot break the order.
    lower, upper = np.full_like(fit, -np.inf), np.full_like(fit, np.inf)
    nodes = np.arange(len(values))
    while len(edges):
        blocks = graphs.components(len(nodes), edges)
        broken = fit[nodes[edges[:, 0]]] < fit[nodes[edges[:, 1]]]
        active = np.isin(blocks, blocks[edges[broken, 0]])
        edges = (np.cumsum(active) - 1)[edges[active[edges[:, 0]]]]
        nodes, blocks = nodes[active], np.unique(blocks[active], return_inverse=True)[1]
        if not len(nodes):
            break
        value, weight = values[nodes], weights[nodes]
        mean = (np.bincount(blocks, weight * value) / np.bincount(blocks, weight))[
            blocks
        ]
        gains = weight * (value - mean)
        above = _heaviest_closure(
            gains / np.bincount(blocks, abs(gains))[blocks], edges
        )
        share_above = (np.bincount(blocks, above) / np.bincount(blocks))[blocks]
        level = (share_above == 0) | (share_above == 1)
        mean = np.clip(mean, lower[nodes], upper[nodes])
        lower[nodes[above | level]] = mean[above | level]
        upper[nodes[~above | level]] = mean[~above | level]
        fit[nodes] = np.clip(value, lower[nodes], upper[nodes])
        edges = edges[above[edges[:, 0]] == above[edges[:, 1]]]
    return fit


def _heaviest_closure(gains: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A mask of the set with the most gain that holds `a` whenever it holds `b`."""
    count = len(gains)
    source, sink, nodes = count, count + 1, np.arange(count)
    capacities = np.rint(gains * _CAPACITY)
    tails = np.concatenate([edges[:, 1], np.where(capacities > 0, source, nodes)])
    heads = np.concatenate([edges[:, 0], np.where(capacities > 0, nodes, sink)])
    limits = np.concatenate([np.full(len(edges), 2 * _CAPACITY), abs(capacities)])
    network = sparse.csr_array(
        (limits.astype("int32"), (tails.astype("int32"), heads.astype("int32"))),
        shape=(count + 2, count + 2),
    )
    residual = network - csgraph.maximum_flow(network, source, sink).flow
    reached = csgraph.breadth_first_order(
        residual > 0, source, return_predecessors=False
    )
    return np.isin(nodes, reached)
