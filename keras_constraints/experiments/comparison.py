"""Trains a task by several methods and seeds, and compares their scores."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.experiments import folders, statistics
from keras_constraints.experiments.methods import METHODS, Method, as_method
from keras_constraints.experiments.outputs_file import ScratchArray, mean_outputs
from keras_constraints.experiments.running import run
from keras_constraints.experiments.settings import run_weight, task_settings
from keras_constraints.experiments.task import (
    Task,
    held_out,
    right_rows,
    score,
    steps_per_epoch,
)
from keras_constraints.experiments.verdicts import comparison_verdict
from keras_constraints.storage import lock_folder, write_json


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    weight: float | None
    metrics: dict[str, Any]


def compare(
    task: Task,
    out: str | os.PathLike[str],
    methods: Iterable[str | Method] = tuple(METHODS),
    seeds: int = 3,
    *,
    weights: Sequence[float] | Mapping[str, Sequence[float]] = (),
    verbose: bool = True,
) -> dict[str, Any]:
    """Runs every method with every seed, and returns what `metrics.json` holds.

    Called again on the same folder, it goes on from where it was interrupted.

    Args:
        methods: Gains are measured against the first.
        seeds: How many; they count from 0.
        weights: The constraints' weights to try, for all methods or by their names.
            The best on validation data with seed 0 is used for the other seeds. By
            default only the task's weight is used.
    """
    folder, chosen = Path(out), [as_method(method) for method in methods]
    names = [method.name for method in chosen]
    if seeds < 1 or not names or len(set(names)) < len(names):
        raise ValueError(
            "A comparison needs at least one seed, and methods of different names. "
            f"Received {seeds} seeds and the methods {names}."
        )
    folders.check_kind(folder, folders.COMPARISON)
    with lock_folder(folder):
        return _compare(task, folder, chosen, seeds, weights, verbose)


def _compare(
    task: Task,
    folder: Path,
    chosen: list[Method],
    seeds: int,
    weights: Sequence[float] | Mapping[str, Sequence[float]],
    verbose: bool,
) -> dict[str, Any]:
    settings, names = task_settings(task), [method.name for method in chosen]
    folders.check_same_settings(folder, settings, folders.COMPARISON)
    write_json(folder / folders.SETTINGS, settings, folders.COMPARISON)

    runs, results = {}, {}
    for method in chosen:
        offered = weights.get(method.name) if isinstance(weights, Mapping) else weights
        candidates = offered if offered and method.constrain else [task.weight]
        tried = [_run_once(task, folder, method, w, 0, verbose) for w in candidates]
        best = max(tried, key=lambda one: one.metrics["validation"]["accuracy"])
        runs[method.name] = [best] + [
            _run_once(task, folder, method, best.weight, seed, verbose)
            for seed in range(1, seeds)
        ]
        results[method.name] = _summarize(task, folder, runs[method.name], tried)

    reference = runs[names[0]]
    for rival in names[1:]:
        results[rival]["gain"] = _gain(task, folder, runs[rival], reference)
        if 0 < _steps(task, reference) < _steps(task, runs[rival]):
            results[rival]["equal_steps"] = _with_equal_steps(
                task, folder, runs[rival], chosen[0], reference, verbose
            )
    name = held_out(task).popitem()[0]
    metrics = {
        "seeds": seeds,
        "split": name,
        "best": max(names, key=lambda n: results[n]["validation"]["accuracy"]["mean"]),
        "methods": results,
    }
    metrics["verdict"] = comparison_verdict(metrics)

    from keras_constraints.experiments.reports import write_comparison_report

    firsts = {method: made[0].metrics for method, made in runs.items()}
    write_comparison_report(folder, settings, metrics, firsts)
    write_json(folder / folders.METRICS, metrics, folders.COMPARISON)
    return metrics


def _run_once(
    task: Task, root: Path, method: Method, weight: Any, seed: int, verbose: bool
) -> FinishedRun:
    """Trains the run, resumes it, or reads it if it has finished."""
    weight = run_weight(task, method, weight)
    weighted = "" if weight is None else f"weight-{weight}-"
    folder = root / method.name / f"{weighted}seed-{seed}"
    metrics = run(task, folder, method, seed, weight=weight, resume=True, verbose=False)
    if verbose:
        accuracy = metrics["validation"]["accuracy"]
        print(f"{folder}: validation accuracy {accuracy:.1%}", file=sys.stderr)
    return FinishedRun(folder, weight, metrics)


def _steps(task: Task, runs: list[FinishedRun]) -> int:
    """The most that any of these runs took, with its check."""
    plain = {"steps": task.epochs * steps_per_epoch(task)}
    return max(
        (one.metrics.get("check") or plain | one.metrics)["steps"] for one in runs
    )


def _with_equal_steps(
    task: Task,
    root: Path,
    runs: list[FinishedRun],
    method: Method,
    reference: list[FinishedRun],
    verbose: bool,
) -> dict[str, Any]:
    """Trains the reference `method` again, for as many steps as `runs` took."""
    times = -(-_steps(task, runs) // _steps(task, reference))
    task = replace(
        task, epochs=times * task.epochs, distill_epochs=times * task.distill_epochs
    )
    method = replace(method, name=f"{method.name}-{times}-times-as-long")
    longer = [
        _run_once(task, root, method, one.weight, seed, verbose)
        for seed, one in enumerate(reference)
    ]
    summary = _summarize(task, root, longer, longer[:1])
    return {**summary, "gain": _gain(task, root, runs, longer)}


def _gain(
    task: Task, root: Path, runs: list[FinishedRun], others: list[FinishedRun]
) -> dict[str, Any]:
    name, split = held_out(task).popitem()
    right, other = (
        np.array([right_rows(task, _outputs([one], name, root), split) for one in made])
        for made in (runs, others)
    )
    gain = statistics.gain(right, other, split.relations.classes[split.scored])
    if name == "validation":
        gain.update(margin=None, exceeds_noise=None)
    return gain


def _summarize(
    task: Task, root: Path, runs: list[FinishedRun], tried: list[FinishedRun]
) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "weight": runs[0].weight,
        "tried": [
            {"weight": one.weight, "accuracy": one.metrics["validation"]["accuracy"]}
            for one in tried
        ],
        "runs": [one.folder.relative_to(root).as_posix() for one in runs],
        "steps": _steps(task, runs),
        "ensemble": {},
    }
    for name, split in held_out(task).items():
        summary[name] = _over_seeds([one.metrics[name] for one in runs])
        summary["ensemble"][name] = score(task, _outputs(runs, name, root), split)
    # A run whose check kept the baseline has one phase, which stands for both.
    phases = [one.metrics["phases"] for one in runs]
    summary["phases"] = [
        _over_seeds([_headlines(own[: number + 1][-1]) for own in phases])
        for number in range(max(map(len, phases)))
    ]
    return summary


def _outputs(runs: list[FinishedRun], split: str, root: Path) -> ScratchArray:
    return mean_outputs([one.folder / folders.OUTPUTS for one in runs], split, root)


def _headlines(phase: dict[str, Any]) -> dict[str, float | None]:
    """A phase's figures under flat names, such as "test/equivalent/agreement"."""
    figures = {f"{s}/accuracy": v["accuracy"] for s, v in phase["scores"].items()}
    for split, audit in phase["audit"].items():
        figures[f"{split}/within_class_share"] = audit["within_class_share"]
        if rules := audit.get("rules", {}).values():
            for how in ("alone", "reconciled"):
                broken = sum(rule[how] for rule in rules)
                figures[f"{split}/broken_rate_{how}"] = broken / sum(
                    rule["count"] for rule in rules
                )
        for relation, finding in audit["findings"].items():
            for name in ("violation_rate", "mean_violation", "agreement"):
                figures[f"{split}/{relation}/{name}"] = finding[name]
    return figures


def _over_seeds(figures: list[dict[str, Any]]) -> dict[str, Any]:
    """Runs of an earlier release have fewer figures, so only those of all count."""
    keys = [key for key in figures[0] if all(key in one for one in figures)]
    return {key: statistics.spread([one[key] for one in figures]) for key in keys}
