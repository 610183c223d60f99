"""Finds the rows that would give each other away, and so must share a split."""

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from keras_constraints.relations import graphs

# In scripts without spaces, each character counts as a word.
_WORD = re.compile(r"[^\W_\u0e00-\u0eff\u2e80-\U0002ffff]+|[^\W_]")
_MARKS = re.compile(r"[\u0300-\u036f\u00ad\u200b-\u200d'’]")
MIN_SHARED_WORDS = 4
# More variants of one word, or more in one chain, were made from a template.
MAX_OF_ONE_WORD, MAX_VARIANTS = 5, 20


def find_twins(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Numbers texts with the same letters alike, and pairs those a word apart."""
    hashes, sizes, keys = array("q"), np.empty(len(texts), int), array("q")
    for row, text in enumerate(texts):
        plain = _MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
        words = _WORD.findall(plain) or [text]
        hashes.extend([0, *map(hash, words)])
        keys.append(hash("".join(words)))
        sizes[row] = len(words) + 1
    same, starts = graphs.star_pairs(np.asarray(keys))[:, 0], sizes.cumsum() - sizes
    # A sum of hashes stands for a text's words, less each one in turn or less none.
    bags = np.add.reduceat(hashes, starts).repeat(sizes)
    bags -= hashes
    # Few are shared, and finding those first saves most of the time and memory.
    shared = np.sort(bags)
    shared = np.r_[shared[1:][shared[1:] == shared[:-1]], shared[-1]]
    places = np.flatnonzero(shared[shared.searchsorted(bags)] == bags)
    rows = starts.searchsorted(places, "right") - 1
    long = sizes[rows] - (places > starts[rows]) > MIN_SHARED_WORDS
    rows, places = np.stack([rows, places])[:, long & (same[rows] == rows)]
    star = graphs.star_pairs(bags[places])
    few = np.bincount(star[:, 0])[star[:, 0]] <= MAX_OF_ONE_WORD
    pairs = graphs.distinct_pairs(rows[star[few]])
    variants = graphs.components(len(texts), pairs)
    return same, pairs[np.bincount(variants)[variants[pairs[:, 0]]] <= MAX_VARIANTS]


def join_alike(
    units: np.ndarray,
    pairs: np.ndarray,
    texts: Sequence[str],
    labels: np.ndarray,
    limit: float,
) -> np.ndarray:
    """Merges units of rows along pairs that may be false, the most alike first.

    A pair is cut if it would join different `labels`, which are -1 for none, or more
    than `limit` labelled rows.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.preprocessing import normalize

    trigrams = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3))
    ngrams = trigrams.fit_transform(texts)
    while len(pairs := pairs[np.not_equal(*units[pairs].T)]):
        # Whole units tell more than two texts do, so each round compares them anew.
        ends, places, counts = np.unique(
            np.sort(units[pairs]), axis=0, return_inverse=True, return_counts=True
        )
        centres = normalize(graphs.membership(units) @ ngrams)
        likeness = (centres[ends[:, 0]] * centres[ends[:, 1]]).sum(axis=1)
        best = np.argsort(-counts * (likeness + 0.01), kind="stable")
        best = best[: len(best) // 4 + 1]
        sizes = np.bincount(units, labels >= 0)
        known: dict[int, set[int]] = defaultdict(set)
        for unit, label in np.c_[units, labels][labels >= 0].tolist():
            known[unit].add(label)
        merged = DisjointSet(range(len(sizes)))
        for one, other in ends[best].tolist():
            a, b = merged[one], merged[other]
            clash = known[a] and known[b] and known[a].isdisjoint(known[b])
            if not clash and sizes[a] + sizes[b] <= limit and merged.merge(a, b):
                root = merged[a]
                sizes[root], known[root] = sizes[a] + sizes[b], known[a] | known[b]
        pairs = pairs[~np.isin(places.ravel(), best)]
        units = graphs.compact(np.array([merged[unit] for unit in merged])[units])[1]
    return units
