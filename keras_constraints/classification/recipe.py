"""How a table's model is built, trained, scored and exported."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from sklearn.metrics import f1_score

import keras_constraints as kc
from keras_constraints.classification import decisions, encoders, heads, serving
from keras_constraints.classification.classifier import mean_and_length
from keras_constraints.classification.features import TextFeatures, pretrained_vectors
from keras_constraints.classification.kernel_learner import KernelLearner
from keras_constraints.classification.normalization import TextNormalization
from keras_constraints.classification.optimizer import FusedAdam
from keras_constraints.classification.preprocessing import column_scaling, subsample
from keras_constraints.classification.solver import is_solved
from keras_constraints.experiments import Split, folders
from keras_constraints.experiments.learners import Attempt, GradientLearner, Learner
from keras_constraints.lazy import row_slices
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.loading import build_encoder
from keras_constraints.solvers.answers import BATCH_VALUES

# As shares of the equivalence weight.
ENTAILMENT_SHARE, OPERATIONS_SHARE = 0.1, 0.1
HEAD_PENALTY = 0.03


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe:
    """Has the functions of a table's `Task` as its methods.

    Attributes:
        separator: Joins a row's labels. None if each row has exactly one.
        yes: Of two labels, the one whose F1 is measured.
        encoder: The user's `.keras` file, or a pretrained encoder to fine-tune.
        features: What made `train.x` from the texts, under a frozen encoder.
        solves: Whether to use the solver for the methods that it can do.
    """

    train: Split
    names: list[str]
    separator: str | None
    none_label: str | None
    yes: str | None
    encoder: Path | ModelFiles | None
    features: TextFeatures | None
    learning_rate: float
    solves: bool

    @property
    def multi_label(self) -> bool:
        return self.separator is not None

    @property
    def at_least_one(self) -> bool:
        return self.none_label is None

    @functools.cached_property
    def units(self) -> Any:
        """What to divide each column of the vectors by."""
        x, y, rows = self.train.x, self.train.y, self.train.scored
        return 1.0 if self.features else column_scaling(x, y, rows)[1]

    def make_learner(self, attempt: Attempt) -> Learner:
        if self.solves and is_solved(attempt.method):
            own_width = self.features.own_width if self.features else None
            return KernelLearner(attempt, own_width, self.units)
        return GradientLearner(attempt)

    def build(self) -> tuple[keras.Model, keras.Model]:
        x = self.train.x
        if isinstance(self.encoder, ModelFiles):
            return self._build_for_fine_tuning(self.encoder)
        if self.encoder:
            encoder = encoders.saved_encoder(self.encoder, x)
        elif x.ndim == 1:
            encoder = encoders.text_encoder(x)
        else:
            encoder = encoders.vector_encoder(x, self.units)
        encoder = encoders.normalizing(encoder) if x.ndim == 1 else encoder
        return encoder, self._head(encoder.output.shape[1])

    def compile(self, model: Any, steps: int) -> None:
        schedule = keras.optimizers.schedules.CosineDecay(self.learning_rate, steps)
        if self.multi_label:
            loss, accuracy = "binary_crossentropy", kc.RoundedAccuracy()
        else:
            # To tell which rows to believe, phase 2 needs a model that stays modest.
            plain = keras.losses.SparseCategoricalCrossentropy
            kind = kc.SmoothedCrossentropy if self.train.has_unlabelled else plain
            loss = kind(ignore_class=-1)
            accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        model.compile(FusedAdam(schedule), loss, metrics=[accuracy], jit_compile=False)

    def constraints(self, weight: float, project: bool) -> list[Any]:
        # The loss of several labels is their mean, so each one pulls that much less.
        weight /= len(self.names) if self.multi_label else 1
        return [
            kc.Equivalence(weight, project=project),
            kc.Entailment(ENTAILMENT_SHARE * weight, project=project),
            kc.Operations(OPERATIONS_SHARE * weight, project=project),
        ]

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        return decisions.chosen_labels(outputs, self.multi_label, self.at_least_one)

    def choose_thresholds(self, outputs: Any, split: Split) -> np.ndarray:
        rows = subsample(split.scored, BATCH_VALUES // len(self.names) + 1)
        truth = split.y[rows] == 1
        return decisions.choose_thresholds(outputs[rows], truth, self.at_least_one)

    def measure(self, outputs: np.ndarray, split: Split) -> dict[str, float | None]:
        if self.multi_label:
            return f1_of_sets(outputs, split, self.decide)
        if self.yes is None:
            return {}
        rows, yes = split.scored, self.names.index(self.yes)
        said, true = self.decide(outputs[rows])[:, yes], split.y[rows] == yes
        return {"f1": float(f1_score(true, said)) if (said | true).any() else None}

    def export(self, model: Any, folder: Path) -> None:
        if self.features:
            # Training needed only the vectors, but what is kept takes raw strings.
            model = self.features.in_front_of(model)
            encoders.compile_for_saving(self.compile, model)
            model.save(folder / folders.MODEL)
        labels = self.names, self.separator, self.none_label
        serving.export_classifier(model, folder / folders.SAVED_MODEL, *labels)

    def _head(self, width: int) -> keras.Model:
        embedding = keras.Input((width,), name="embedding")
        activation = "sigmoid" if self.multi_label else "softmax"
        scores = keras.layers.Dense(len(self.names), activation)
        return keras.Model(embedding, scores(embedding), name="head")

    def _build_for_fine_tuning(self, files: ModelFiles) -> tuple[Any, Any]:
        """Starts from a fitted head, as a random one would undo the pretraining."""
        vectors, rows = pretrained_vectors(files, self.train.x), self.train.scored
        text, y = keras.Input((), dtype="string", name="text"), self.train.y[rows]
        own = build_encoder(files, True)(TextNormalization()(text))
        embedding = encoders.standardized(own, vectors)
        mean, length = mean_and_length(vectors)
        (weights,) = heads.logistic_heads(
            ((vectors[rows] - mean) / length).astype("float32"),
            y == 1 if self.multi_label else y[:, None] == np.arange(len(self.names)),
            len(mean) + 1,
            [HEAD_PENALTY],
            self.multi_label,
        )
        head = self._head(len(mean))
        head.set_weights([weights[:-1], weights[-1]])
        return keras.Model(text, embedding, name="encoder"), head


def f1_of_sets(
    scores: np.ndarray, split: Split, decide: Any
) -> dict[str, float | None]:
    """Returns micro F1, and macro F1 over the labels that some row has or gets."""
    rows, unseen = split.scored, 0
    hits, totals = np.zeros((2, scores.shape[1]))
    for part in row_slices((len(rows), scores.shape[1])):
        said, y = decide(scores[rows[part]]), split.y[rows[part]]
        hits += (said & (y == 1)).sum(axis=0)
        totals += said.sum(axis=0) + (y == 1).sum(axis=0)
        unseen += int((y == decisions.UNSEEN).sum())
    if not totals.any():
        return {"f1_micro": None, "f1_macro": None}
    return {
        "f1_micro": float(2 * hits.sum() / (totals.sum() + unseen)),
        "f1_macro": float(np.mean(2 * hits[totals > 0] / totals[totals > 0])),
    }
