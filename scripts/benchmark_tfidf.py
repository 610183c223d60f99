"""Scores TF-IDF with logistic regression on a table: what one would use instead.

The table needs the columns text, label, group and split. The regularization is chosen
on the validation rows.
"""

import argparse
import csv
from collections import Counter, defaultdict
from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

Row = dict[str, str]
FEATURES: dict[str, dict[str, object]] = {
    "word 1-2-grams": {"ngram_range": (1, 2)},
    "character 1-5-grams": {"analyzer": "char_wb", "ngram_range": (1, 5)},
}
INVERSE_STRENGTHS = (10, 100, 1000)


def spread_labels(rows: list[Row]) -> list[Row]:
    """Gives each unlabelled row the most frequent label of its group."""
    votes: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if row["label"] and row["group"]:
            votes[row["group"]][row["label"]] += 1
    winners = {group: counts.most_common(1)[0][0] for group, counts in votes.items()}
    return [{**r, "label": r["label"] or winners.get(r["group"], "")} for r in rows]


def accuracies(features: str, *splits: list[Row]) -> tuple[float, float]:
    """On the validation and the test rows, given those of all three splits."""
    vectorizer = TfidfVectorizer(sublinear_tf=True, **FEATURES[features])
    vectorizer.fit([row["text"] for row in splits[0]])
    labelled = ([row for row in rows if row["label"]] for rows in splits)
    train, validation, test = (
        (vectorizer.transform([r["text"] for r in rows]), [r["label"] for r in rows])
        for rows in labelled
    )
    fitted = (
        LogisticRegression(C=c, max_iter=1000).fit(*train) for c in INVERSE_STRENGTHS
    )
    best = max(fitted, key=lambda model: model.score(*validation))
    return best.score(*validation), best.score(*test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    with parser.parse_args().table.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    train, *held_out = (
        [row for row in rows if row["split"] == name]
        for name in ("train", "validation", "test")
    )
    training_sets = {"labels as given": train}
    if (spread := spread_labels(train)) != train:
        training_sets["labels spread through groups"] = spread
    for name, training in training_sets.items():
        for features in FEATURES:
            validation, test = accuracies(features, training, *held_out)
            print(f"{features}, {name}: validation {validation:.1%}, test {test:.1%}")


if __name__ == "__main__":
    main()
