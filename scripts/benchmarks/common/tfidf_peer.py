"""TF-IDF with logistic regression: what one would use instead of this library.

The features, the regularization and the use of groups are chosen on validation rows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

import keras_constraints as kc
from keras_constraints.experiments import Split, Task

FEATURES: dict[str, dict[str, object]] = {
    "words": {"ngram_range": (1, 2)},
    "characters": {"analyzer": "char_wb", "ngram_range": (1, 5), "min_df": 2},
}
INVERSE_STRENGTHS = (10, 100, 1000)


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


def candidates(task: Task) -> Iterator[tuple[str, Any, LogisticRegression]]:
    train = task.train
    for name, options in FEATURES.items():
        vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **options)
        x = vectorizer.fit_transform(train.x)

        def fit(y: np.ndarray, c: float, x: Any = x) -> LogisticRegression:
            return LogisticRegression(C=c, max_iter=300).fit(x[y >= 0], y[y >= 0])

        spread, groups = spread_labels(train), train.relations.classes
        for c in INVERSE_STRENGTHS:
            yield f"{name}, labels as given", vectorizer, (model := fit(train.y, c))
            if (spread != train.y).any():
                yield f"{name}, labels spread", vectorizer, (model := fit(spread, c))
            if (spread < 0).any():
                taught = surest_member(groups, model.predict_proba(x))
                model = fit(np.where(spread >= 0, spread, taught), c)
                yield f"{name}, self-trained", vectorizer, model


def best_peer(task: Task) -> dict[str, Any]:
    """The variant that validates best, and its test scores as a run would name them."""

    def scores(vectorizer: Any, model: Any, split: Split) -> dict[str, float | None]:
        alone = model.predict_proba(vectorizer.transform(split.x))
        found: dict[str, float | None] = {}
        for suffix, answers in [
            ("", alone),
            ("_reconciled", kc.reconcile(alone, split.relations)),
        ]:
            right = (answers.argmax(axis=1) == split.y)[split.scored]
            more = task.measure(answers, split) if task.measure else {}
            figures = {"accuracy": float(right.mean()), **more}
            found |= {name + suffix: value for name, value in figures.items()}
        return found

    name, *best = max(
        candidates(task),
        key=lambda one: scores(one[1], one[2], task.validation)["accuracy"] or 0,
    )
    return {"variant": name, **scores(best[0], best[1], task.test or task.validation)}
