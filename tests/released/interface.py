"""Lists the public interface as lines, each of which is one promise."""

import argparse
import dataclasses
import inspect
from unittest import mock

import keras
import numpy as np
import pytest
from released import problems

import keras_constraints as kc
import nmn
import nmn.layers
from keras_constraints import experiments

MODULES = kc, experiments, nmn, nmn.layers
PROGRAMS = "keras-constraints", "arith", "gqa", "nmn"
REQUIRES = " requires "


def listing(inherited=True):
    """Runs in a copy of the stored files.

    With `inherited`, it lists what classes get from Keras too, so that an override
    can be dropped.
    """
    lines = []
    for module in MODULES:
        for name in module.__all__:
            lines += describe(f"{module.__name__}.{name}", getattr(module, name))
    for name, instance in _instances().items():
        lines += _members(name, instance, inherited)
    for name, method in experiments.METHODS.items():
        settings = dataclasses.asdict(method).items()
        lines += [f"method {name} has {key}={value!r}" for key, value in settings]
    for name in sorted(keras.saving.get_custom_objects()):
        if name.startswith(("keras_constraints>", "nmn>")):
            lines.append(f"Keras can load {name}")
    for program in PROGRAMS:
        lines += _flags(program, _parser(program))
    return list(dict.fromkeys(lines))


def broken_promises(released, current):
    lost = [f"no longer true: {line}" for line in released if line not in current]
    demands = [
        f"newly true: {line}"
        for line in current
        if REQUIRES in line
        and line not in released
        and f"{line.partition(REQUIRES)[0]} exists" in released
    ]
    return [line for line in lost if REQUIRES not in line] + demands


def describe(name, value):
    yield f"{name} exists"
    if not (inspect.isroutine(value) or inspect.isclass(value)):
        return
    # An Answerer comes only from `create` or `load`.
    if value is nmn.Answerer:
        return
    function = value.__init__ if inspect.isclass(value) else value
    parameters = inspect.signature(function).parameters.values()
    for place, one in enumerate((p for p in parameters if p.name != "self"), 1):
        if one.kind is one.VAR_KEYWORD and inspect.isclass(value):
            yield f"{name} takes further keywords"
        if one.kind in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            continue
        if one.kind is not one.KEYWORD_ONLY:
            yield f"{name} takes {one.name} as argument {place}"
        if one.kind is not one.POSITIONAL_ONLY:
            yield f"{name} takes {one.name} by keyword"
        if one.default is one.empty:
            yield f"{name}{REQUIRES}{one.name}"
        elif isinstance(one.default, str | int | float | None) or one.default == ():
            yield f"{name} defaults to {one.name}={one.default!r}"


def _members(name, instance, inherited):
    bases = keras.Model, keras.Layer, keras.Metric, keras.callbacks.Callback
    classes = type(instance).__mro__
    ours = [c for c in classes if c.__module__.startswith(("keras_constraints", "nmn"))]
    stock = [base() for base in bases if isinstance(instance, base)]
    stock += [c for c in classes if c not in ours]
    stocks = {member for one in stock for member in dir(one)}
    overridden = {member for one in ours for member in vars(one)}
    for member in dir(instance):
        if member.startswith("_"):
            continue
        if inherited or member in overridden or member not in stocks:
            is_method = inspect.isroutine(getattr(type(instance), member, None))
            value = getattr(type(instance), member) if is_method else None
            yield from describe(f"{name}.{member}", value)


def _instances():
    """One of each public class, and of what public functions return."""
    (x, y), relations, task = problems.rows(), problems.relations(), problems.task()
    model = kc.ConstrainedModel(*problems.parts(), [kc.Equivalence()])
    audit = kc.audit(model, x, kc.Relations(len(x), groups=problems.GROUPS))
    made = [
        kc.Checkpoint("unused"),
        model,
        kc.Constraint(relation="equivalent"),
        kc.EmbeddingProjector("unused", x),
        *problems.constraints(),
        kc.LazyArray(x.shape, x.dtype, x.__getitem__),
        relations,
        kc.RoundedAccuracy(),
        experiments.METHODS["full"],
        task.train,
        task,
        nmn.Answerer.load("nmn-geoqa"),
        nmn.Reply("yes", "find[a]", {}, {}),
        nmn.World(np.eye(2)),
        nmn.layers.And(),
        nmn.layers.Describe(2, 2, 2),
        nmn.layers.Exists(2),
        nmn.layers.Find(2, 2),
        nmn.layers.LinearFind(2, 2, True, [0, 1]),
        nmn.layers.LinearRelate(2, 2, True, [0, 1]),
        nmn.layers.Lookup(),
        nmn.layers.Relate(2, 2),
    ]
    return {
        **{type(instance).__name__: instance for instance in made},
        "audit()": audit,
        "audit()[relation]": audit["equivalent"],
        "Relations.summary()": relations.summary(y),
    }


def _parser(program):
    """The parser that a command is about to use."""
    stop = {"autospec": True, "side_effect": SystemExit}
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_known_args", **stop) as parse,
        pytest.raises(SystemExit),
    ):
        problems.start(program)
    return parse.call_args.args[0]


def _as_typed(value):
    return " ".join(map(str, value if isinstance(value, list | tuple) else [value]))


def _flags(command, parser):
    yield f"`{command}` exists"
    place = 0
    for action in parser._actions:
        if action.nargs == argparse.PARSER:
            for name, subparser in action.choices.items():
                yield from _flags(f"{command} {name}", subparser)
            continue
        place += not action.option_strings
        counts = {0: [0], None: [1], "?": [0, 1], "+": [1, 2], "*": [0, 1, 2]}
        for flag in action.option_strings or [f"argument {place}"]:
            for count in counts.get(action.nargs, [action.nargs]):
                yield f"`{command}` takes {flag} with {count} value(s)"
            for choice in action.choices or ():
                yield f"`{command}` takes {flag} {choice}"
            # The default of --jobs depends on the machine.
            if action.default is not None and action.nargs != 0 and flag != "--jobs":
                yield f"`{command}` defaults to {flag} {_as_typed(action.default)}"
            if action.required:
                yield f"`{command}`{REQUIRES}{flag}"
