"""The learner that solves a head on fixed vectors, and copies it into Keras layers."""

from typing import Any

import keras
import numpy as np
from keras import layers

from keras_constraints.classification.decisions import chosen_labels
from keras_constraints.classification.encoders import compile_for_saving, standardized
from keras_constraints.classification.solver import Rows, Solver, num_centres
from keras_constraints.experiments.learners import Attempt, Learner
from keras_constraints.experiments.task import Split


class KernelLearner(Learner):
    """Trains with a `Solver`. It has no checkpoint, as solving again is as quick.

    Args:
        own_width, units: Those of `Solver`.
    """

    def __init__(self, attempt: Attempt, own_width: int | None, units: Any) -> None:
        task, self._units = attempt.task, units
        self._train = _rows(task.train, len(task.settings["labels"]))
        validation = _rows(task.validation, len(task.settings["labels"]))
        self._solver = Solver(
            self._train,
            validation[validation.labelled],
            attempt.relations if attempt.method.constrain else None,
            multi_label=task.settings["multi_label"],
            seed=attempt.seed,
            own_width=own_width,
            units=units,
            stated=task.train.relations,
        )
        super().__init__(attempt)

    def build(self) -> tuple[keras.Model, keras.Model]:
        vectors, unset = self._train.vectors, {"kernel_initializer": "zeros"}
        num_rows, width = vectors.shape
        vector = keras.Input((width,), name="vector")
        embedding = keras.Input((width,), name="embedding")
        # The kernel's exponent is linear in the embedding and its squared length.
        with_square = layers.concatenate([embedding, layers.dot([embedding] * 2, 1)])
        rbf = layers.Dense(num_centres(num_rows), "exponential", **unset)
        rbf.trainable = False
        features = layers.concatenate([embedding, rbf(with_square)])
        activation = "sigmoid" if self._solver.multi_label else "softmax"
        scores = layers.Dense(self._train.targets.shape[1], activation, **unset)
        standard = standardized(vector, vectors, self._units)
        encoder = keras.Model(vector, standard, name="encoder")
        return encoder, keras.Model(embedding, scores(features), name="head")

    def fit(self) -> None:
        self.model(self._train.vectors[:1])  # Only a model that has run is saved whole.
        compile_for_saving(self.task.compile, self.model)
        self._solver.fit()
        self._to_keras("phase 1")
        # No phase moves the embeddings, so the projector gets them once.
        self.projector.set_model(self.model)
        self.projector.on_train_end()

    def teaches(self) -> bool:
        return not self._train.labelled.all()

    def teach(self) -> None:
        self._solver.teach()
        self._to_keras("phase 2")

    def _to_keras(self, phase: str) -> None:
        """Copies the solver's weights into the head."""
        found, rows = self._solver.classifier, self._solver.validation
        centres, weights = found.centres, found.weights
        kernel = np.vstack([centres.T, np.full(len(centres), -0.5, "float32")])
        bias = -np.square(centres).sum(axis=1) / 2
        self.model.head.set_weights([kernel, bias, weights[:-1], weights[-1]])
        self.kept = phase
        said = chosen_labels(found.predict(rows.vectors), found.multi_label, False)
        accuracy = (said == rows.targets).all(axis=1).mean()
        self.show_progress(f"{phase} solved: validation accuracy {accuracy:.1%}")


def _rows(split: Split, num_labels: int) -> Rows:
    """Converts a split for the solver. A label that training never saw is none."""
    y, labelled = split.y[:], np.isin(np.arange(len(split.y)), split.scored)
    if y.ndim == 1:
        y = y[:, None] == np.arange(num_labels)
        labelled &= y.any(axis=1)
    return Rows(split.x[:], (y == 1).astype("float32"), labelled)
