"""How a table's model is built, trained, scored and exported."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras
import numpy as np
from sklearn.metrics import f1_score

import keras_constraints as kc
from keras_constraints.auditing.audit import embed
from keras_constraints.classification import decisions, encoders, heads, serving
from keras_constraints.classification.classifier import mean_and_length
from keras_constraints.classification.features import TextFeatures, pretrained_vectors
from keras_constraints.classification.kernel_learner import KernelLearner
from keras_constraints.classification.normalization import TextNormalization
from keras_constraints.classification.optimizer import FusedAdam
from keras_constraints.classification.preprocessing import column_scaling, subsample
from keras_constraints.classification.solver import Rows, Solver, is_solved
from keras_constraints.experiments import Split, folders
from keras_constraints.experiments.learners import Attempt, GradientLearner, Learner
from keras_constraints.lazy import row_slices
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.loading import build_encoder
from keras_constraints.relations.label_graph import LabelGraph
from keras_constraints.solvers.answers import BATCH_VALUES

# As shares of the equivalence weight.
ENTAILMENT_SHARE, OPERATIONS_SHARE = 0.1, 0.1
HEAD_PENALTY = 0.03
# Without a solver's centres, familiarity compares with this many training rows.
FAMILIAR_ROWS = 5000


@dataclass(frozen=True, eq=False, kw_only=True)
class Recipe:
    """Has the functions of a table's `Task` as its methods.

    Attributes:
        in_validation: A mask of the training rows that are the validation rows too.
        separator: Joins a row's labels. None if each row has exactly one.
        yes: Of two labels, the one whose F1 is measured.
        encoder: The user's `.keras` file, or a pretrained encoder to fine-tune.
        features: What made `train.x` from the texts, unless an encoder is trained.
        solves: Whether to use the solver for the methods that it can do.
    """

    train: Split
    validation: Split
    in_validation: np.ndarray
    names: list[str]
    multi_label: bool
    at_least_one: bool
    graph: LabelGraph | None
    separator: str | None
    none_label: str | None
    yes: str | None
    encoder: Path | ModelFiles | None
    features: TextFeatures | None
    learning_rate: float
    solves: bool
    _solvers: dict[int, Solver] = field(default_factory=dict)

    @functools.cached_property
    def units(self) -> Any:
        """What to divide each column of the vectors by."""
        x, y, rows = self.train.x, self.train.y, self.train.scored
        return 1.0 if self.features else column_scaling(x, y, rows)[1]

    def make_learner(self, attempt: Attempt) -> Learner:
        if not (self.solves and is_solved(attempt.method)):
            return GradientLearner(attempt)
        # The models of a check share phase 1, and the kernel.
        if attempt.seed not in self._solvers:
            validation = self._rows(self.validation)
            self._solvers.clear()
            self._solvers[attempt.seed] = Solver(
                self._rows(self.train),
                validation[validation.labelled & ~self.in_validation.any()],
                multi_label=self.multi_label,
                seed=attempt.seed,
                at_least_one=self.at_least_one,
                units=self.units,
            )
        return KernelLearner(attempt, self._solvers[attempt.seed], self)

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
        kind = self.multi_label, self.at_least_one
        return decisions.chosen_labels(outputs, *kind, graph=self.graph)

    def confidence(self, outputs: np.ndarray) -> np.ndarray:
        return decisions.confidence(outputs, self.decide(outputs))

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

    def export(self, model: Any, folder: Path, least: float | None = None) -> None:
        """Writes the SavedModel. A solver's head comes with its `least` familiarity."""
        head, embedding = model.head, model.head.input
        if least is None:
            kernel, least = self._familiarity(model)
        else:
            kernel = head.get_layer(encoders.KERNEL).output
        if self.features:
            # Training needed only the vectors, but what is kept takes raw strings.
            model = self.features.in_front_of(model)
            encoders.compile_for_saving(self.compile, model)
            model.save(folder / folders.MODEL)
        outputs = keras.Model(embedding, [head.output, kernel])(model.encoder.output)
        network, path = keras.Model(model.encoder.input, outputs), folders.SAVED_MODEL
        labels = self.names, self.separator, self.none_label
        serving.export_classifier(network, folder / path, *labels, least, self.graph)

    def _familiarity(self, model: Any) -> tuple[Any, float]:
        """Adds a kernel with the training rows to a head, and chooses the threshold."""
        train, split = subsample(self.train.x, FAMILIAR_ROWS), self.validation
        rows = subsample(split.scored, BATCH_VALUES // len(self.names) + 1)
        known, held_out = (embed(model, x, 256) for x in (train, split.x[rows]))
        answers = np.asarray(model.head(held_out))
        mean, length = mean_and_length(known)
        standard = encoders.standardized(model.head.input, known)
        centres = (known - mean) / length
        nearest = decisions.nearest_kernel((held_out - mean) / length, centres)
        familiar = decisions.familiarity(nearest, answers, self.decide(answers))
        kernel = encoders.rbf_kernel(standard, centres)
        return kernel, decisions.least_familiarity(familiar)

    def _rows(self, split: Split) -> Rows:
        """Converts a split for the solver. A label that training never saw is none."""
        y, labelled = split.y[:], np.isin(np.arange(len(split.y)), split.scored)
        if y.ndim == 1:
            y = y[:, None] == np.arange(len(self.names))
            labelled &= y.any(axis=1)
        return Rows(split.x[:], (y == 1).astype("float32"), labelled, split.relations)

    def _head(self, width: int) -> keras.Model:
        embedding = keras.Input((width,), name="embedding")
        activation = "sigmoid" if self.multi_label else "softmax"
        scores = keras.layers.Dense(len(self.names), activation)(embedding)
        return keras.Model(embedding, encoders.obeying(scores, self.graph), name="head")

    def _build_for_fine_tuning(self, files: ModelFiles) -> tuple[Any, Any]:
        """Starts from a fitted head, as a random one would undo the pretraining."""
        vectors, train = pretrained_vectors(files, self.train.x), self._rows(self.train)
        text, rows = keras.Input((), dtype="string", name="text"), train.labelled
        own = build_encoder(files, True)(TextNormalization()(text))
        embedding = encoders.standardized(own, vectors)
        mean, length = mean_and_length(vectors)
        known = (vectors[rows] - mean) / length, train.targets[rows]
        weights = heads.linear_head(*known, HEAD_PENALTY, self.multi_label)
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
