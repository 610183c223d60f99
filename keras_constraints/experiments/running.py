"""One method and one seed, into one run folder."""

import dataclasses
import hashlib
import json
import os
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints import __version__
from keras_constraints.core.fingerprints import fingerprint
from keras_constraints.core.lazy import LazyArray
from keras_constraints.experiments import folders, takeover
from keras_constraints.experiments.methods import Method, as_method
from keras_constraints.experiments.task import Task, held_out, steps_per_epoch
from keras_constraints.storage.files import explaining_full_disk

MAX_SEED = 2**32 - 1


def run(
    task: Task,
    out: str | os.PathLike[str],
    method: str | Method = "full",
    seed: int = 0,
    *,
    weight: float | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    resume: bool = False,
    strategy: Any = None,
) -> dict[str, Any]:
    """Trains, measures and exports a model, and returns what `metrics.json` holds.

    Args:
        out: A new or empty folder, or with `overwrite`, an earlier run's.
        weight: The constraints' weight; by default the task's.
        verbose: Whether to show each epoch on standard error.
        resume: Whether to go on with an interrupted run in `out`. If there is none,
            a new one starts, and if it has finished, its metrics are returned.
        strategy: The `tf.distribute` strategy to train under. Every worker makes
            this call and gets the metrics, but only the chief uses `out`.
    """
    folder, method = Path(out), as_method(method)
    settings = run_settings(task, method, seed, weight)
    if resume and overwrite:
        raise ValueError("A run is either resumed or overwritten. Ask for one of them.")
    if strategy is None:
        # A refusal need not wait for TensorFlow to load.
        folders.check_writable(folder, overwrite or resume)

    import tensorflow as tf

    from keras_constraints.backend.tensorflow.workers import Workers
    from keras_constraints.experiments.reports import write_run_report
    from keras_constraints.experiments.trial import Trial

    team = Workers(strategy or tf.distribute.get_strategy())

    def begin() -> dict[str, Any] | None:
        folders.check_writable(folder, overwrite or resume)
        return takeover.begin(folder, settings, _versions(), resume)

    @explaining_full_disk(folder)
    def finish() -> None:
        trial.save()
        write_run_report(folder, settings, metrics)
        takeover.finish(folder, metrics)

    if not team.all_agree(json.dumps(settings)):
        raise ValueError(
            "The workers differ in their data or settings. Start the same run on each."
        )
    if finished := team.on_chief(begin):
        return finished
    try:
        trial = Trial(task, method, settings["weight"], seed, folder, verbose, team)
        with explaining_full_disk(folder):
            metrics = trial.train()
        team.on_chief(finish)
    finally:
        if team.is_chief:
            takeover.end(folder)
    return metrics


def run_settings(
    task: Task, method: Method, seed: int, weight: float | None
) -> dict[str, Any]:
    """All that decides a run's result, as it reads back from JSON."""
    if not 0 <= seed <= MAX_SEED:
        raise ValueError(f"The seed must be from 0 to {MAX_SEED}. Received: {seed}")
    weight = float(task.weight if weight is None else weight)
    described = dataclasses.asdict(dataclasses.replace(method, constraints=None))
    del described["constraints"]
    settings = {
        **task_settings(task),
        "method": described,
        "seed": seed,
        "weight": weight if method.constrain else None,
        "agreement_weight": task.agreement_weight if method.agree else 0.0,
    }
    return json.loads(json.dumps(settings))


def task_settings(task: Task) -> dict[str, Any]:
    splits = {"train": task.train, **held_out(task)}
    digest = hashlib.sha256()
    for split in splits.values():
        relations, rows = split.relations, split.scored
        for array in (
            split.y[rows],
            rows,
            relations.classes,
            *relations.pairs.values(),
        ):
            digest.update(np.ascontiguousarray(array, "<f8").data)
        operations = relations._operations
        tags = operations.indptr, operations.indices, relations._annotated
        for part in _as_bytes((split.x, np.array(relations.operation_names), tags)):
            digest.update(part)
    settings = {
        "task": task.name,
        "task_settings": dict(task.settings),
        "rows": {name: len(split.y) for name, split in splits.items()},
        "data_sha256": digest.hexdigest(),
        "epochs": task.epochs,
        "distill_epochs": task.distill_epochs,
        "steps_per_epoch": steps_per_epoch(task),
        "batch_size": task.batch_size,
    }
    if task.batch_by is not None:
        settings["batch_by_sha256"] = fingerprint(task.batch_by)
    return json.loads(json.dumps(settings))


def _as_bytes(x: Any) -> Iterator[bytes]:
    """The values of nested arrays. Lazy ones are too large to read for this."""
    parts = [x[key] for key in sorted(x)] if isinstance(x, dict) else x
    if isinstance(parts, list | tuple):
        for part in parts:
            yield from _as_bytes(part)
    elif not isinstance(x, LazyArray):
        array = np.asarray(x)
        yield (
            repr(array.tolist()).encode() if array.dtype == object else array.tobytes()
        )


def _versions() -> dict[str, str]:
    import keras
    import tensorflow as tf

    return {
        "keras-constraints": __version__,
        "python": platform.python_version(),
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "numpy": np.__version__,
    }
