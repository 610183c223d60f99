"""Trains a task by several methods and seeds, and compares their scores."""

import os
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.experiments import folders, statistics
from keras_constraints.experiments.methods import METHODS, Method, as_method
from keras_constraints.experiments.outputs_file import ScratchArray, mean_outputs
from keras_constraints.experiments.running import run
from keras_constraints.experiments.scoring import right_rows, score
from keras_constraints.experiments.settings import run_weight, task_settings
from keras_constraints.experiments.task import Task
from keras_constraints.experiments.verdicts import comparison_verdict
from keras_constraints.progress import time_left
from keras_constraints.storage import lock_folder, write_json

EARLIER = "earlier-split"


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    weight: float | None
    metrics: dict[str, Any]
    steps: int


Runs = list[FinishedRun]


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
        settings, study = task_settings(task), _Study(task, folder, verbose)
        if folders.check_same_settings(folder, settings, folders.COMPARISON):
            # Scores on other test rows cannot be compared, but their runs are kept.
            for old in [*folder.glob(f"*/*seed-*/{folders.SETTINGS}")]:
                place = old.parent.relative_to(folder)
                os.renames(folder / place, folder / EARLIER / place)
        write_json(folder / folders.SETTINGS, settings, folders.COMPARISON)

        runs, results, started = {}, {}, time.monotonic()
        for name, method in zip(names, chosen, strict=True):
            offered = weights.get(name) if isinstance(weights, Mapping) else weights
            candidates = offered if offered and method.constrain else [task.weight]
            tried = [study.run(method, weight, 0) for weight in candidates]
            best = max(tried, key=lambda one: one.metrics["validation"]["accuracy"])
            others = (study.run(method, best.weight, n) for n in range(1, seeds))
            runs[name] = [best, *others]
            results[name] = study.summarize(runs[name], tried)
            if verbose and (to_do := len(names) - len(runs)):
                print(time_left(started, len(runs), to_do), file=sys.stderr)
        for name in names[1:]:
            results[name] |= study.against(runs[name], chosen[0], runs[names[0]])
        means = {n: results[n]["validation"]["accuracy"]["mean"] for n in names}
        metrics = {
            "seeds": seeds,
            "split": task.reported[0],
            "best": max(names, key=means.__getitem__),
            "methods": results,
        }
        metrics["verdict"] = comparison_verdict(metrics)

        from keras_constraints.experiments import reports

        firsts = {method: made[0].metrics for method, made in runs.items()}
        values = {"settings": settings, "metrics": metrics, "first_runs": firsts}
        page = reports.render("comparison.html", **values)
        (folder / folders.REPORT).write_text(page, "utf-8")
        write_json(folder / folders.METRICS, metrics, folders.COMPARISON)
    return metrics


@dataclass(frozen=True)
class _Study:
    """Makes and scores the runs of a comparison in the folder `root`."""

    task: Task
    root: Path
    verbose: bool

    def run(self, method: Method, weight: Any, seed: int) -> FinishedRun:
        """Trains the run, resumes it, or reads it if it has finished."""
        task, weight = self.task, run_weight(self.task, method, weight)
        weighted = "" if weight is None else f"weight-{weight}-"
        out = self.root / method.name / f"{weighted}seed-{seed}"
        found = run(task, out, method, seed, weight=weight, resume=True, verbose=False)
        if self.verbose:
            accuracy = found["validation"]["accuracy"]
            print(f"{out}: validation accuracy {accuracy:.1%}", file=sys.stderr)
        plain = {"steps": task.epochs * task.epoch_steps}  # Older runs may not say.
        steps = (found.get("check") or plain | found)["steps"]
        return FinishedRun(out, weight, found, steps)

    def against(self, runs: Runs, method: Method, reference: Runs) -> dict[str, Any]:
        """Returns the gain over `reference`, and over that with as many steps."""
        task, result = self.task, {"gain": self._gain(runs, reference)}
        steps, fewer = (max(one.steps for one in made) for made in (runs, reference))
        if 0 < fewer < steps:
            times = -(-steps // fewer)
            epochs, distilling = times * task.epochs, times * task.distill_epochs
            task = replace(task, epochs=epochs, distill_epochs=distilling)
            study = replace(self, task=task)
            method = replace(method, name=f"{method.name}-{times}-times-as-long")
            longer = [study.run(method, r.weight, n) for n, r in enumerate(reference)]
            summary = study.summarize(longer, longer[:1])
            result["equal_steps"] = {**summary, "gain": self._gain(runs, longer)}
        return result

    def summarize(self, runs: Runs, tried: Runs) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "weight": runs[0].weight,
            "tried": [
                {"weight": r.weight, "accuracy": r.metrics["validation"]["accuracy"]}
                for r in tried
            ],
            "runs": [one.folder.relative_to(self.root).as_posix() for one in runs],
            "steps": max(one.steps for one in runs),
            "ensemble": {},
        }
        for name, split in self.task.held_out.items():
            summary[name] = _over_seeds([one.metrics[name] for one in runs])
            summary["ensemble"][name] = score(self.task, self._mean(runs, name), split)
        # A run whose check kept the baseline has one phase, which stands for both.
        phases = [one.metrics["phases"] for one in runs]
        summary["phases"] = [
            _over_seeds([_headlines(own[: number + 1][-1]) for own in phases])
            for number in range(max(map(len, phases)))
        ]
        return summary

    def _gain(self, runs: Runs, others: Runs) -> dict[str, Any]:
        name, split = self.task.reported
        outputs = (self._mean([one], name) for one in [*runs, *others])
        rows = np.array([right_rows(self.task, one, split) for one in outputs])
        right, other = np.split(rows, [len(runs)])
        gain = statistics.gain(right, other, split.relations.classes[split.scored])
        if name == "validation":
            gain.update(margin=None, exceeds_noise=None)
        return gain

    def _mean(self, runs: Runs, split: str) -> ScratchArray:
        paths = [one.folder / folders.OUTPUTS for one in runs]
        return mean_outputs(paths, split, self.root)


def _headlines(phase: dict[str, Any]) -> dict[str, float | None]:
    """Gives a phase's figures flat names, such as "test/equivalent/agreement"."""
    figures = {f"{s}/accuracy": v["accuracy"] for s, v in phase["scores"].items()}
    for split, audit in phase["audit"].items():
        figures[f"{split}/within_class_share"] = audit["within_class_share"]
        if rules := audit.get("rules", {}).values():
            count = sum(rule["count"] for rule in rules)
            for how in ("alone", "reconciled"):
                broken = sum(rule[how] for rule in rules)
                figures[f"{split}/broken_rate_{how}"] = broken / count
        for relation, finding in audit["findings"].items():
            for name in ("violation_rate", "mean_violation", "agreement"):
                figures[f"{split}/{relation}/{name}"] = finding[name]
    return figures


def _over_seeds(figures: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the spread of each figure that all runs have; older ones have fewer."""
    keys = [key for key in figures[0] if all(key in one for one in figures)]
    return {key: statistics.spread([one[key] for one in figures]) for key in keys}
