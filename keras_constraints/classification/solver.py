"""Trains a head on fixed vectors, in the two phases.

The embeddings cannot move, so the relations act on the answers alone.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from keras_constraints.classification import classifier, decisions
from keras_constraints.classification.classifier import KernelClassifier, activate
from keras_constraints.classification.heads import Heads
from keras_constraints.classification.mixing import Mixture, mix
from keras_constraints.classification.teacher import Teacher
from keras_constraints.experiments import Method
from keras_constraints.experiments.checking import margin_of_luck
from keras_constraints.progress import progress
from keras_constraints.relations.relations import OPERATIONS, Relations
from keras_constraints.solvers.screening import Screening

# Time grows with the cube of the centres, and memory with the rows times the labels.
MAX_EXACT, MAX_ROWS, MAX_WIDTH, MAX_CELLS = 5000, 250_000, 4096, 2**25
# Beyond the exact kernel, the rows times the centres are about this many.
KERNEL_CELLS, MIN_CENTRES, MAX_CENTRES = 10**8, 1000, 3000
# With fewer validation rows, folds are held out until there are `HELD_OUT_ROWS`.
MIN_VALIDATION_ROWS, HELD_OUT_ROWS, FOLDS = 100, 500, 5
# Labels are fitted closely, and pseudo-labels less so.
PENALTY, STUDENT_PENALTY = 0.01, 0.2
# A student repeats its teacher's errors, and held-out rows show too few of those.
# It does so most on rows that no relation tells anything of.
TAUGHT_SMOOTHING, UNRELATED_SMOOTHING = 0.02, 0.04
# Given a mask of training rows, fits on them and returns each head's weights.
Fit = Callable[[np.ndarray], list[np.ndarray]]


@dataclass(frozen=True)
class Rows:
    """Vectors, with a 1 or 0 for each label in the `labelled` rows of `targets`."""

    vectors: np.ndarray
    targets: np.ndarray
    labelled: np.ndarray
    relations: Relations

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        arrays = self.vectors[rows], self.targets[rows], self.labelled[rows]
        return Rows(*arrays, self.relations.subset(rows))


@dataclass(frozen=True)
class Solution:
    """A fitted classifier, and what the held-out rows say of it.

    Attributes:
        thresholds: A logit for each label, which the classifier has subtracted.
        screening: The doubt in each of the relations, after phase 2.
    """

    classifier: KernelClassifier
    accuracy: float
    thresholds: np.ndarray
    mixture: Mixture
    fit: Fit
    screening: Screening | None = None

    def without(self, rows: np.ndarray) -> KernelClassifier:
        """Returns the classifier as it would be without the rows in this mask."""
        weights = self.mixture.of(self.fit(~rows), self.thresholds)
        return replace(self.classifier, weights=weights)


def can_solve(num_rows: int, width: int, num_labels: int) -> bool:
    fits = num_rows <= MAX_ROWS and width <= MAX_WIDTH
    return fits and max(num_rows, width) * num_labels <= MAX_CELLS


def is_solved(method: Method) -> bool:
    """Returns whether the solver can do the method, which must not move embeddings."""
    return method.phase_2 == "full" or not (method.constrain or method.augment)


class Solver:
    """Fits a `KernelClassifier`: phase 1 in `first`, and phase 2 in `teach`.

    Args:
        train: With all stated relations. No fold splits one of their groups.
        validation: Rows to mix and calibrate the heads on. There may be none.
        at_least_one: Whether each row has a label, if it may have several.
        units: What to divide each column by, if they differ in that.
    """

    def __init__(
        self,
        train: Rows,
        validation: Rows,
        *,
        multi_label: bool,
        seed: int,
        at_least_one: bool = True,
        units: Any = 1.0,
    ) -> None:
        self.train, self.multi_label, count = train, multi_label, len(train.vectors)
        self._at_least_one = at_least_one
        mean, self._length = classifier.mean_and_length(train.vectors, units)
        self._mean = mean.astype("float32")
        self._embeddings = (train.vectors - self._mean) / self._length
        # Labelled rows are the first to become centres.
        order = np.random.default_rng(seed).permutation(count)
        order = order[np.argsort(~train.labelled[order], kind="stable")]
        most = np.clip(KERNEL_CELLS // count, MIN_CENTRES, MAX_CENTRES)
        self._centres = np.sort(order[: count if count <= MAX_EXACT else most])
        self.points = self._embeddings[self._centres]

        validation, folds = validation[validation.labelled], []
        if len(validation.vectors) < MIN_VALIDATION_ROWS:
            folds = _folds(train, order[train.labelled[order]], multi_label)
        self._is_held_out = bool(folds or len(validation.vectors))
        validation = validation if self._is_held_out else train[train.labelled]
        self._held_out = [validation, *(train[fold & train.labelled] for fold in folds)]
        self._subsets = [np.ones(count, bool), *(~fold for fold in folds)]
        self._truth = np.concatenate([one.targets for one in self._held_out])
        self._first_heads: dict[bytes, list[np.ndarray]] = {}
        self._student_heads: dict[bytes, Heads] = {}

    @cached_property
    def first(self) -> Solution:
        """Phase 1's solution, from the labelled rows alone."""
        return self._solution(self._fit_labelled, "Phase 1", 0.0)

    def teach(self, relations: Relations) -> Solution:
        """Returns phase 2's solution, or phase 1's if that is clearly better."""
        train, first, screenings = self.train, self.first, []
        seen = _with_operations(self._embeddings, train.labelled, relations)

        def teacher(rows: np.ndarray) -> Teacher:
            among = relations if rows.all() else relations.subset(rows)
            known = self._first_answers(rows, seen), train.labelled[rows]
            return Teacher(self._embeddings[rows], *known, among, self.multi_label)

        def fit(rows: np.ndarray) -> list[np.ndarray]:
            own, heads = teacher(rows), self._students(rows)
            targets = own.targets(heads.leave_one_out)
            screenings.append(own.screening())
            return heads.fit(targets, self.multi_label)

        if train.labelled.all():
            return replace(first, screening=teacher(train.labelled).screening())
        linked = relations.components()
        unrelated = np.mean((np.bincount(linked)[linked] == 1) & ~train.labelled)
        smoothing = first.mixture.smoothing + TAUGHT_SMOOTHING
        smoothing += UNRELATED_SMOOTHING * float(unrelated)
        taught = self._solution(fit, "Phase 2", smoothing)
        is_worse = taught.accuracy < first.accuracy - self._luck(first.accuracy)
        return replace(first if is_worse else taught, screening=screenings[0])

    def margin(self, accuracy: float) -> float:
        """Returns by how much relations must beat the `accuracy` without them.

        Wrong ones already count less, so any but guesses stay unless they clearly hurt.
        """
        guessed = margin_of_luck(self.train.relations, len(self._truth), accuracy)
        return guessed or -self._luck(accuracy)

    def _luck(self, accuracy: float) -> float:
        return (accuracy * (1 - accuracy) / len(self._truth)) ** 0.5

    def _students(self, rows: np.ndarray) -> Heads:
        """Returns phase 2's heads. Memory allows keeping those of two sets of rows."""
        heads = self._student_heads.get(rows.tobytes())
        heads = heads or Heads(self._embeddings, rows, self._centres, STUDENT_PENALTY)
        if len(self._student_heads) < 2:
            self._student_heads[rows.tobytes()] = heads
        return heads

    def _fit_labelled(self, rows: np.ndarray) -> list[np.ndarray]:
        """Fits phase 1's heads on the labelled ones of these rows, once."""
        rows = rows & self.train.labelled
        if (key := rows.tobytes()) not in self._first_heads:
            self._first_heads[key] = self._fit_labels(rows, self._embeddings)
        return self._first_heads[key]

    def _fit_labels(self, rows: np.ndarray, seen: np.ndarray) -> list[np.ndarray]:
        heads = Heads(seen, rows, self._centres, PENALTY)
        return heads.fit(self.train.targets[rows], self.multi_label)

    def _first_answers(self, rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Returns the rows' labels, or else phase 1's answers on what is `seen`."""
        rest, found = rows & ~self.train.labelled, self._fit_labelled(rows)
        if seen is not self._embeddings:
            found = self._fit_labels(rows & ~rest, seen)
        answers, weights = self.train.targets.copy(), self.first.mixture.of(found)
        scores = classifier.head_scores(seen[rest], seen[self._centres], weights)
        answers[rest] = activate(scores, self.multi_label)
        return answers[rows]

    def _solution(self, fit: Fit, name: str, smoothing: float) -> Solution:
        """Fits heads on all rows and without each fold, and mixes and scores them."""
        fits = [fit(rows) for rows in progress(name, self._subsets, unit="fit")]
        parts, nearest, groups = [], [], [np.zeros(0, int)]
        for own, heads, rows in zip(self._held_out, fits, self._subsets, strict=True):
            embeddings = (own.vectors - self._mean) / self._length
            scores = classifier.head_scores(embeddings, self.points, np.hstack(heads))
            parts.append(scores)
            seen = self.points[rows[self._centres]]
            nearest.append(decisions.nearest_kernel(embeddings, seen))
            groups.append(own.relations.classes + sum(map(len, groups)))
        scores = np.stack(np.split(np.vstack(parts), len(fits[0]), axis=1))
        held_out = self._truth, np.concatenate(groups)
        mixture = mix(scores, *held_out, self.multi_label, smoothing)
        logits = np.tensordot(mixture.factors, scores, 1) + mixture.shifts
        thresholds, truth = np.zeros(logits.shape[1]), self._truth == 1
        if self.multi_label:
            answers = activate(logits, True)
            thresholds = decisions.choose_thresholds(answers, truth, self._at_least_one)
        answers = activate(logits - thresholds, self.multi_label)
        said = decisions.chosen_labels(answers, self.multi_label, self._at_least_one)
        familiar = decisions.familiarity(np.concatenate(nearest), answers, said)
        graph = self.train.relations.label_graph
        fitted = KernelClassifier(
            self._mean,
            self._length,
            self.points,
            mixture.of(fits[0], thresholds),
            self.multi_label,
            decisions.least_familiarity(familiar) if self._is_held_out else 0.0,
            graph.arguments() if graph else None,
        )
        accuracy = float((said == truth).all(axis=1).mean())
        return Solution(fitted, accuracy, thresholds, mixture, fit)


def _with_operations(
    embeddings: np.ndarray, labelled: np.ndarray, relations: Relations
) -> np.ndarray:
    """Appends the operations, which training rows have and new rows lack."""
    annotated = relations.covered(OPERATIONS)
    if not ((annotated & labelled).any() and (annotated & ~labelled).any()):
        return embeddings
    tags = relations.operation_matrix
    tags = tags[:, np.argsort(-tags.sum(axis=0))[:MAX_WIDTH]].toarray()
    tags = annotated[:, None] * (tags - tags[annotated].mean(axis=0))
    tags /= np.sqrt(np.square(tags[annotated]).sum(axis=1).mean()) or 1.0
    return np.hstack([embeddings, tags], dtype="float32")


def _folds(train: Rows, order: np.ndarray, multi_label: bool) -> list[np.ndarray]:
    """Deals the groups of the rows in `order` into masks, a class at a time.

    The only labelled group of a class is never held out.
    """
    groups = train.relations.classes
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    labels = train.targets[firsts].argmax(axis=1) * (not multi_label)
    firsts = firsts[np.argsort(labels, kind="stable")]
    firsts = firsts[np.bincount(labels)[np.sort(labels)] > 1]
    count = max(FOLDS, len(order) // (2 * HELD_OUT_ROWS))
    needed = min(-(-count * HELD_OUT_ROWS // len(order)), count, len(firsts))
    return [np.isin(groups, groups[firsts[fold::count]]) for fold in range(needed)]
