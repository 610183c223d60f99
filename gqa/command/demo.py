"""Runs every step on a small generated stand-in for GQA, and shows each command."""

import argparse
import shlex
import tempfile

from gqa.command.options import add_path
from keras_constraints.storage import check_new_folder

_STEPS = (
    "synth --out {out}/data --images 1000",
    "prepare {out}/data --out {out}/prepared.h5 --min-operation-count 50",
    "train {out}/prepared.h5 --features {out}/data/objects --out {out}/run --width 32 "
    "--word-size 16 --optimizer adam --learning-rate 0.02 --batch-size 64 --epochs 8 "
    "--steps-per-epoch 500 --method soft --relations equivalence",
    "predict {out}/run --questions {out}/data/val_all_questions.json --features "
    "{out}/data/objects --out {out}/predictions.json "
    "--attentions {out}/attentions.json",
    "evaluate --questions {out}/data/val_all_questions.json --predictions "
    "{out}/predictions.json --choices {out}/data/val_choices.json --scenes "
    "{out}/data/val_sceneGraphs.json --attentions {out}/attentions.json "
    "--objectFeatures",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    text = "a new folder to keep the files in; by default they are deleted"
    add_path(parser, "--out FOLDER", text)


def run(args: argparse.Namespace) -> None:
    if args.out:
        check_new_folder(args.out)
    with tempfile.TemporaryDirectory(prefix="gqa-demo-") as scratch:
        folder = args.out.absolute() if args.out else scratch
        for step in _STEPS:
            words = [word.format(out=folder) for word in step.split()]
            print(f"\n$ python -m gqa {shlex.join(words)}", flush=True)
            options = args.parse(words)
            options.handler(options)
    print("\nThese figures are from generated data, and say nothing about GQA itself.")
    if not args.out:
        print("The files were deleted; pass --out to keep them.")
