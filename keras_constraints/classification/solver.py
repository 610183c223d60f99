"""Trains a head on fixed vectors, in the two phases.

The embeddings cannot move, so the relations act on the answers alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_constraints.classification import heads
from keras_constraints.classification.classifier import (
    KernelClassifier,
    activate,
    head_scores,
    mean_and_length,
)
from keras_constraints.classification.decisions import choose_thresholds
from keras_constraints.experiments import Method
from keras_constraints.experiments.checking import choose_relations
from keras_constraints.relations import graphs
from keras_constraints.relations.relations import OPERATIONS, Relations
from keras_constraints.solvers import screening, teaching
from keras_constraints.solvers.answers import MULTI_LABEL, SINGLE_LABEL

# Time grows with the cube of the centres, and memory with the rows times the labels.
MAX_EXACT, CENTRES, MAX_WIDTH, MAX_CELLS = 5000, 3000, 4096, 2**25
LOGISTIC_PENALTIES = 3.0, 0.1, 0.003
KERNEL_PENALTIES, STUDENT_PENALTIES = (0.005, 0.1, 2.0), (0.005, 0.2)
PSEUDO_LABEL_WEIGHT = 0.1
HELD_OUT_ONE_IN = 5


@dataclass(frozen=True)
class Rows:
    """Vectors, with a 1 or 0 for each label in the `labelled` rows of `targets`."""

    vectors: np.ndarray
    targets: np.ndarray
    labelled: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Rows":
        return Rows(self.vectors[rows], self.targets[rows], self.labelled[rows])


def can_solve(num_rows: int, width: int, num_labels: int) -> bool:
    return width <= MAX_WIDTH and max(num_rows, width) * num_labels <= MAX_CELLS


def is_solved(method: Method) -> bool:
    """Returns whether the solver can do the method, which must not move embeddings."""
    return method.phase_2 == "full" or not (method.constrain or method.augment)


def num_centres(num_rows: int) -> int:
    """Returns how many rows become centres: all, while the exact kernel costs less."""
    return num_rows if num_rows <= MAX_EXACT else CENTRES


class Solver:
    """Fits a `KernelClassifier`: phase 1 in `fit`, and phase 2 in `teach`.

    Args:
        validation: Labelled rows, on which all is chosen. If there are none, the
            training rows must do.
        own_width: How many of the first columns logistic regression sees, if not all.
        units: What to divide each column by, if they differ in that.
        doubt_all: Whether to screen relations that have no confidence, too.
        stated: The relations before any screening, if that was done already.
        choices: Those of an earlier solver, to be repeated on other rows.

    Attributes:
        classifier: The latest.
        errors: How many validation answers it gets wrong.
    """

    def __init__(
        self,
        train: Rows,
        validation: Rows,
        relations: Relations | None,
        *,
        multi_label: bool,
        seed: int,
        own_width: int | None = None,
        units: Any = 1.0,
        doubt_all: bool = False,
        stated: Relations | None = None,
        choices: dict[str, Any] | None = None,
    ) -> None:
        self.choices = dict(choices or {})
        self._train, self.multi_label = train, multi_label
        has_rows = len(validation.vectors) > 0
        self.validation = validation if has_rows else train[train.labelled]
        self._kind = MULTI_LABEL if multi_label else SINGLE_LABEL
        self._targets, self._known = train.targets, train.labelled
        mean, self._length = mean_and_length(train.vectors, units)
        self._mean, self._own = mean.astype("float32"), slice(own_width)
        self._embeddings = (train.vectors - self._mean) / self._length
        # Labelled rows are the first to become centres.
        order = np.random.default_rng(seed).permutation(len(train.vectors))
        order = order[np.argsort(~train.labelled[order], kind="stable")]
        self._centres = np.sort(order[: num_centres(len(order))])
        self._points = self._embeddings[self._centres]
        self._relations = relations or Relations(len(order))
        self._stated, self._doubt_all = stated or self._relations, doubt_all

    def fit(self) -> None:
        """Screens doubtful relations, spreads the labels in groups, and fits heads."""
        relations, train = self._relations, self._train
        doubts_links = self._doubt_all and len(relations.stated_links())
        if relations.has_uncertain() or doubts_links:
            self._fit("screening")
            answers = self.classifier.predict(train.vectors)
            known = relations, train.targets, train.labelled, self._doubt_all
            found = screening.screen(lambda rows: (answers[rows], self._kind), *known)
            self._relations = found.relations
        self._spread_labels()
        self._fit("phase 1")

    def teach(self) -> None:
        """Fits heads to the reconciled answers of any unlabelled rows."""
        if self._known.all():
            return
        targets, sample_weight = self._pseudo_labels(self._teachers_scores())
        students = heads.kernel_heads(
            self._embeddings, targets, sample_weight, self._centres, STUDENT_PENALTIES
        )
        self._mix("phase 2", list(students), [self.classifier.weights])

    def _teachers_scores(self) -> np.ndarray:
        """Returns the scores that the pseudo-labels are made from.

        Phase 1's mixture is the best on a row alone. But a group follows its surest
        member, which the closest fit tells better, once taught by the surer groups.
        """
        classes, seen = self._relations.classes, self._with_operations()
        grouped = np.bincount(classes)[classes[~self._known]] > 1
        if seen is self._embeddings and grouped.mean() < 0.5:
            return self.classifier.scores(self._train.vectors)
        closest, centres = KERNEL_PENALTIES[:1], self._centres
        scale = self._once("teacher", lambda: self._mixture(self._kernels(closest)))

        def scores(targets: np.ndarray, sample_weight: np.ndarray) -> np.ndarray:
            found = heads.kernel_heads(seen, targets, sample_weight, centres, closest)
            return head_scores(seen, seen[centres], scale.of(list(found)))

        first = scores(self._targets, self._known.astype("float32"))
        return scores(*self._pseudo_labels(first))

    def _pseudo_labels(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns targets for every row that obey the rules, and their weights."""
        answers, train = activate(scores, self.multi_label), self._train
        labels, confidence = teaching.reconciled_labels(
            answers, self._kind, self._relations, train.targets, train.labelled
        )
        unknown, sample_weight = ~self._known, self._known.astype("float32")
        sure = teaching.surest(labels[unknown], confidence[unknown], self._kind)
        sample_weight[unknown] = PSEUDO_LABEL_WEIGHT * sure
        return np.where(unknown[:, None], labels, self._targets), sample_weight

    def _spread_labels(self) -> None:
        """Gives a row without a label that of most of its labelled equivalents.

        Doubtful pairs are wrong just where it matters, so only the teacher uses them.
        """
        both = np.column_stack([self._relations.classes, self._stated.classes])
        classes = np.unique(both, axis=0, return_inverse=True)[1].ravel()
        train, members = self._train, graphs.membership(classes)
        votes = (members @ (train.targets * train.labelled[:, None]))[classes]
        voters = (members @ train.labelled.astype(float))[classes]
        spread = 2 * votes > voters[:, None]
        decided = voters > 0 if self.multi_label else spread.any(axis=1)
        self._known = train.labelled | decided
        self._targets = np.where(train.labelled[:, None], train.targets, spread)

    def _fit(self, stage: str) -> None:
        logistic = heads.logistic_heads(
            self._embeddings[self._known, self._own],
            self._targets[self._known],
            len(self._mean) + len(self._centres) + 1,
            LOGISTIC_PENALTIES,
            self.multi_label,
        )
        self._mix(stage, self._kernels(KERNEL_PENALTIES), list(logistic))

    def _kernels(self, penalties: Sequence[float]) -> list[np.ndarray]:
        rows = self._embeddings, self._targets, self._known.astype("float32")
        return list(heads.kernel_heads(*rows, self._centres, penalties))

    def _mix(
        self, stage: str, first: list[np.ndarray], second: list[np.ndarray]
    ) -> None:
        """Mixes the `first` heads, or all or the `second` if that errs less."""
        offered = first, [*first, *second], second

        def choose() -> tuple[int, heads.Mixture]:
            mixtures = [self._mixture(some) for some in offered]
            errors = np.array([mixture.errors for mixture in mixtures], float)
            # The first does best on most tables, so a rival must win by more than luck.
            errors[0] -= np.sqrt(errors[0]) / 2
            return int(errors.argmin()), mixtures[errors.argmin()]

        place, mixture = self._once(stage, choose)
        self.errors = mixture.errors
        weights = mixture.of(offered[place])
        self.classifier = KernelClassifier(
            self._mean, self._length, self._points, weights, self.multi_label
        )

    def _mixture(self, some: list[np.ndarray]) -> heads.Mixture:
        embeddings = (self.validation.vectors - self._mean) / self._length
        together = head_scores(embeddings, self._points, np.hstack(some))
        scores = np.stack(np.split(together, len(some), axis=1))
        return heads.mix(scores, self.validation.targets, self.multi_label)

    def _with_operations(self) -> np.ndarray:
        """Appends the operations, which training rows have and new rows lack."""
        annotated = self._relations.covered(OPERATIONS)
        if not ((annotated & self._known).any() and (annotated & ~self._known).any()):
            return self._embeddings
        tags = self._relations.operation_matrix
        tags = tags[:, np.argsort(-tags.sum(axis=0))[:MAX_WIDTH]].toarray()
        tags = annotated[:, None] * (tags - tags[annotated].mean(axis=0))
        tags /= np.sqrt(np.square(tags[annotated]).sum(axis=1).mean()) or 1.0
        return np.hstack([self._embeddings, tags], dtype="float32")

    def _once(self, name: str, choose: Callable[[], Any]) -> Any:
        if name not in self.choices:
            self.choices[name] = choose()
        return self.choices[name]


def solve_on_all_rows(
    rows: Rows,
    relations: Relations,
    *,
    multi_label: bool,
    seed: int,
    own_width: int | None,
) -> KernelClassifier:
    """Chooses on held-out rows, whether to use the relations too, then fits on all."""
    held_out = _hold_out(rows, relations.classes, multi_label, seed)
    validation = rows[rows.labelled & held_out]
    options: dict[str, Any] = {"multi_label": multi_label, "seed": seed}
    options |= {"own_width": own_width, "doubt_all": True}

    def solve(train: Rows, among: Relations, choices: Any = None) -> Solver:
        solver = Solver(train, validation, among, choices=choices, **options)
        solver.fit()
        solver.teach()
        return solver

    def attempt(some: Relations, name: str = "") -> Solver:
        return solve(rows[~held_out], some.subset(~held_out))

    # Each solver screens the relations itself, and all kinds are tried as one.
    kinds = ["all"] if any(relations.summary().coverage.values()) else []
    baseline = attempt(Relations(relations.num_rows))
    best, used = choose_relations(
        baseline, relations, kinds, attempt, lambda s: -s.errors
    )
    final = solve(rows, used, best.choices)
    weights = final.classifier.weights.copy()
    if multi_label:
        answers = best.classifier.predict(best.validation.vectors)
        weights[-1] -= choose_thresholds(answers, best.validation.targets == 1, False)
    return replace(final.classifier, weights=weights)


def _hold_out(
    rows: Rows, groups: np.ndarray, multi_label: bool, seed: int
) -> np.ndarray:
    """Returns a mask of whole groups: some of each label, but never its only one."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(rows.labelled))
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    labels = rows.targets[firsts].argmax(axis=1) * (not multi_label)
    firsts, labels = firsts[np.argsort(labels, kind="stable")], np.sort(labels)
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.isin(groups, groups[firsts[ranks % HELD_OUT_ONE_IN == 1]])
