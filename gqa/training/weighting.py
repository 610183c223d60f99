"""Switches a task to automatic weights."""

from collections.abc import Sequence
from dataclasses import replace

from gqa.training.relations import make_constraints
from keras_constraints.experiments import Task


def with_automatic_weights(task: Task, names: Sequence[str]) -> Task:
    """The run's own weight, a factor on the paper's, then has no effect."""
    return replace(
        task,
        constraints=lambda _, project: make_constraints(names, None, project),
        settings={**task.settings, "automatic_weights": True},
    )
