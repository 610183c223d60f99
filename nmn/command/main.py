"""Parses the command line and runs a subcommand."""

import argparse
from collections.abc import Sequence

from keras_constraints.experiments import run_command
from nmn.command import ask, train


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nmn",
        description="Dynamic neural module networks: answers a question with a network "
        "that is assembled from its parse. Run it as `python -m nmn`.",
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    # Each imports TensorFlow only inside its handler, after checking its input.
    ask.add_parser(subparsers)
    train.add_parsers(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(build_parser(), argv)
