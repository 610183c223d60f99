"""What an application tells the library about its data, model and budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from keras_constraints.experiments.methods import Method
from keras_constraints.lazy import LazyArray
from keras_constraints.relations import relations as kinds
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.unlabelled import find_unlabelled


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows, and the relations among them.

    Attributes:
        x: Arrays, lazy or not, as `ConstrainedModel.fit` takes them.
        y: One array of labels, as the compiled loss takes them.
        labelled: A mask of the rows that have a label. By default all do, apart from
            those with NaN, or with -1 among integer class numbers.
        texts: What reports show of each row.
        subsets: Masks of rows, each of which gets its own `accuracy_<name>`.
        ids: What identifies each row in the user's data; by default its position.
    """

    x: Any
    y: Any
    relations: Relations
    labelled: np.ndarray | None = None
    texts: Sequence[str] | None = None
    subsets: Mapping[str, np.ndarray] = field(default_factory=dict)
    ids: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.y, LazyArray):
            return
        y = np.asarray(self.y)
        object.__setattr__(self, "y", y)
        if self.labelled is None and y.dtype.kind in "if" and 0 < len(y) == y.size:
            y = y.ravel()
            none = np.isnan(y) if y.dtype.kind == "f" else find_unlabelled("y", y)
            object.__setattr__(self, "labelled", ~none if none.any() else None)

    @property
    def scored(self) -> np.ndarray:
        """The positions of the rows that have a label."""
        if self.labelled is None:
            return np.arange(len(self.y))
        return np.flatnonzero(self.labelled)

    @property
    def has_unlabelled(self) -> bool:
        return len(self.scored) < len(self.y)


@dataclass(frozen=True, eq=False, kw_only=True)
class Task:
    """A problem on which methods can be run and compared.

    Every method gets `epochs` epochs of the same number of steps. One that has a
    phase 2 spends the last `distill_epochs` of them on it.

    Attributes:
        test: None if there are no labelled test rows.
        build: Returns a new encoder and head. The head has one output.
        make_model: Takes the place of `ConstrainedModel`, as a subclass does.
        compile: Compiles a model, given the number of steps in phase 1. Its
            metrics include one named "accuracy", which picks the best epoch.
        constraints: Returns new constraints, given a weight and whether to project.
        weight: The weight that a run uses unless it is given another.
        agreement_weight: That of `ConstrainedModel`, for methods that have the term.
        steps_per_epoch: By default, one pass over the labelled rows.
        batch_by: That of `fit` and `distill`: an id for each training row.
        sampling: That of `fit`, for the method "full". The others use the paper's.
        distill_arguments: Further arguments of `distill`, for the "full" phase 2.
        decide: Turns outputs into predictions. By default the compiled loss says how:
            the largest column wins, each is a yes or no, or values are rounded.
        correct: Given some outputs and their labels, which rows are right. By
            default, those whose prediction equals their label.
        confidence: Given outputs, each prediction's probability of being right. The
            report then shows how far that holds.
        measure: Further figures for a split, given the outputs on all its rows.
        label_names: What the projector calls each label, or each column of labels.
        export: Given the model and a folder, writes `saved_model/` there, and
            whatever else belongs to the model. The files are then moved into the
            run folder. By default, `model.export`.
        settings: What else decides the result, as JSON values. A comparison resumes
            only with the same settings.
        make_learner: Takes the place of `GradientLearner`, to train in another way.
        choose_thresholds: Given the validation outputs and split, returns a logit for
            each label. It is taken off the head's bias, so that 0.5 is the threshold.
        digest_inputs: False if the last digits of `x` vary between runs. `settings`
            must then digest what it was computed from.
    """

    name: str
    train: Split
    validation: Split
    test: Split | None
    build: Callable[[], tuple[Any, Any]]
    compile: Callable[[Any, int], None]
    constraints: Callable[[float, bool], list[Any]]
    make_model: Callable[..., Any] | None = None
    weight: float = 1.0
    agreement_weight: float = 1.0
    epochs: int = 10
    distill_epochs: int = 2
    batch_size: int = 32
    steps_per_epoch: int | None = None
    batch_by: np.ndarray | None = None
    prediction_batch_size: int = 1024
    sampling: str = "all"
    distill_arguments: Mapping[str, Any] = field(default_factory=dict)
    decide: Callable[[np.ndarray], np.ndarray] | None = None
    correct: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    confidence: Callable[[np.ndarray], np.ndarray] | None = None
    measure: Callable[[np.ndarray, Split], dict[str, float | None]] | None = None
    label_names: Sequence[str] | None = None
    export: Callable[[Any, Path], None] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    make_learner: Callable[[Any], Any] | None = None
    choose_thresholds: Callable[[Any, Split], np.ndarray] | None = None
    digest_inputs: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.distill_epochs < self.epochs:
            raise ValueError(
                "Each phase needs an epoch, so 0 < distill_epochs < epochs. Received "
                f"distill_epochs={self.distill_epochs} and epochs={self.epochs}."
            )
        for name, split in {"train": self.train, **self.held_out}.items():
            if split.y.dtype.kind in "OSUT":
                cells = split.y[split.scored].ravel().tolist()
                for cell in (one for one in cells if not isinstance(one, Real)):
                    raise ValueError(
                        f"`{name}.y` holds {cell!r}. Give class numbers from 0, their "
                        "names as `label_names`, and -1 where a row has no label."
                    )

    @property
    def held_out(self) -> dict[str, Split]:
        """The splits to score, by name."""
        splits = {"validation": self.validation, "test": self.test}
        return {name: split for name, split in splits.items() if split is not None}

    @property
    def reported(self) -> tuple[str, Split]:
        """The split that reports describe, and its name: test, or else validation."""
        return self.held_out.popitem()

    @property
    def epoch_steps(self) -> int:
        """`steps_per_epoch`, or its default."""
        return self.steps_per_epoch or -(-len(self.train.scored) // self.batch_size)

    def constraints_for(self, method: Method, weight: float | None) -> list[Any]:
        """Returns the new constraints of a method."""
        if weight is None or not method.constrain:
            return []
        return (method.constraints or self.constraints)(weight, method.project)

    def kinds_in_use(self, method: Method, relations: Relations) -> list[str]:
        """Returns the kinds of relation that can change what the method learns."""
        read = {layer.relation for layer in self.constraints_for(method, self.weight)}
        if method.agree or method.augment:
            read.add(kinds.EQUIVALENT)
        if method.phase_2 == "full" and self.train.has_unlabelled:
            read |= {kinds.EQUIVALENT, kinds.ENTAILS, kinds.EXCLUDES, kinds.LABEL_RULES}
        whole = relations.all_certain()
        return [kind for kind in [*whole.kinds(), *whole.rule_kinds()] if kind in read]
