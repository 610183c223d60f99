"""Lists the public names, keyword arguments and flags, one to a line.

`documented.txt` holds those that the docs of a release showed. To add a release's:

    cd tests && PYTHONPATH=RELEASE python -m released.interface RELEASE
"""

import argparse
import inspect
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
from released import problems

import keras_constraints as kc
import keras_constraints.sklearn
import nmn.layers
from keras_constraints import experiments, storage

DOCUMENTED = Path(__file__).with_name("documented.txt")
MODULES = kc, experiments, keras_constraints.sklearn, storage, nmn, nmn.layers
PROGRAMS = "keras-constraints", "arith", "gqa", "nmn"


def listing():
    lines = [f"method {name}" for name in experiments.METHODS]
    for module in MODULES:
        for name in module.__all__:
            lines += _members(f"{module.__name__} {name}", getattr(module, name))
    for program in PROGRAMS:
        lines += _flags(program, _parser(program))
    return lines


def _members(name, value):
    yield name
    if inspect.isclass(value):
        ours = ("keras_constraints", "nmn")
        for base in (c for c in value.__mro__ if c.__module__.startswith(ours)):
            for member in (m for m in vars(base) if not m.startswith("_")):
                yield from _members(f"{name} {member}", getattr(value, member))
        value = value.__init__
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from (f"{name} {one}=" for one in inspect.signature(value).parameters)


def _parser(program):
    """The parser that a command is about to use."""
    stop = {"autospec": True, "side_effect": SystemExit}
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", **stop) as parse,
        pytest.raises(SystemExit),
    ):
        problems.start(program)
    return parse.call_args.args[0]


def _flags(command, parser):
    yield command
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for name, subparser in action.choices.items():
                yield from _flags(f"{command} {name}", subparser)
        for flag in action.option_strings:
            yield f"{command} {flag}"
            yield from (f"{command} {flag} {choice}" for choice in action.choices or ())


if __name__ == "__main__":
    release = Path(sys.argv[1])
    pages = [release / "README.md", *release.glob("docs/*.md")]
    text = " ".join(page.read_text("utf-8") for page in pages)
    code = " ".join(re.findall(r"```.*?```|`[^`\n]+`", text, re.S))
    words = {*re.findall(r"[\w-]+", code), *re.findall(r"\w+=", code)}
    shown = {line for line in listing() if words.issuperset(line.split()[1:])}
    earlier = DOCUMENTED.read_text().splitlines() if DOCUMENTED.exists() else []
    DOCUMENTED.write_text("\n".join(sorted(shown.union(earlier))) + "\n")
