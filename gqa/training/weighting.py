"""Switches a task to automatic weights, and tells which kind a run began with."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gqa.training.relations import make_constraints
from keras_constraints.experiments import Task

_SETTING = "automatic_weights"


def with_automatic_weights(task: Task, names: Sequence[str]) -> Task:
    """The run's own weight, a factor on the paper's, then has no effect."""
    return replace(
        task,
        constraints=lambda _, project: make_constraints(names, None, project),
        settings={**task.settings, _SETTING: True},
    )


def has_fixed_weights(folder: Path) -> bool:
    """Whether it holds a run with the paper's weights, which older runs all have."""
    automatic = []
    # An interrupted replacement of the run waits in a folder of its own.
    for path in [folder / "settings.json", *folder.glob("*/settings.json")]:
        # `run` says what is wrong with a folder that it cannot read.
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            automatic.append(_SETTING in json.loads(path.read_bytes())["task_settings"])
    return bool(automatic) and not any(automatic)
