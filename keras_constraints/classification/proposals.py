"""Finds pairs of rows that probably mean the same, from their vectors."""

from collections.abc import Hashable, Sequence

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from keras_constraints.lazy import row_slices
from keras_constraints.progress import progress
from keras_constraints.relations import graphs, validation

NEIGHBOURS = 2
# Beyond this many rows, each is compared only with the rows of its nearest clusters.
EXACT_ROWS, CLUSTER_ROWS, CLUSTERS_SEARCHED = 5000, 500, 8
# Below 1, so that training still drops a pair that the answers speak against.
MAX_CONFIDENCE = 0.99
# Before any label is seen, the confidence at these similarities is a guess, which
# counts as this many pairs.
GUESSES, GUESSED_PAIRS = {0.3: 0.1, 0.6: 0.5, 0.9: 0.9}, 10


def propose_pairs(
    vectors: np.ndarray, labels: Sequence[Hashable | None]
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs rows that are among each other's nearest, with a confidence for each.

    That is the share of equally similar labelled rows that have the same label. Two
    labelled rows are not proposed, as their labels say it already.

    Args:
        labels: None for a row without one.
    """
    vectors = normalize(vectors - vectors.mean(axis=0))
    codes = validation.as_codes("labels", list(labels), len(vectors))
    pairs, counts = _near_pairs(vectors)
    pairs = pairs[(counts == 2) & (codes[pairs] < 0).any(axis=1)]
    if not len(pairs):
        return pairs, np.zeros(0)

    labelled = np.flatnonzero(codes >= 0)
    known = labelled[_near_pairs(vectors[labelled])[0]]
    guessed, shares = np.array([*GUESSES.items()]).T
    weights = GUESSED_PAIRS / len(shares) * np.r_[shares, 1 - shares]
    model = LogisticRegression(C=100).fit(
        np.r_[_similarity(vectors, known), guessed, guessed][:, None],
        np.r_[np.equal(*codes[known].T), np.repeat([True, False], len(shares))],
        np.r_[np.ones(len(known)), weights],
    )
    similarity = _similarity(vectors, pairs)
    confidence = model.predict_proba(similarity[:, None])[:, 1].clip(0, MAX_CONFIDENCE)
    order = np.lexsort([-similarity, -confidence])
    return pairs[order], confidence[order]


def _near_pairs(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs each row with its nearest, and counts how many of a pair chose it."""
    if len(vectors) < 2:
        return np.zeros((0, 2), int), np.zeros(0, int)
    nearest = np.empty((len(vectors), min(NEIGHBOURS, len(vectors) - 1)), int)
    for own, others in progress("Comparing", _clusters(vectors), unit="cluster"):
        candidates = vectors[others]
        for some in (own[part] for part in row_slices((len(own), len(others)))):
            alike, places = vectors[some] @ candidates.T, np.arange(len(some))
            best = np.searchsorted(others, some)
            for column in range(nearest.shape[1]):
                alike[places, best] = -np.inf
                best = alike.argmax(axis=1)
                nearest[some, column] = others[best]
    rows = np.repeat(np.arange(len(vectors)), nearest.shape[1])
    pairs = np.sort(np.column_stack([rows, nearest.ravel()]), axis=1)
    return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0, return_counts=True)


def _clusters(vectors: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Returns each cluster's rows, and the sorted rows to compare them with."""
    if len(vectors) <= EXACT_ROWS:
        return [(np.arange(len(vectors)),) * 2]
    means = MiniBatchKMeans(len(vectors) // CLUSTER_ROWS, max_iter=2, random_state=0)
    centres = normalize(means.fit(vectors).cluster_centers_)
    near = np.argsort(-vectors @ centres.T, axis=1)[:, :CLUSTERS_SEARCHED]
    # A row is found from all of its near clusters, so a border hides few neighbours.
    own, others = (graphs.membership(near[:, :n].ravel()) for n in (1, near.shape[1]))
    return [
        (own[[n]].indices, np.sort(others[[n]].indices // near.shape[1]))
        for n in np.unique(near[:, 0])
    ]


def _similarity(vectors: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", vectors[pairs[:, 0]], vectors[pairs[:, 1]])
