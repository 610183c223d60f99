"""Trains a head on fixed vectors, in the two phases.

The embeddings cannot move, so the relations act on the answers alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from keras_constraints.classification import heads
from keras_constraints.classification.classifier import (
    KernelClassifier,
    activate,
    choose_thresholds,
    head_scores,
    mean_and_length,
)
from keras_constraints.relations import graphs
from keras_constraints.relations.relations import OPERATIONS, Relations
from keras_constraints.solvers import screening, teaching
from keras_constraints.solvers.answers import MULTI_LABEL, SINGLE_LABEL

# Time grows with the cube of the centres, and memory with the rows times the labels.
MAX_EXACT, CENTRES, MAX_WIDTH, MAX_CELLS = 5000, 3000, 4096, 2**25
LOGISTIC_PENALTIES = 3.0, 0.1, 0.003
KERNEL_PENALTIES, STUDENT_PENALTIES = (0.005, 0.1, 2.0), (0.005, 0.2)
TRUST_IN_TAUGHT = 0.1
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


def num_centres(num_rows: int) -> int:
    """How many rows become centres: all, while the exact kernel costs less."""
    return num_rows if num_rows <= MAX_EXACT else CENTRES


class Solver:
    """Fits a `KernelClassifier`: phase 1 on creation, and phase 2 in `teach`.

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
        self._train, self._multi_label = train, multi_label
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

        relations = relations or Relations(len(order))
        self._relations = self._screened(relations, doubt_all)
        self._spread_labels(stated or relations)
        self._fit("phase 1")

    def teach(self) -> None:
        """Fits heads to the reconciled answers of any unlabelled rows."""
        if self._known.all():
            return
        targets, trust = self._lessons(self._teachers_scores())
        students = heads.kernel_heads(
            self._embeddings, targets, trust, self._centres, STUDENT_PENALTIES
        )
        self._mix("phase 2", list(students), [self.classifier.weights])

    def _teachers_scores(self) -> np.ndarray:
        """The scores that the unlabelled rows' targets are made from.

        Phase 1's mixture is the best on a row alone. But a group follows its surest
        member, which the closest fit tells better, once taught by the surer groups.
        """
        classes, seen = self._relations.classes, self._with_operations()
        grouped = np.bincount(classes)[classes[~self._known]] > 1
        if seen is self._embeddings and grouped.mean() < 0.5:
            return self.classifier.scores(self._train.vectors)
        closest, centres = KERNEL_PENALTIES[:1], self._centres
        scale = self._once("teacher", lambda: self._mixture(self._kernels(closest)))

        def scores(targets: np.ndarray, trust: np.ndarray) -> np.ndarray:
            found = heads.kernel_heads(seen, targets, trust, centres, closest)
            return head_scores(seen, seen[centres], scale.of(list(found)))

        first = scores(self._targets, self._known.astype("float32"))
        return scores(*self._lessons(first))

    def _lessons(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Targets for every row that obey the rules, and how much each row counts."""
        answers, train = activate(scores, self._multi_label), self._train
        labels, confidence = teaching.reconciled_labels(
            answers, self._kind, self._relations, train.targets, train.labelled
        )
        unknown, trust = ~self._known, self._known.astype("float32")
        sure = teaching.surest(labels[unknown], confidence[unknown], self._kind)
        trust[unknown] = TRUST_IN_TAUGHT * sure
        return np.where(unknown[:, None], labels, self._targets), trust

    def _screened(self, relations: Relations, doubt_all: bool) -> Relations:
        if not (
            relations.has_uncertain() or (doubt_all and len(relations.stated_links()))
        ):
            return relations
        self._fit("screening")
        train = self._train
        answers = activate(self.classifier.scores(train.vectors), self._multi_label)
        known = relations, train.targets, train.labelled, doubt_all
        found = screening.screen(lambda rows: (answers[rows], self._kind), *known)
        return found.relations

    def _spread_labels(self, stated: Relations) -> None:
        """A row without a label gets that of most of its labelled equivalents.

        Doubtful pairs are wrong just where it matters, so only the teacher uses them.
        """
        both = np.column_stack([self._relations.classes, stated.classes])
        classes = np.unique(both, axis=0, return_inverse=True)[1].ravel()
        train, members = self._train, graphs.membership(classes)
        votes = (members @ (train.targets * train.labelled[:, None]))[classes]
        voters = (members @ train.labelled.astype(float))[classes]
        spread = 2 * votes > voters[:, None]
        decided = voters > 0 if self._multi_label else spread.any(axis=1)
        self._known = train.labelled | decided
        self._targets = np.where(train.labelled[:, None], train.targets, spread)

    def _fit(self, stage: str) -> None:
        logistic = heads.logistic_heads(
            self._embeddings[self._known, self._own],
            self._targets[self._known],
            len(self._mean) + len(self._centres) + 1,
            LOGISTIC_PENALTIES,
            self._multi_label,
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
            self._mean, self._length, self._points, weights, self._multi_label
        )

    def _mixture(self, some: list[np.ndarray]) -> heads.Mixture:
        embeddings = (self.validation.vectors - self._mean) / self._length
        together = head_scores(embeddings, self._points, np.hstack(some))
        scores = np.stack(np.split(together, len(some), axis=1))
        return heads.mix(scores, self.validation.targets, self._multi_label)

    def _with_operations(self) -> np.ndarray:
        """The embeddings, and operations. New rows have none, but a teacher's do."""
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
    make = partial(
        Solver, multi_label=multi_label, seed=seed, own_width=own_width, doubt_all=True
    )
    held_out = _hold_out(rows, relations.classes, multi_label, seed)
    validation = rows[rows.labelled & held_out]
    related = any(relations.summary().coverage.values())
    tried = []
    for some in [relations] * related + [Relations(relations.num_rows)]:
        solver = make(rows[~held_out], validation, some.subset(~held_out))
        solver.teach()
        tried.append((solver, some))
    best, some = min(tried, key=lambda one: one[0].errors)

    final = make(rows, validation, some, choices=best.choices)
    final.teach()
    weights = final.classifier.weights.copy()
    if multi_label:
        answers = activate(best.classifier.scores(best.validation.vectors), True)
        weights[-1] -= choose_thresholds(answers, best.validation.targets == 1, False)
    return replace(final.classifier, weights=weights)


def _hold_out(
    rows: Rows, groups: np.ndarray, multi_label: bool, seed: int
) -> np.ndarray:
    """A mask of whole groups, with some of each label but never its only one."""
    order = np.random.default_rng(seed).permutation(np.flatnonzero(rows.labelled))
    firsts = order[np.sort(np.unique(groups[order], return_index=True)[1])]
    labels = rows.targets[firsts].argmax(axis=1) * (not multi_label)
    firsts, labels = firsts[np.argsort(labels, kind="stable")], np.sort(labels)
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return np.isin(groups, groups[firsts[ranks % HELD_OUT_ONE_IN == 1]])
