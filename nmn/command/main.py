"""Parses the command line and runs a subcommand."""

from collections.abc import Sequence

from keras_constraints.experiments import command_parser, run_command
from nmn.command import ask, train

_DESCRIPTION = """Dynamic neural module networks: answers a question with a network that
is assembled from its parse. Run it as `python -m nmn`."""


def main(argv: Sequence[str] | None = None) -> int:
    # Each imports TensorFlow only inside its handler, after checking its input.
    parser = command_parser("nmn", _DESCRIPTION, ask.add_parser, train.add_parsers)
    return run_command(parser, argv)
