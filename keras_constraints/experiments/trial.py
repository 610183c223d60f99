"""Takes a model through a method's phases, and measures it after each."""

import contextlib
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_constraints.auditing.callbacks import AuditLogger, EmbeddingProjector
from keras_constraints.backend.tensorflow.workers import Workers
from keras_constraints.callbacks.checkpoint import Checkpoint
from keras_constraints.callbacks.keep_best import KeepBest
from keras_constraints.data import arrays
from keras_constraints.experiments import folders, inspection
from keras_constraints.experiments.methods import Method
from keras_constraints.experiments.mistakes import find_mistakes
from keras_constraints.experiments.outputs_file import ScratchArray, write_outputs
from keras_constraints.experiments.task import Task, held_out, score, steps_per_epoch
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.relations.relations import Relations

PROJECTOR_ROWS = 2000


class Trial:
    """One model's training.

    Args:
        relations: Those to train with, in place of the task's.
        name: Of a further attempt, whose logs and checkpoint get their own folders.
    """

    def __init__(
        self,
        task: Task,
        method: Method,
        weight: float | None,
        seed: int,
        folder: Path,
        verbose: bool,
        workers: Workers,
        relations: Relations,
        name: str = "",
    ) -> None:
        keras.backend.clear_session(free_memory=False)
        keras.utils.set_random_seed(seed)
        self.task, self.method, self.folder = task, method, folder
        self.workers, self.verbose, self.started = workers, verbose, time.monotonic()
        self.relations, self.name = relations, name
        with workers.strategy.scope():
            encoder, head = task.build()
            make = method.constraints or task.constraints
            self.model = (task.make_model or ConstrainedModel)(
                encoder,
                head,
                make(weight, method.project)
                if weight is not None and method.constrain
                else [],
                agreement_weight=task.agreement_weight if method.agree else 0.0,
            )
        self.outputs: dict[str, ScratchArray] = {}
        own = name and folders.ATTEMPT + name
        rows, logs = task.validation.scored, folder / folders.LOGS / own
        validation_x = arrays.as_arrays(task.validation.x)
        self.common: dict[str, Any] = {
            "relations": relations,
            "validation_data": arrays.select((validation_x, task.validation.y), rows),
            "batch_size": task.batch_size,
            "validation_batch_size": task.prediction_batch_size,
            "steps_per_epoch": steps_per_epoch(task),
            "batch_by": task.batch_by,
            "seed": seed,
            "verbose": 0,
        }
        self._loggers = [
            keras.callbacks.TensorBoard(logs, write_graph=False),
            AuditLogger(logs, validation_x, task.validation.relations),
        ]
        self.callbacks = [
            *self._loggers,
            EmbeddingProjector(
                logs,
                validation_x,
                relations=task.validation.relations,
                labels=inspection.shown_labels(task, task.validation),
                max_rows=PROJECTOR_ROWS,
            ),
            keras.callbacks.LambdaCallback(on_epoch_end=self._show_epoch),
            Checkpoint(folder / folders.CHECKPOINT / own),
        ]

    def train(self) -> None:
        task, self._kept = self.task, "phase 1"
        # With nothing for phase 2 to do, phase 1 gets the whole budget.
        distills = self._distills()
        epochs = task.epochs - (task.distill_epochs if distills else 0)
        on_chief = self.workers.on_chief
        with contextlib.closing(self):
            history = self._fit(epochs)
            self._phases = [{**_curves(history), **on_chief(self._measure)}]
            if distills:
                self._phases[0]["audit"] = on_chief(self._all_audits)
                history = self._distill()
                self._kept = history.kept
                # Weights that phase 2 has put back have been measured already.
                is_new = history.kept != "phase 1"
                measured = on_chief(self._measure) if is_new else self._phases[0]
                self._phases.append({**measured, **_curves(history)})

    def scores(self) -> dict[str, Any]:
        """Those of each held-out split, and the steps that they took."""
        steps = self.task.epochs * steps_per_epoch(self.task)
        return {**self._phases[-1]["scores"], "steps": steps}

    def metrics(self) -> dict[str, Any]:
        """Only the chief can tell."""
        name, shown = held_out(self.task).popitem()
        self._phases[-1]["audit"] = self._all_audits()
        return {
            **self._phases[-1]["scores"],
            "kept": self._kept,
            "phases": self._phases,
            "mistakes": find_mistakes(self.task, shown, self.outputs[name]),
            "map": {"split": name, **inspection.embedding_map(self.model, shown)},
        }

    def save(self, folder: Path) -> None:
        self.model.save(folder / folders.MODEL)
        if self.task.export:
            self.task.export(self.model, folder)
        else:
            self.model.export(folder / folders.SAVED_MODEL, verbose=False)
        write_outputs(folder / folders.OUTPUTS, self.outputs)
        self.outputs.clear()

    def close(self) -> None:
        """After an error Keras leaves the logs open, and Windows cannot move those."""
        for logger in self._loggers:
            logger.on_train_end()

    def _distills(self) -> bool:
        train, kind = self.task.train, self.method.phase_2
        relations = self.relations.all_certain()
        read = {layer.relation for layer in self.model.constraints}
        if kind and read.intersection(relations.kinds()):
            return True
        # Rules on answers alone need no constraint, only rows to teach.
        has_rules = bool(relations.rule_kinds())
        teaches = self.task.distill_arguments.get("teach", has_rules)
        return kind == "full" and bool(teaches) and len(train.scored) < len(train.y)

    def _fit(self, epochs: int) -> keras.callbacks.History:
        train = self.task.train
        with self.workers.strategy.scope():
            self.task.compile(self.model, epochs * steps_per_epoch(self.task))
            if self.model.optimizer.built:
                self.model.optimizer = _unused(self.model.optimizer)
        best = KeepBest(self.model, "val_accuracy", "max", before=-np.inf)
        history = self.model.fit(
            train.x,
            train.y,
            labelled=train.labelled,
            augment=self.method.augment,
            sampling=self.task.sampling if self.method.phase_2 == "full" else "paper",
            epochs=epochs,
            callbacks=[best, *self.callbacks],
            **self.common,
        )
        best.restore()
        return history

    def _distill(self) -> keras.callbacks.History:
        train, kind = self.task.train, self.method.phase_2
        own: dict[str, Any]
        if kind == "full":
            own = {"y": train.y, "labelled": train.labelled}
            own.update(self.task.distill_arguments)
            with self.workers.strategy.scope():
                own["optimizer"] = _unused(own.get("optimizer"))
        else:
            own = {
                "embedding_weight": 1.0,
                "output_weight": 0.0,
                "keep_best": False,
                "from_scratch": kind == "scratch",
            }
        with warnings.catch_warnings():
            # The metrics and the report say what was kept, and what is violated.
            warnings.filterwarnings("ignore", "Phase 2 |After projection")
            return self.model.distill(
                train.x,
                epochs=self.task.distill_epochs,
                monitor="val_accuracy",
                mode="max",
                callbacks=self.callbacks,
                **{**self.common, **own},
            )

    def _measure(self) -> dict[str, Any]:
        """The present weights' scores and audits, on the held-out splits."""
        task, splits = self.task, held_out(self.task)
        for name, split in splits.items():
            self.outputs[name] = inspection.predict(
                self.model, task, split, self.folder
            )
        audits = {
            name: inspection.audit_split(self.model, task, split)
            for name, split in splits.items()
        }
        scores = {n: score(task, self.outputs[n], s) for n, s in splits.items()}
        for name, split in splits.items():
            if audits[name]["rules"]:
                outputs = inspection.reconciled(self.model, self.outputs[name], split)
                figures = score(task, outputs, split).items()
                scores[name] |= {f"{key}_reconciled": value for key, value in figures}
        return {"scores": scores, "audit": audits}

    def _all_audits(self) -> dict[str, Any]:
        """Adds the training rows' audit, which a discarded attempt is spared."""
        audits = self._phases[-1]["audit"]
        if "train" in audits:
            return audits
        train = inspection.audit_split(self.model, self.task, self.task.train)
        return {"train": train, **audits}

    def _show_epoch(self, epoch: int, logs: dict[str, float]) -> None:
        if self.verbose:
            print(
                f"{self.name and f'check, {self.name}: '}"
                f"epoch {epoch + 1}/{self.task.epochs}: loss {logs['loss']:.4g}, "
                f"validation accuracy {logs['val_accuracy']:.1%} "
                f"({time.monotonic() - self.started:.0f} s)",
                file=sys.stderr,
                flush=True,
            )


def _curves(history: keras.callbacks.History) -> dict[str, Any]:
    return {
        "epochs": [epoch + 1 for epoch in history.epoch],
        "history": {
            # A resumed run may log a metric that its first epochs lacked.
            name: [None] * (len(history.epoch) - len(values))
            + [float(v) if np.isfinite(v) else None for v in values]
            for name, values in history.history.items()
        },
    }


def _unused(optimizer: Any) -> Any:
    """A task may hold one optimizer for all of its models, and each needs its own."""
    if isinstance(optimizer, keras.Optimizer) and optimizer.built:
        return type(optimizer).from_config(optimizer.get_config())
    return optimizer
