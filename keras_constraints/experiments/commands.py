"""Runs a command line with one-line errors, and imports TensorFlow quietly."""

import argparse
import atexit
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

# As shells report the signals: 128 plus SIGINT, and 128 plus SIGPIPE.
INTERRUPTED, PIPE_CLOSED = 130, 141
_STDERR = 2
_OBJECTS_PER_COLLECTION = 100_000


def command_parser(
    prog: str, description: str, *adders: Callable[[Any], None]
) -> argparse.ArgumentParser:
    """Returns a parser with subcommands. Each of the `adders` gets its subparsers."""
    parser = argparse.ArgumentParser(prog=prog, description=description)
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for add in adders:
        add(subparsers)
    return parser


def add_command(
    subparsers: Any, name: str, handler: Callable[..., Any], text: str, **more: Any
) -> argparse.ArgumentParser:
    """Adds a subcommand. The first line of `text` stands in the list of commands."""
    helps = {"help": text.partition("\n")[0], "description": text}
    parser = subparsers.add_parser(name, **helps | more)
    parser.set_defaults(handler=handler)
    return parser


def run_command(
    parser: argparse.ArgumentParser, argv: Sequence[str] | None = None
) -> int:
    """Calls the parsed arguments' `handler`, and reports bad input in one line.

    Returns the exit status: the handler's, or 0 if it returns None.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A label in another script must not stop a report on a narrow console.
        sys.stdout.reconfigure(errors="backslashreplace")

    def line(kind: str, message: object) -> str:
        parts = (part.strip() for part in str(message).splitlines())
        return f"{parser.prog}: {kind}: {' '.join(parts)}\n"

    warnings.formatwarning = lambda message, *_: line("warning", message)
    try:
        args = parser.parse_args(argv)
        status = args.handler(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more at exit, which would fail aloud.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (ValueError, OSError, FloatingPointError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename and error.strerror:
            message = f"{error.filename}: {error.strerror}."
        sys.stderr.write(line("error", message))
        return 1
    return status or 0


def start_tensorflow() -> None:
    """Imports TensorFlow without its notices, unless TF_CPP_MIN_LOG_LEVEL is 0.

    Keras then runs on it, whatever KERAS_BACKEND or `keras.json` says.
    """
    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Importing and tracing make millions of lasting objects, in vain to collect.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "0":
        return
    sys.stderr.flush()
    # Some come from C++ before its logging is set up, whatever the level.
    screen = os.dup(_STDERR)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), _STDERR)
            import tensorflow as tf

            tf.config.list_physical_devices()
    finally:
        os.dup2(screen, _STDERR)
        os.close(screen)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
