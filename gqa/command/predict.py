"""`predict`: the official submission file, and attention maps on request."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

from gqa.command.options import (
    add_features,
    add_overwrite,
    add_table_options,
    table_options,
)
from gqa.command.training_options import features_from
from gqa.outputs import reserve_file
from gqa.predicting import predict

_RUN_FILES = "model.keras", "vocabulary.json", "metrics.json", "settings.json"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "predict",
        help="answer questions, in the official submission format",
        description="Answers every question in the files, which need no preparing.",
    )
    parser.add_argument(
        "runs",
        type=Path,
        nargs="+",
        metavar="RUN",
        help="a run folder; the scores of several are averaged",
    )
    parser.add_argument(
        "--questions",
        type=Path,
        nargs="+",
        required=True,
        metavar="PATH",
        help="question files, tables or folders of shards",
    )
    add_features(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE")
    parser.add_argument(
        "--attentions",
        type=Path,
        metavar="FILE",
        help="also write the attention for each balanced question",
    )
    parser.add_argument(
        "--reconcile",
        action="store_true",
        help="give one answer to questions that list each other as equivalent",
    )
    add_overwrite(parser)
    add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.attentions and args.attentions.resolve() == args.out.resolve():
        raise ValueError("--attentions and --out name one file. Give each its own.")
    models = [run / name for run in args.runs for name in _RUN_FILES]
    inputs = [*args.questions, *models, *filter(None, [args.features])]
    with contextlib.ExitStack() as stack:
        for path in filter(None, (args.out, args.attentions)):
            stack.enter_context(reserve_file(path, args.overwrite, inputs))
        features = stack.enter_context(features_from(args))
        count = predict(
            args.runs,
            args.questions,
            features,
            args.out,
            args.attentions,
            args.reconcile,
            **table_options(args, args.questions),
        )
    print(f"Wrote {count:,} predictions to {args.out}")
