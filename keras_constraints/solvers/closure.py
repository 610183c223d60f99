"""The heaviest closed set of a directed graph."""

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from keras_constraints.relations import graphs

# A problem of this size fits the processor's cache.
BATCH_NODES = 2**15
# SciPy's maximum flow takes 32-bit integer capacities.
_CAPACITY = 2**29
# Merging is repeated while it leaves less than this share of the nodes.
_WORTHWHILE_SHARE = 0.9


def heaviest_closure(
    gains: np.ndarray, edges: np.ndarray, simplified: bool = False
) -> np.ndarray:
    """Marks the set with the most gain that holds `a` whenever it holds `b`.

    `edges` are distinct pairs (a, b). Of several such sets, this is the smallest.
    Ties are merged. Where that gains little, the graph is `simplified`, and then cut.
    """
    if not len(edges):
        return gains > 0
    groups = graphs.components(len(gains) + 2, _ties(gains, edges))
    groups, inside, outside = groups[:-2], groups[-2], groups[-1]
    doubtful = np.ones(groups.max(initial=max(inside, outside)) + 1, bool)
    doubtful[[inside, outside]] = False
    merged_gains = np.bincount(groups, gains, len(doubtful))[doubtful]
    merged_edges = graphs.distinct_pairs(graphs.subgraph(groups[edges], doubtful))
    shrinking = len(merged_gains) < _WORTHWHILE_SHARE * len(gains)
    fallback = _cut_by_component if simplified else _simplify
    solve = heaviest_closure if shrinking else fallback
    chosen = np.arange(len(doubtful)) == inside
    chosen[doubtful] = solve(merged_gains, merged_edges)
    return chosen[groups]


def _simplify(gains: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Removes the cycles and shortcuts that hide ties, and goes on merging."""
    cycles = graphs.components(len(gains), edges, "strong")
    gains, edges = np.bincount(cycles, gains), graphs.distinct_pairs(cycles[edges])
    edges = graphs.without_shortcuts(len(gains), edges)
    return heaviest_closure(gains, edges, simplified=True)[cycles]


def _ties(gains: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Pairs the nodes that end on one side. Two extra nodes are inside and outside.

    A gain is taken as soon as all that it needs is, and a loss only if something
    needs it. So a node with one such neighbour follows it, and one with none is
    settled. Merging them dissolves trees and chains, where flows are slowest.
    """
    count, gaining = len(gains), gains > 0
    needed, needing = edges.T
    forward, backward = gaining[needing], ~gaining[needed]
    followers = np.concatenate([needing[forward], needed[backward]])
    leaders = np.where(gaining, count, count + 1)
    leaders[followers] = np.concatenate([needed[forward], needing[backward]])
    tied = np.flatnonzero(np.bincount(followers, minlength=count) <= 1)
    return np.column_stack([tied, leaders[tied]])


def _cut_by_component(gains: np.ndarray, edges: np.ndarray) -> np.ndarray:
    chosen, blocks = np.empty(len(gains), bool), graphs.components(len(gains), edges)
    totals = np.bincount(blocks, abs(gains))
    shares = gains / np.where(totals > 0, totals, 1)[blocks]
    for nodes, _, inner in graphs.component_batches(blocks, edges, BATCH_NODES):
        chosen[nodes] = _minimum_cut(shares[nodes], _with_jumps(len(nodes), inner))
    return chosen


def _with_jumps(count: int, edges: np.ndarray) -> np.ndarray:
    """Adds implied edges, as in a skip list, if the graph is long and thin.

    They leave the cut as it is, and shorten the paths that a flow must walk. They
    follow the fewest paths that cover the graph, so that each lane has its own.
    """
    cycles = graphs.components(count, edges, "strong")
    steps = graphs.adjacency(count, edges[cycles[edges[:, 0]] != cycles[edges[:, 1]]])
    ahead = csgraph.maximum_bipartite_matching(steps, perm_type="column")
    to_go, jumps = (ahead >= 0).astype(int), [edges]
    ahead = np.where(to_go, ahead, np.arange(count))
    while to_go[ahead].any():
        to_go, ahead = to_go + to_go[ahead], ahead[ahead]
        jumps.append(ahead)
    # In a graph as wide as it is long, such as a grid, they cost more than they save.
    if to_go.max() < 4 * count**0.5:
        return edges
    for level in range(1, len(jumps)):
        starts = np.flatnonzero(to_go % 2**level == 0)
        jumps[level] = np.column_stack([starts, jumps[level][starts]])
    return graphs.distinct_pairs(np.concatenate(jumps))


def _minimum_cut(shares: np.ndarray, edges: np.ndarray) -> np.ndarray:
    count = len(shares)
    source, sink, nodes = count, count + 1, np.arange(count)
    capacities = np.rint(shares * _CAPACITY)
    tails = np.concatenate([edges[:, 1], np.where(capacities > 0, source, nodes)])
    heads = np.concatenate([edges[:, 0], np.where(capacities > 0, nodes, sink)])
    limits = np.concatenate([np.full(len(edges), 2 * _CAPACITY), abs(capacities)])
    ends = tails.astype("int32"), heads.astype("int32")
    network = sparse.csr_array((limits.astype("int32"), ends), (count + 2, count + 2))
    residual = network - csgraph.maximum_flow(network, source, sink).flow
    return np.isin(nodes, csgraph.breadth_first_order(residual > 0, source)[0])
