"""Scores `fit --encoder`, beside logistic regression on the same vectors.

Run it again with the same --out to resume.
"""

import argparse
import json
import shutil
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier

from keras_constraints.classification.features import pretrained_vectors
from keras_constraints.classification.task import table_task
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.tables import read_table
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.csv_files import Rows, read_rows, write_rows
from scripts.benchmarks.common.running import cached, command
from scripts.benchmarks.common.tfidf_peer import spread_labels, surest_member

ENGLISH = "hf://sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
INVERSE_STRENGTHS = (0.1, 1, 10, 100, 1000)


def without(rows: Rows, *columns: str) -> Rows:
    return [{k: v for k, v in row.items() if k not in columns} for row in rows]


def make_tables(data: Path) -> dict[str, tuple[Rows, str, bool]]:
    """Each table's rows, its encoder, and whether pairs are proposed."""
    few = read_rows(data / "advising/questions_few_labels.csv")
    plain = without(few, "group", "operations")
    several = [
        {**row, "label": row["label"] and own["operations"]}
        for row, own in zip(plain, few, strict=True)
    ]
    train = [row["group"] for row in few if row["split"] == "train"]
    common, seen, shots = dict(Counter(train).most_common(77)), Counter[str](), []
    for row, own in zip(plain, few, strict=True):
        if (group := own["group"]) in common:
            seen[group] += row["split"] == "train"
            hidden = row["split"] == "train" and seen[group] > 3
            shots.append({**row, "label": "" if hidden else group})
    wrong = read_rows(data / "advising/questions_wrong_groups.csv")
    return {
        "Advising, a fifth labelled": (few, ENGLISH, False),
        "the same, with wrong groups": (wrong, ENGLISH, False),
        "the same, without relations": (plain, ENGLISH, False),
        "the same, with proposed pairs": (plain, ENGLISH, True),
        "Advising's 77 largest groups, three labels each": (shots, ENGLISH, False),
        "Advising's operations as labels (micro F1)": (several, ENGLISH, False),
        "xSID": (read_rows(data / "xsid/intents.csv"), MULTILINGUAL, False),
    }


def peers(path: Path, encoder: str) -> list[float]:
    """Scores logistic regression, plain and self-trained. Validation chooses C."""
    table = read_table(path)
    task = table_task(table, pretrained_vectors(ModelFiles(encoder), table.texts))
    train, plain, taught = task.train, [], []

    def score(model: Any, split: Any) -> float:
        true, said = split.y[split.scored], model.predict(split.x[split.scored])
        if table.multi_label:
            return f1_score(true > 0, said, average="micro")
        return accuracy_score(true, said)

    def fit(y: np.ndarray, c: float) -> LogisticRegression:
        return LogisticRegression(C=c, max_iter=300).fit(train.x[y >= 0], y[y >= 0])

    for c in INVERSE_STRENGTHS:
        if table.multi_label:
            each = OneVsRestClassifier(LogisticRegression(C=c, max_iter=300))
            plain.append(each.fit(train.x[train.scored], train.y[train.scored] == 1))
            continue
        spread = spread_labels(train)
        plain += [fit(train.y, c)] * bool((spread != train.y).any()) + [fit(spread, c)]
        answers = plain[-1].predict_proba(train.x)
        guesses = surest_member(train.relations.classes, answers)
        taught.append(fit(np.where(spread >= 0, spread, guesses), c))
    return [
        100 * score(max(some, key=lambda one: score(one, task.validation)), task.test)
        for some in (plain, taught)
        if some
    ]


def ours(table: Path, options: list[Any], seed: int) -> float:
    """Returns the test score, and deletes the run, which has a copy of the encoder."""
    out = table.with_name("run")
    flags = "--out", out, "--overwrite", "--seed", seed
    command("keras_constraints", "fit", table, *flags, *options)
    test = json.loads((out / "metrics.json").read_bytes())["test"]
    shutil.rmtree(out)
    return test.get("f1_micro", test["accuracy"])


def score_tables(data: Path, out: Path, seeds: int) -> Iterator[list[str]]:
    for number, (name, (rows, encoder, proposes)) in enumerate(
        make_tables(data).items()
    ):
        table = out / str(number) / "table.csv"
        table.parent.mkdir(parents=True, exist_ok=True)
        write_rows(table, rows[0], ([*row.values()] for row in rows))
        options: list[Any] = ["--encoder", encoder]
        if proposes:
            pairs = table.with_name("pairs.csv")
            proposed = command("keras_constraints", "propose", table, *options)
            pairs.write_text(proposed, "utf-8")
            options += ["--pairs", pairs]
        kept = partial(cached, table.with_name("scores.json"))
        own = [
            kept(f"seed {n}", partial(ours, table, options, n)) for n in range(seeds)
        ]
        rivals = [] if proposes else kept("peers", partial(peers, table, encoder))
        cells = [f"{score:.1f}" for score in rivals] + [""] * 2
        yield [name, *cells[:2], reporting.percent(own)]


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="the folder with advising/ and xsid/")
    parser.add_argument("--out", type=Path, default=Path("runs/pretrained"))
    reporting.add_seeds(parser)
    args = parser.parse_args()
    header = ["table", "logistic regression", "self-trained", "`fit`"]
    reporting.print_table(header, score_tables(args.data, args.out, args.seeds))
