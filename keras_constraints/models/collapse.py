"""Tells from the training rows alone whether phase 2 has harmed a model."""

import warnings
from typing import Any

import numpy as np
from keras import tree
from scipy import special

from keras_constraints.data import arrays
from keras_constraints.data.training_data import TrainingData
from keras_constraints.solvers.answers import BATCH_VALUES, REGRESSION, SINGLE_LABEL

_MAX_ROWS, _BATCH_SIZE = 1000, 256
# The shares of the answers' variety that must remain, and how far the error may rise.
MIN_VARIETY, MIN_EXTRA_CLASSES, MAX_FORGOTTEN = 0.7, 0.4, 0.1


class CollapseCheck:
    """Compares a model's answers on a sample of rows with those that it gave at first.

    Of several outputs, or of sequences, it reads the answers but not the labels.
    """

    def __init__(self, model: Any, data: TrainingData) -> None:
        source, self._model = data.source, model
        first = model.batch_runner.predict(arrays.take(source.sample()[0], slice(1)), 1)
        width = sum(values.size for values in tree.flatten(first))
        random = np.random.default_rng(0)
        count = min(_MAX_ROWS, BATCH_VALUES // width + 1)
        rows = random.permutation(len(data.labelled))[:count]
        labelled = random.permutation(np.flatnonzero(data.labelled))[:count]
        self._x = source.some_rows(rows)[0]
        self._labelled, *labels = source.some_rows(labelled)
        self._y = arrays.take(labels[:1], slice(None))
        self._before = self._after = self._decisions(self._x)
        self._error_before = self._error()

    def harm(self, is_validated: bool) -> str | None:
        """Says what has become worse, or None. Validation data judges the labels."""
        self._after = self._decisions(self._x)
        for (before, kind), (after, _) in zip(self._before, self._after, strict=True):
            least = earlier = _variety(before, kind)
            if (labels := self._labels()) is not None:
                least = min(least, _variety(labels, kind))
            # One class in use is a variety of 1, however unequal the classes were.
            floor = 1 + MIN_EXTRA_CLASSES * (least - 1) if kind == SINGLE_LABEL else 0
            if not (now := _variety(after, kind)) >= max(MIN_VARIETY * least, floor):
                change = f"from {earlier:.2g} to {now:.2g}"
                return f"Phase 2 collapsed the answers' variety {change}"
        now = 0 if is_validated else self._error()
        if now > self._error_before + MAX_FORGOTTEN:
            change = f"from {self._error_before:.0%} to {now:.0%}"
            return f"Phase 2 took the error on the labelled rows {change}"
        return None

    def warn_of_one_answer(self, kept: str) -> None:
        """Warns if the kept model has a far commoner answer than its labels have."""
        (found, kind), *_ = self._after if kept == "phase 2" else self._before
        labels = self._labels()
        if kind != SINGLE_LABEL or labels is None:
            return
        share, expected = (np.bincount(d).max() / len(d) for d in (found, labels))
        if 1 - share < (1 - expected) / 5:
            warnings.warn(
                f"The model gives {share:.0%} of the training rows one class, though "
                f"no class has over {expected:.0%} of the labels. Unless the data is "
                "like that, train phase 1 for longer, or check the relations.",
                stacklevel=4,
            )

    def _decisions(self, x: Any) -> list[tuple[np.ndarray, str]]:
        """Returns each output's classes, yes/no answers or numbers, and their kind."""
        outputs, found = self._model.batch_runner.predict(x, _BATCH_SIZE), []
        described = self._model.describe_outputs(outputs)
        for output, values in zip(described, tree.flatten(outputs), strict=True):
            values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
            values, kind = output.answers(values.astype("float32"))
            found.append((_decide(values, kind), kind))
        return found

    def _labels(self) -> np.ndarray | None:
        """Returns the sample's labels as decisions, or None if of another form."""
        (decisions, kind), *others = self._before
        rows = arrays.count_rows(x=self._x)
        if others or len(decisions) != rows or len(tree.flatten(self._y)) != 1:
            return None
        y = tree.flatten(self._y)[0]
        y = y.reshape(len(y), -1)
        if kind == SINGLE_LABEL:
            return arrays.class_numbers(y).clip(0)
        y = _decide(y, kind)
        return y if y.shape[1:] == decisions.shape[1:] else None

    def _error(self) -> float:
        """Measures the share of wrong labelled rows, or of variance unexplained."""
        if (y := self._labels()) is None:
            return 0.0
        found, kind = self._decisions(self._labelled)[0]
        if kind == REGRESSION:
            return np.square(found - y).mean() / (y.var(axis=0).mean() or np.inf)
        return (found != y).reshape(len(y), -1).any(axis=1).mean()


def _decide(values: np.ndarray, kind: str) -> np.ndarray:
    if kind == SINGLE_LABEL:
        return arrays.class_numbers(values)
    return values if kind == REGRESSION else values > 0.5


def _variety(decisions: np.ndarray, kind: str) -> float:
    """Returns the effective number of classes, or else the total deviation."""
    if kind == SINGLE_LABEL:
        return np.exp(special.entr(np.bincount(decisions) / len(decisions)).sum())
    return np.sqrt(decisions.var(axis=0).sum())
