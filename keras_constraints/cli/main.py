"""Parses the command line and runs a subcommand."""

import argparse
from collections.abc import Sequence

from keras_constraints import __version__
from keras_constraints.cli import check, predict, propose, train
from keras_constraints.experiments import run_command

# Each has `add_parser(subparsers)`, which sets `handler`. To keep `--help` and
# `check` quick, a module imports TensorFlow only inside its handler.
SUBCOMMANDS = (check, propose, train, predict)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="keras-constraints",
        description="Use the relations among a table's texts to train a classifier.",
    )
    version = f"%(prog)s {__version__}"
    parser.add_argument("--version", action="version", version=version)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for subcommand in SUBCOMMANDS:
        subcommand.add_parser(subparsers)
    return run_command(parser, argv)
