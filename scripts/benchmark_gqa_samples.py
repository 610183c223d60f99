"""Trains blind models on one file of real GQA questions, and scores them on another."""

import argparse
import contextlib
import io
import json
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from gqa.command.main import main as gqa
from gqa.formats import read_questions

RECIPE = (
    "--blind --relations entailment operations --width 64 --word-size 32 "
    "--optimizer adam --learning-rate 0.02 --batch-size 64 --epochs 20 --weight 1 "
    "--no-check"
)
METHODS, SEEDS = ("baseline", "full"), 3
METRICS = ("accuracy", "binary", "open", "consistency")


def run(*words: object) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as output:
        if gqa([str(word) for word in words]):
            sys.exit(f"`{words[0]}` failed.")
    return output.getvalue()


def evaluate(questions: Path, predictions: Path) -> dict[str, Any]:
    files = "--questions", questions, "--predictions", predictions
    return json.loads(run("evaluate", "--json", *files))


def show(title: str, results: list[dict[str, Any]]) -> None:
    cells = [title]
    for metric in METRICS:
        values = [result[metric] for result in results]
        spread = f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else ""
        cells.append(f"{statistics.mean(values):.1f}{spread}")
    print(f"| {' | '.join(cells)} |", flush=True)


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
    print(f"| model | {' | '.join(METRICS)} |")
    show(f"always {commonest!r}", [constant])

    for method in METHODS:
        results = []
        for seed in range(SEEDS):
            out = folder / f"{method}-{seed}"
            choice = "--method", method, "--seed", seed
            run("train", data, "--out", out, *choice, *RECIPE.split())
            run("predict", out, "--questions", test, "--out", answers, "--overwrite")
            results.append(evaluate(test, answers))
        show(method, results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path, help="a tenth of its images validate")
    parser.add_argument("test", type=Path, help="questions about other images")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(args.train, args.test, Path(scratch))


if __name__ == "__main__":
    main()
