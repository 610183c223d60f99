"""Random rules between labels, and scores that are hard to make obey them."""

import numpy as np
from scipy.sparse import csgraph

LABELS = 30


def random_rules(seed, count=LABELS):
    """Entailments, some in cycles, and exclusions that leave each label possible."""
    random = np.random.default_rng(seed)
    entails = random.integers(count, size=(random.integers(1, 3 * count // 2), 2))
    entails = random.permutation(count)[np.sort(entails)] if seed % 3 else entails
    matrix = np.zeros((count, count))
    matrix[tuple(entails.T)] = 1
    implied = csgraph.shortest_path(matrix) < np.inf
    excludes = random.integers(count, size=(count * (seed % 5), 2))
    excludes = excludes[~implied[:, excludes].all(axis=2).any(axis=0)]
    return {"entails": entails.tolist(), "excludes": excludes.tolist()}


def extreme_scores(seed, count=LABELS):
    random = np.random.default_rng(seed)
    special = [0, 1, 0.5, 1e-42, 1e-38, 1e-8, 1 - 2**-24, -3, 7, np.inf, -np.inf]
    plain = random.random((20, count))
    near_half = 0.5 + random.integers(-3, 4, plain.shape) * 2.0**-25
    complements = np.where(plain < 0.5, plain[:, :1], 1 - plain[:, :1])
    parts = [plain, plain**20, near_half, complements, plain.round(1)]
    parts += [random.choice(special, plain.shape), np.ones((1, count))]
    return np.concatenate(parts).astype("float32")


def obeys(scores, rules):
    """Marks the rows that are probabilities and obey, with no tolerance."""
    scores = np.asarray(scores, "float64")
    holds = [scores[:, i] <= scores[:, j] for i, j in rules["entails"]]
    holds += [scores[:, i] + scores[:, j] <= 1 for i, j in rules["excludes"]]
    return np.all([*holds, *(scores.T >= 0), *(scores.T <= 1)], axis=0)
