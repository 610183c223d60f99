"""Parses the command line, runs a subcommand and reports its failure in one line."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from keras_constraints import __version__
from keras_constraints.command import check

PROGRAM = "keras-constraints"
# Each has `add_parser(subparsers)`, which sets `handler`. To keep `--help` and
# `check` quick, a module imports TensorFlow only inside its handler.
SUBCOMMANDS = (check,)
# As shells report the signals: 128 plus SIGINT, and 128 plus SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Use the relations among a table's texts to train a classifier.",
    )
    parser.add_argument(
        "--version", action="version", version=f"%(prog)s {__version__}"
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for subcommand in SUBCOMMANDS:
        subcommand.add_parser(subparsers)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns the exit status: the handler's, or 0 if it returns None."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label in another script must not stop a report on a narrow console.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = build_parser().parse_args(argv)
        status = args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, which would fail aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        print(f"{PROGRAM}: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, OSError) as error:
        print(f"{PROGRAM}: error: {_one_line(error)}", file=sys.stderr)
        return 1
    return status or 0


def _one_line(error: Exception) -> str:
    message = str(error)
    if isinstance(error, OSError) and error.filename and error.strerror:
        message = f"{error.filename}: {error.strerror}."
    return " ".join(line.strip() for line in message.splitlines())
