"""Describes all that decides a run's result, as JSON values for `settings.json`."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import numpy as np

from keras_constraints.experiments.methods import Method
from keras_constraints.experiments.task import Split, Task
from keras_constraints.lazy import LazyArray, in_slices
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.storage.digests import digest, flatten

MAX_SEED = 2**32 - 1


def run_settings(
    task: Task, method: Method, seed: int, weight: float | None
) -> dict[str, Any]:
    if not 0 <= seed <= MAX_SEED:
        raise ValueError(f"The seed must be from 0 to {MAX_SEED}. Received: {seed}")
    described = dataclasses.asdict(dataclasses.replace(method, constraints=None))
    del described["constraints"], described["check"]
    return {
        **task_settings(task),
        "method": described,
        "check": method.check,
        "seed": seed,
        "weight": run_weight(task, method, weight),
        "agreement_weight": task.agreement_weight if method.agree else 0.0,
    }


def run_weight(task: Task, method: Method, weight: float | None) -> float | None:
    """Returns the weight of the constraints, or None for a method without any."""
    if not method.constrain:
        return None
    return float(task.weight if weight is None else weight)


def task_settings(task: Task) -> dict[str, Any]:
    splits = {"train": task.train, **task.held_out}
    data = (_digested(split, task.digest_inputs) for split in splits.values())
    settings = {
        "task": task.name,
        "task_settings": dict(task.settings),
        "rows": {name: len(split.y) for name, split in splits.items()},
        "data_sha256": digest(data),
        "epochs": task.epochs,
        "distill_epochs": task.distill_epochs,
        "steps_per_epoch": task.epoch_steps,
        "batch_size": task.batch_size,
        "distill_arguments": as_json(task.distill_arguments),
    }
    if task.batch_by is not None:
        settings["batch_by_sha256"] = fingerprint(task.batch_by)
    return json.loads(json.dumps(settings))


def as_json(value: Any) -> Any:
    """Returns a description that is the same for equal values, in any process.

    An array becomes its digest, a Keras object its class and config, and any other
    object the name of its function or class.
    """
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): as_json(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(part) for part in value]
    if isinstance(value, LazyArray) or hasattr(value, "__array__"):
        return {"sha256": fingerprint(value)}
    if hasattr(value, "get_config") and not isinstance(value, type):
        # Keras's base classes raise this where a subclass has no config.
        with contextlib.suppress(NotImplementedError):
            config = _unnamed(as_json(value.get_config()))
            return {"class": type(value).__name__, **config}
    return getattr(value, "__name__", type(value).__name__)


def _unnamed(config: Any) -> Any:
    """Drops the names in a config, which Keras numbers anew in each call."""
    if not isinstance(config, dict):
        return config
    return {key: _unnamed(part) for key, part in config.items() if key != "name"}


def _digested(split: Split, with_inputs: bool) -> Iterator[Any]:
    """Yields a split's content. Lazy inputs are too large to read for this."""
    relations, rows = split.relations, split.scored
    others = rows, relations.classes, *relations.pairs.values()
    for array in chain(in_slices(split.y, rows), others, relations.rule_arrays()):
        yield np.asarray(array, "<f8")
    if with_inputs:
        yield (x for x in flatten(split.x) if not isinstance(x, LazyArray))
    names, tags = np.array(relations.operation_names), relations.operation_matrix
    yield names, tags.indptr, tags.indices, relations.annotated
