"""Parses the command line and runs a subcommand."""

import argparse
from collections.abc import Sequence

from keras_constraints.experiments import command_parser, run_command
from nmn.command import ask, train

_DESCRIPTION = """Dynamic neural module networks: answers a question with a network that
is assembled from its parse. Run it as `python -m nmn`."""


def build_parser() -> argparse.ArgumentParser:
    # Each imports TensorFlow only inside its handler, after checking its input.
    return command_parser("nmn", _DESCRIPTION, ask.add_parser, train.add_parsers)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(build_parser(), argv)
