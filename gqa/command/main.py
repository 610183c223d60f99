"""Parses the command line and runs a subcommand."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from gqa.command import (
    ablate,
    ask,
    convert,
    demo,
    evaluate,
    extract,
    predict,
    prepare,
    synth,
    train,
)
from keras_constraints.experiments import run_command

PROGRAM = "gqa"
# Each has `add_parser(subparsers)` and `run(args)`. A module imports
# TensorFlow only inside `run`, so the others start at once.
SUBCOMMANDS = (
    extract,
    prepare,
    convert,
    train,
    ablate,
    ask,
    predict,
    evaluate,
    synth,
    demo,
)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Visual question answering on your own photographs, GQA or the "
        "VQA data set. Run it as `python -m gqa`.",
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for subcommand in SUBCOMMANDS:
        subcommand.add_parser(subparsers)
        name = subcommand.__name__.rpartition(".")[2]
        subparsers.choices[name].set_defaults(handler=subcommand.run)
    parser.set_defaults(parse=parser.parse_args)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        # Keras 3.16 says so of every masked GRU; its final state is right.
        warnings.filterwarnings("ignore", "Layer 'gru' .* mask attached")
        return run_command(build_parser(), argv)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"{PROGRAM}: warning:", *str(message).splitlines(), file=sys.stderr)
