"""Trains a task by one method with one seed, and writes a run folder."""

import contextlib
import json
import os
import time
from pathlib import Path
from typing import Any

from keras_constraints.experiments import folders
from keras_constraints.experiments.methods import Method, as_method
from keras_constraints.experiments.run_folder import RunFolder
from keras_constraints.experiments.settings import run_settings
from keras_constraints.experiments.task import Task
from keras_constraints.experiments.verdicts import run_verdict
from keras_constraints.storage.files import explaining_full_disk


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
        out: A new or empty folder, or with `overwrite`, an earlier run's. It is
            refused while another process or thread writes to it.
        weight: The constraints' weight; by default the task's.
        verbose: Whether to show each epoch on standard error.
        resume: Whether to go on with an interrupted run in `out`. If there is none,
            a new one starts, and if it has finished, its metrics are returned.
        strategy: The `tf.distribute` strategy to train under. Every worker makes
            this call and gets the metrics, but only the chief uses `out`.
    """
    folder, method = Path(out), as_method(method)
    settings = run_settings(task, method, seed, weight)
    run_folder = RunFolder(folder, overwrite=overwrite, resume=resume)
    if strategy is None:
        # A refusal need not wait for TensorFlow to load.
        with run_folder:
            pass

    import tensorflow as tf

    from keras_constraints.backend.choice import require_tensorflow
    from keras_constraints.backend.tensorflow.workers import Workers
    from keras_constraints.experiments import reports
    from keras_constraints.experiments.learners import Attempt
    from keras_constraints.experiments.trial import Trial, checked_trial

    require_tensorflow("A run, which ends with an export,")
    workers = Workers(strategy or tf.distribute.get_strategy())
    started, stated, weight = time.monotonic(), task.train.relations, settings["weight"]

    def begin() -> dict[str, Any] | None:
        on_exit.enter_context(run_folder)
        return run_folder.start(settings)

    def checks() -> bool:
        # A checkpoint that no check led to goes on with the relations that it had.
        begun = (folder / folders.CHECKPOINT).glob
        is_plain = any(begun("phase-?.npz")) and not any(begun(f"{folders.ATTEMPT}*"))
        return method.check and not is_plain

    def describe() -> dict[str, Any]:
        found, seconds = trial.metrics(), round(time.monotonic() - started, 1)
        return {**found, "verdict": run_verdict(found), "seconds": seconds}

    def save(staging: Path) -> None:
        trial.save(staging)
        page = reports.render("run.html", settings=settings, metrics=metrics)
        (staging / folders.REPORT).write_text(page, "utf-8")

    if not workers.all_agree(json.dumps(settings)):
        raise ValueError(
            "The workers differ in their data or settings. Start the same run on each."
        )
    with contextlib.ExitStack() as on_exit:
        if finished := workers.on_chief(begin):
            return finished
        attempt = Attempt(
            task, method, stated, weight, seed, folder, workers, on_exit, verbose
        )
        is_checked = workers.on_chief(checks) and task.kinds_in_use(method, stated)
        with explaining_full_disk(folder):
            trial = checked_trial(attempt) if is_checked else Trial(attempt)
        metrics = workers.on_chief(describe)
        workers.on_chief(lambda: run_folder.finish(metrics, save))
    return metrics
