"""Parses the command line and runs a subcommand, or as `demo`, several of them."""

import argparse
import shlex
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from gqa.command import ask, evaluate, inputs, training
from gqa.command.options import add_command, flag_of
from gqa.synthetic.release import Settings, synthesize
from gqa.synthetic.scenes import MIN_REGIONS
from keras_constraints import experiments, storage
from keras_constraints.experiments import add_option, at_least

_SYNTH_NUMBERS = {
    "images": (1, "training images; val and testdev get a fifth as many each"),
    "questions_per_image": (1, "balanced questions"),
    "feature_size": (1, "the length of a region's vector; GQA's is 2048"),
    "regions": (MIN_REGIONS, "the most regions per image; GQA's is 100"),
    "seed": (0, "the same seed gives the same data"),
}
_DEMO_STEPS = (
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


def main(argv: Sequence[str] | None = None) -> int:
    with warnings.catch_warnings():
        # Keras 3.16 says so of every masked GRU; its final state is right.
        warnings.filterwarnings("ignore", "Layer 'gru' .* mask attached")
        return experiments.run_command(build_parser(), argv)


def build_parser() -> argparse.ArgumentParser:
    text = "Visual question answering on your own photographs, GQA or the VQA data set."
    text += " Run it as `python -m gqa`."
    adders = (m.add_commands for m in (inputs, training, ask, evaluate))
    return experiments.command_parser("gqa", text, *adders, _add_commands)


def _add_commands(commands: Any) -> None:
    parser = add_command(commands, synth)
    add_option(parser, "--out FOLDER", required=True)
    for name, (least, text) in _SYNTH_NUMBERS.items():
        usage, default = f"{flag_of(name)} N", getattr(Settings, name)
        add_option(parser, usage, text, type=at_least(least), default=default)
    add_option(parser, "--spatial", "also write 7 x 7 spatial features")

    text = "a new folder to keep the files in; by default they are deleted"
    add_option(add_command(commands, demo), "--out FOLDER", text)


def synth(args: argparse.Namespace) -> None:
    """Generates a stand-in for GQA's scenes, questions and features, in its formats."""
    settings = Settings(**{f.name: getattr(args, f.name) for f in fields(Settings)})
    for tier, (balanced, total) in synthesize(args.out, settings).items():
        print(f"{tier}: {balanced:,} balanced questions, {total:,} in all")
    print(f"Wrote generated data to {args.out}")


def demo(args: argparse.Namespace) -> None:
    """Runs every step on a small generated stand-in for GQA, and shows each command."""
    if args.out:
        storage.check_new_folder(args.out)
    with tempfile.TemporaryDirectory(prefix="gqa-demo-") as scratch:
        folder = args.out.absolute() if args.out else scratch
        for step in _DEMO_STEPS:
            words = [word.format(out=folder) for word in step.split()]
            print(f"\n$ python -m gqa {shlex.join(words)}", flush=True)
            options = build_parser().parse_args(words)
            options.handler(options)
    print("\nThese figures are from generated data, and say nothing about GQA itself.")
    if not args.out:
        print("The files were deleted; pass --out to keep them.")
