"""Logistic regression on TF-IDF or on vectors: what one would use instead.

The features, the regularization and the use of groups are chosen on validation rows.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from keras_constraints.experiments import Split

TF_IDF: dict[str, dict[str, object]] = {
    "words": {"ngram_range": (1, 2)},
    "characters": {"analyzer": "char_wb", "ngram_range": (1, 5), "min_df": 2},
}
INVERSE_STRENGTHS = (1, 10, 100, 1000)
Features = Callable[[Any], Any]


def tf_idf_features(texts: Any) -> dict[str, Features]:
    common = {"sublinear_tf": True, "dtype": np.float32}
    return {
        name: TfidfVectorizer(**common, **options).fit(texts).transform
        for name, options in TF_IDF.items()
    }


def spread_labels(train: Split) -> np.ndarray:
    """Gives each unlabelled row its group's commonest label, or else -1."""
    groups, rows = train.relations.classes, train.scored
    votes = np.zeros((groups.max() + 1, train.y.max() + 1))
    np.add.at(votes, (groups[rows], train.y[rows]), 1)
    winners = np.where(votes.any(axis=1), votes.argmax(axis=1), -1)
    return np.where(train.y >= 0, train.y, winners[groups])


def surest_member(groups: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each row, the answer of the row of its group that is most confident."""
    order = np.argsort(probabilities.max(axis=1))
    answers = np.empty(groups.max() + 1, int)
    answers[groups[order]] = probabilities.argmax(axis=1)[order]
    return answers[groups]


def candidates(train: Split, x: Any) -> Iterator[tuple[str, LogisticRegression]]:
    def fit(y: np.ndarray, c: float) -> LogisticRegression:
        return LogisticRegression(C=c, max_iter=300).fit(x[y >= 0], y[y >= 0])

    uses = {"groups ignored": (train.y, np.arange(len(train.y)))}
    if train.has_unlabelled and train.relations.covered("equivalent").any():
        uses["groups used"] = spread_labels(train), train.relations.classes
    for name, (y, groups) in uses.items():
        for c in INVERSE_STRENGTHS:
            yield name, (model := fit(y, c))
            if (y < 0).any():
                taught = surest_member(groups, model.predict_proba(x))
                yield f"{name}, self-trained", fit(np.where(y >= 0, y, taught), c)


def best_peer(
    train: Split, validation: Split, features: dict[str, Features]
) -> tuple[str, Features]:
    """Names the variant that validates best, and returns its `predict_proba`."""
    found, rows = [], validation.scored
    for kind, of in features.items():
        held_out = of(validation.x[rows])
        for name, model in candidates(train, of(train.x)):
            accuracy = model.score(held_out, validation.y[rows])
            found.append((accuracy, f"{kind}, {name}", model, of))
    _, name, model, of = max(found, key=lambda one: one[0])
    return name, lambda texts: model.predict_proba(of(texts))
