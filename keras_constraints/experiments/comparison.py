"""Trains a task by several methods and seeds, and compares their scores."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.experiments import folders, statistics
from keras_constraints.experiments.methods import METHODS, Method, as_method
from keras_constraints.experiments.outputs_file import ScratchArray, mean_outputs
from keras_constraints.experiments.running import run
from keras_constraints.experiments.settings import run_weight, task_settings
from keras_constraints.experiments.task import Task, held_out, right_rows, score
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

    name, split = held_out(task).popitem()
    right = {
        method: np.array(
            [right_rows(task, _outputs([one], name, folder), split) for one in made]
        )
        for method, made in runs.items()
    }
    groups = split.relations.classes[split.scored]
    for rival in names[1:]:
        results[rival]["gain"] = statistics.gain(right[rival], right[names[0]], groups)
        if name == "validation":
            results[rival]["gain"].update(margin=None, exceeds_noise=None)
    metrics = {
        "seeds": seeds,
        "split": name,
        "best": max(names, key=lambda n: results[n]["validation"]["accuracy"]["mean"]),
        "methods": results,
    }
    metrics["verdict"] = _verdict(metrics)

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
        "ensemble": {},
    }
    for name, split in held_out(task).items():
        summary[name] = _over_seeds([one.metrics[name] for one in runs])
        summary["ensemble"][name] = score(task, _outputs(runs, name, root), split)
    summary["phases"] = [
        _over_seeds([_headlines(phase) for phase in phases])
        for phases in zip(*(one.metrics["phases"] for one in runs), strict=True)
    ]
    return summary


def _outputs(runs: list[FinishedRun], split: str, root: Path) -> ScratchArray:
    return mean_outputs([one.folder / folders.OUTPUTS for one in runs], split, root)


def _verdict(metrics: dict[str, Any]) -> str:
    """Judges only the method that validation chose: among many, one wins by luck."""
    best, split = metrics["best"], metrics["split"]
    reference, result = next(iter(metrics["methods"])), metrics["methods"][best]
    accuracy = f"Its {split} accuracy is {result[split]['accuracy']['mean']:.1%}"
    if best == reference:
        return f"No method validates better than {best}. {accuracy}."
    gain = result["gain"]
    points = f"{100 * gain['difference']:+.1f} points against {reference}"
    if split == "validation":
        judgement = "These rows also chose the winner, so judging that takes test rows"
    elif gain["margin"] is None:
        judgement = "Telling that from noise takes more seeds or rows"
    else:
        word = "exceeds" if gain["exceeds_noise"] else "is within"
        judgement = f"That {word} the noise of ±{100 * gain['margin']:.1f} points"
    return f"The method {best} validates best. {accuracy}, {points}. {judgement}."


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
