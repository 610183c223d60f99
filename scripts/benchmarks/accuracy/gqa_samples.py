"""Trains blind models on real GQA questions, and scores them on others."""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gqa.formats import read_questions
from scripts.benchmarks.common import reporting
from scripts.benchmarks.common.running import command

RECIPE = (
    "--blind --relations entailment operations --width 64 --word-size 32 "
    "--optimizer adam --learning-rate 0.02 --batch-size 64 --epochs 20 --weight 1 "
    "--no-check"
)
METHODS, SEEDS = ("baseline", "full"), 3
METRICS = ("accuracy", "binary", "open", "consistency")
run = partial(command, "gqa")


def evaluate(questions: Path, predictions: Path) -> dict[str, Any]:
    files = "--questions", questions, "--predictions", predictions
    return json.loads(run("evaluate", "--json", *files))


def row(title: str, results: list[dict[str, Any]]) -> list[str]:
    return [title, *(reporting.mean_std(r[key] for r in results) for key in METRICS)]


def measure(train: Path, test: Path, folder: Path) -> None:
    data, answers = folder / "prepared.h5", folder / "predictions.json"
    files = "--train", train, "--test", test, "--out", data
    print(run("prepare", *files, "--min-operation-count", 20))

    counts = Counter(question.answer for _, question in read_questions(train))
    [(commonest, _)] = counts.most_common(1)
    keys = [key for key, _ in read_questions(test)]
    answers.write_text(
        json.dumps([{"questionId": key, "prediction": commonest} for key in keys])
    )
    constant = evaluate(test, answers)
    print(f"Links for consistency: {constant['links']}")

    def rows() -> Iterator[list[str]]:
        yield row(f"always {commonest!r}", [constant])
        for method in METHODS:
            results = []
            for seed in range(SEEDS):
                out = folder / f"{method}-{seed}"
                choice = "--method", method, "--seed", seed
                run("train", data, "--out", out, *choice, *RECIPE.split())
                run(
                    "predict", out, "--questions", test, "--out", answers, "--overwrite"
                )
                results.append(evaluate(test, answers))
            yield row(method, results)

    reporting.print_table(["model", *METRICS], rows())


def main(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("train", type=Path, help="a tenth of its images validate")
    parser.add_argument("test", type=Path, help="questions about other images")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.train, args.test, Path(scratch))
