"""Parses the command line and runs a subcommand."""

from collections.abc import Sequence

from keras_constraints import __version__
from keras_constraints.cli import check, predict, propose, train
from keras_constraints.experiments import command_parser, run_command


def main(argv: Sequence[str] | None = None) -> int:
    # To keep `--help` and `check` quick, these import TensorFlow only in a handler.
    adders = (module.add_parser for module in (check, propose, train, predict))
    about = "Use the relations among a table's texts to train a classifier."
    parser = command_parser("keras-constraints", about, *adders)
    version = f"%(prog)s {__version__}"
    parser.add_argument("--version", action="version", version=version)
    return run_command(parser, argv)
