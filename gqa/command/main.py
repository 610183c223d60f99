"""Parses the command line and runs a subcommand."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from keras_constraints.experiments import run_command

PROGRAM = "gqa"
# Each is a module with `add_arguments(parser)` and `run(args)`, whose docstring is its
# help. It imports TensorFlow only inside `run`, so that the others start at once.
_SUBCOMMANDS = "extract prepare convert train ablate ask predict evaluate synth demo"


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=PROGRAM,
        description="Visual question answering on your own photographs, GQA or the "
        "VQA data set. Run it as `python -m gqa`.",
    )
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in _SUBCOMMANDS.split():
        module = importlib.import_module(f"gqa.command.{name}")
        text = module.__doc__ or ""
        own = subparsers.add_parser(name, help=text.split("\n")[0], description=text)
        module.add_arguments(own)
        own.set_defaults(handler=module.run, parse=parser.parse_args)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        # Keras 3.16 says so of every masked GRU; its final state is right.
        warnings.filterwarnings("ignore", "Layer 'gru' .* mask attached")
        return run_command(build_parser(), argv)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"{PROGRAM}: warning:", *str(message).splitlines(), file=sys.stderr)
