"""Takes a learner through its phases, and measures it after each."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from keras_constraints.experiments import folders, inspection, scoring, suspects
from keras_constraints.experiments.checking import choose_relations
from keras_constraints.experiments.learners import Attempt, GradientLearner
from keras_constraints.experiments.methods import METHODS, Method
from keras_constraints.experiments.outputs_file import ScratchArray, write_outputs
from keras_constraints.experiments.statistics import gain_of_one_seed
from keras_constraints.relations.relations import Relations


class Trial:
    """Trains one model on creation, and describes and saves it on the chief worker.

    Attributes:
        scores: Those of each held-out split, and the steps that they took.
        check: If a check chose this model, what `metrics.json` holds of that.
        suspects: The lines of the check's `suspects.csv`.
    """

    def __init__(self, attempt: Attempt) -> None:
        self.task, on_chief = attempt.task, attempt.workers.on_chief
        learner = self.learner = (self.task.make_learner or GradientLearner)(attempt)
        self.outputs: dict[str, ScratchArray] = {}
        attempt.on_exit.callback(self.outputs.clear)  # They hold files open.
        self.check: dict[str, Any] | None = None
        self.suspects: list[dict[str, Any]] = []

        self._phases = [_curves(learner.fit()) | on_chief(self._measure)]
        if learner.teaches():
            first = self._phases[0]
            first["audit"] = on_chief(self._all_audits)
            self._shift_bias(+1)
            curves = _curves(learner.teach())
            if learner.kept == "phase 1":
                self._shift_bias(-1)
                self._phases.append(first | curves)
            else:
                self._phases.append(on_chief(self._measure) | curves)
        self.scores = {**self._phases[-1]["scores"], "steps": learner.steps}

    def metrics(self) -> dict[str, Any]:
        """Returns the content of `metrics.json`, but for the verdict and the time."""
        name, split = self.task.reported
        self._phases[-1]["audit"] = self._all_audits()
        metrics = {
            **self.scores,
            "kept": self.learner.kept,
            "phases": self._phases,
            "mistakes": scoring.find_mistakes(self.task, split, self.outputs[name]),
            "map": {"split": name, **inspection.embedding_map(self.learner, split)},
            "check": self.check,
        }
        if self.task.confidence:
            found = scoring.reliability(self.task, self.outputs[name], split)
            metrics["reliability"] = found
        if self.learner.thresholds is not None:
            values = special.expit(self.learner.thresholds).round(4).tolist()
            names = self.task.label_names or range(len(values))
            metrics["thresholds"] = dict(zip(names, values, strict=True))
        return metrics

    def gain_over(self, other: "Trial") -> dict[str, Any]:
        """Returns the difference in accuracy on the reported split, and its noise."""
        name, split = self.task.reported
        outputs = self.outputs[name], other.outputs[name]
        own, its = (scoring.right_rows(self.task, one, split) for one in outputs)
        return gain_of_one_seed(own, its, split.relations.classes[split.scored])

    def save(self, folder: Path) -> None:
        """Writes the model, its export, its outputs and a check's suspects."""
        self.learner.model.save(folder / folders.MODEL)
        self.learner.export(folder)
        write_outputs(folder / folders.OUTPUTS, self.outputs)
        self.outputs.clear()
        if self.check:
            suspects.write_suspects(folder / folders.SUSPECTS, self.suspects)

    def _measure(self) -> dict[str, Any]:
        """Chooses any thresholds, then scores and audits the held-out splits."""
        task, learner, scores, audits = self.task, self.learner, {}, {}
        if task.choose_thresholds and not learner.tunes_itself:
            outputs = learner.predict(task.validation)
            learner.thresholds = task.choose_thresholds(outputs, task.validation)
            self._shift_bias(-1)
        for name, split in task.held_out.items():
            outputs = self.outputs[name] = learner.predict(split)
            audits[name] = inspection.audit_split(learner, split)
            scores[name] = scoring.score(task, outputs, split)
            if audits[name]["rules"]:
                outputs = inspection.reconciled(learner, outputs, split)
                figures = scoring.score(task, outputs, split).items()
                scores[name] |= {f"{key}_reconciled": value for key, value in figures}
        return {"scores": scores, "audit": audits}

    def _shift_bias(self, sign: int) -> None:
        """Moves the thresholds into the head with -1, and out of it with +1."""
        learner = self.learner
        if learner.thresholds is not None and not learner.tunes_itself:
            learner.model.head.weights[-1].assign_add(sign * learner.thresholds)

    def _all_audits(self) -> dict[str, Any]:
        """Adds the training rows' audit, which a discarded attempt is spared."""
        audits = self._phases[-1]["audit"]
        if "train" in audits:
            return audits
        return {"train": inspection.audit_split(self.learner, self.task.train)} | audits


def checked_trial(attempt: Attempt) -> Trial:
    """Trains a baseline, screens the relations with it, and returns the best trial."""
    task, stated, on_chief = attempt.task, attempt.relations, attempt.workers.on_chief
    kinds_of = partial(task.kinds_in_use, attempt.method)
    attempts: list[dict[str, Any]] = []
    lines: list[dict[str, Any]] = []
    links = stated.stated_links()

    def train(some: Relations, name: str, method: Method = attempt.method) -> Trial:
        trial = Trial(replace(attempt, method=method, relations=some, name=name))
        attempts.append({"relations": kinds_of(some), **trial.scores})
        if not name and (found := trial.learner.screening):
            lines.extend(suspects.describe(found, trial.learner))
        return trial

    def find_suspects() -> list[int]:
        found = suspects.screen_training_rows(baseline.learner)
        lines.extend(suspects.describe(found, baseline.learner))
        return np.flatnonzero(~found.kept).tolist()

    baseline = train(Relations(stated.num_rows), "baseline", METHODS["baseline"])
    relations = stated
    if not baseline.learner.tunes_itself:
        dropped = on_chief(find_suspects)
        kept = np.delete(np.arange(len(links)), dropped)
        relations = stated.with_links(links[kept]) if dropped else stated.all_certain()
    best, relations = choose_relations(
        baseline,
        relations,
        kinds_of(relations),
        train,
        lambda t: t.learner.held_out_accuracy or t.scores["validation"]["accuracy"],
        baseline.learner.margin,
    )
    used, best.suspects = kinds_of(relations), lines
    best.check = {
        "attempts": attempts,
        "used": used,
        "dropped": [kind for kind in kinds_of(stated) if kind not in used],
        "links": len(links),
        "num_suspects": on_chief(lambda: len(lines)),
        "suspects": on_chief(lambda: lines[: suspects.MAX_SHOWN]),
        "gain": on_chief(lambda: best.gain_over(baseline)),
        "steps": sum(one["steps"] for one in attempts),
    }
    return best


def _curves(history: Any) -> dict[str, Any]:
    """Returns a phase's epochs and logs as JSON values. A solved phase has none."""
    epochs, logs = (history.epoch, history.history) if history else ([], {})
    return {
        "epochs": [epoch + 1 for epoch in epochs],
        "history": {
            # A resumed run may log a metric that its first epochs lacked.
            name: [None] * (len(epochs) - len(values))
            + [float(v) if np.isfinite(v) else None for v in values]
            for name, values in logs.items()
        },
    }
