"""Answers questions, which need no preparing, in the official submission format."""

import argparse
import contextlib

from gqa.command import options
from gqa.command.options import add_flag, add_path
from gqa.command.training_options import features_from
from gqa.outputs import reserve_file
from gqa.predicting import predict

_RUN_FILES = "model.keras", "vocabulary.json", "metrics.json", "settings.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_path(parser, "runs RUN...", "a run folder; the scores of several are averaged")
    text = "question files, tables or folders of shards"
    add_path(parser, "--questions PATH...", text, required=True)
    options.add_features(parser)
    add_path(parser, "--out FILE", required=True)
    add_path(parser, "--attentions FILE", "also write balanced questions' attention")
    text = "give one answer to questions that list each other as equivalent"
    add_flag(parser, "--reconcile", text)
    options.add_overwrite(parser)
    options.add_table_options(parser)


def run(args: argparse.Namespace) -> None:
    if args.attentions and args.attentions.resolve() == args.out.resolve():
        raise ValueError("--attentions and --out name one file. Give each its own.")
    models = [run / name for run in args.runs for name in _RUN_FILES]
    inputs = [*args.questions, *models, *filter(None, [args.features])]
    outputs = [*filter(None, (args.out, args.attentions))]
    with contextlib.ExitStack() as stack:
        for path in outputs:
            stack.enter_context(reserve_file(path, args.overwrite, inputs))
        features = stack.enter_context(features_from(args))
        reading = options.table_options(args, args.questions)
        count = predict(
            args.runs, args.questions, features, outputs, args.reconcile, reading
        )
    print(f"Wrote {count:,} predictions to {args.out}")
