"""`fit --encoder` beside logistic regression on the same encoder's vectors.

Prints the tables of docs/pretrained.md. Run it again with the same --out to resume.
"""

import argparse
import contextlib
import csv
import io
import json
import shutil
import statistics
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from tfidf_peer import spread_labels, surest_member

from keras_constraints.classification.features import pretrained_vectors
from keras_constraints.classification.task import table_task
from keras_constraints.cli.main import main as command
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.storage.csv_output import write_csv
from keras_constraints.tables import read_table

ENGLISH = "hf://sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL = "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
INVERSE_STRENGTHS = (0.1, 1, 10, 100, 1000)
Rows = list[dict[str, str]]


def read(path: Path) -> Rows:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def without(rows: Rows, *columns: str) -> Rows:
    return [{k: v for k, v in row.items() if k not in columns} for row in rows]


def make_tables(data: Path) -> dict[str, tuple[Rows, str, bool]]:
    """Each table's rows, its encoder, and whether pairs are proposed."""
    few = read(data / "advising/questions_few_labels.csv")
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
    wrong = read(data / "advising/questions_wrong_groups.csv")
    return {
        "Advising, a fifth labelled": (few, ENGLISH, False),
        "the same, with wrong groups": (wrong, ENGLISH, False),
        "the same, without relations": (plain, ENGLISH, False),
        "the same, with proposed pairs": (plain, ENGLISH, True),
        "Advising's 77 largest groups, three labels each": (shots, ENGLISH, False),
        "Advising's operations as labels (micro F1)": (several, ENGLISH, False),
        "xSID": (read(data / "xsid/intents.csv"), MULTILINGUAL, False),
    }


def peers(path: Path, encoder: str) -> list[float]:
    """From the labels and their groups, and self-trained. Validation chooses C."""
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


def ours(table: Path, options: list[Any], seed: int) -> dict[str, Any]:
    """Keeps only the metrics, as each run holds a copy of the encoder."""
    out, kept = table.with_name("run"), table.with_name(f"seed-{seed}.json")
    if not kept.exists():
        run("fit", table, "--out", out, "--overwrite", "--seed", seed, *options)
        (out / "metrics.json").rename(kept)
        shutil.rmtree(out)
    return json.loads(kept.read_text("utf-8"))


def run(*arguments: Any) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if command([str(argument) for argument in arguments]):
            raise SystemExit(1)
    return output.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with advising/ and xsid/")
    parser.add_argument("--out", type=Path, default=Path("runs/pretrained"))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print("| table | logistic regression | self-trained | `fit` |\n|---|---|---|---|")
    for number, (name, (rows, encoder, proposes)) in enumerate(
        make_tables(args.data).items()
    ):
        table = args.out / str(number) / "table.csv"
        table.parent.mkdir(parents=True, exist_ok=True)
        with table.open("w", encoding="utf-8") as file:
            write_csv(file, rows[0], (row.values() for row in rows))
        options: list[Any] = ["--encoder", encoder]
        if proposes:
            pairs = table.with_name("pairs.csv")
            pairs.write_text(run("propose", table, *options), "utf-8")
            options += ["--pairs", pairs]
        tests = [ours(table, options, seed)["test"] for seed in range(args.seeds)]
        scores = [100 * test.get("f1_micro", test["accuracy"]) for test in tests]
        if not (found := table.with_name("peers.json")).exists():
            found.write_text(json.dumps([] if proposes else peers(table, encoder)))
        cells = [f"{score:.1f}" for score in json.loads(found.read_text())] + [""] * 2
        spread = statistics.stdev(scores) if args.seeds > 1 else 0
        mean = f"{statistics.mean(scores):.1f} ± {spread:.1f}"
        print("|", " | ".join([name, *cells[:2], mean]), "|", flush=True)


if __name__ == "__main__":
    main()
