"""The learner that solves a head on fixed vectors, and copies it into Keras layers."""

from pathlib import Path
from typing import Any

import keras
from keras import layers

from keras_constraints.classification import encoders
from keras_constraints.classification.solver import Solution, Solver
from keras_constraints.experiments.learners import Attempt, Learner
from keras_constraints.experiments.outputs_file import ScratchArray
from keras_constraints.experiments.task import Split
from keras_constraints.relations.relations import Relations


class KernelLearner(Learner):
    """Trains with a `Solver`. It has no checkpoint, as solving again is as quick.

    Args:
        recipe: The task's `Recipe`, for its `units`, `in_validation` and `export`.
    """

    tunes_itself = True

    def __init__(self, attempt: Attempt, solver: Solver, recipe: Any) -> None:
        self._solver, self._recipe = solver, recipe
        super().__init__(attempt)

    def build(self) -> tuple[keras.Model, keras.Model]:
        train = self._solver.train
        vector = keras.Input(train.vectors.shape[1:], name="vector")
        embedding = keras.Input(train.vectors.shape[1:], name="embedding")
        activation = "sigmoid" if self._solver.multi_label else "softmax"
        dense = layers.Dense(train.targets.shape[1], activation, True, "zeros")
        scores = dense(encoders.rbf_kernel(embedding, self._solver.points))
        scores = encoders.obeying(scores, train.relations.label_graph)
        standard = encoders.standardized(vector, train.vectors, self._recipe.units)
        encoder = keras.Model(vector, standard, name="encoder")
        return encoder, keras.Model(embedding, scores, name="head")

    def fit(self) -> None:
        # Only a model that has run is saved whole.
        self.model(self._solver.train.vectors[:1])
        encoders.compile_for_saving(self.task.compile, self.model)
        self._use(self._solver.first if self.teaches() else self._taught(), "phase 1")
        # No phase moves the embeddings, so the projector gets them once.
        self.projector.set_model(self.model)
        self.projector.on_train_end()

    def teaches(self) -> bool:
        return not self._solver.train.labelled.all()

    def teach(self) -> None:
        found = self._taught()
        is_first = found.classifier is self._solution.classifier
        self._use(found, "phase 1" if is_first else "phase 2")

    def predict(self, split: Split) -> ScratchArray:
        """Answers validation rows that were trained on as if they had not been."""
        outputs, held = super().predict(split), self._recipe.in_validation
        if split is self.task.validation and held.any():
            outputs[:] = self._solution.without(held).predict(split.x)
        return outputs

    def margin(self, accuracy: float) -> float:
        return self._solver.margin(accuracy)

    def export(self, folder: Path) -> None:
        least = self._solution.classifier.least_familiarity
        self._recipe.export(self.model, folder, least)

    def _taught(self) -> Solution:
        relations, none = self.attempt.relations, Relations(len(self.task.train.y))
        return self._solver.teach(relations if self.attempt.method.constrain else none)

    def _use(self, found: Solution, phase: str) -> None:
        """Copies the solution's weights into the head."""
        kernel, bias = self.model.head.weights[-2:]
        kernel.assign(found.classifier.weights[:-1])
        bias.assign(found.classifier.weights[-1])
        self._solution, self.kept, self.screening = found, phase, found.screening
        self.held_out_accuracy = found.accuracy
        self.thresholds = found.thresholds if self._solver.multi_label else None
        self.show_progress(f"{phase} solved: held-out accuracy {found.accuracy:.1%}")
