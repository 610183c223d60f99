"""`ConstrainedClassifier`, a scikit-learn estimator."""

import warnings
from itertools import compress
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from keras_constraints.classification import decisions, preprocessing
from keras_constraints.classification.solver import MAX_WIDTH, Rows, Solver
from keras_constraints.experiments.checking import choose_relations
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.relations import validation as checks
from keras_constraints.relations.relations import Relations, check_relations
from keras_constraints.relations.unlabelled import find_unlabelled

__all__ = ["ConstrainedClassifier"]


class ConstrainedClassifier(ClassifierMixin, BaseEstimator):
    """A classifier that also learns from rows without a label, and from their groups.

    `X` is numbers (an array, a data frame or a sparse matrix), or texts (a list, or one
    column). It is the model of `keras-constraints fit`: it calibrates its scores on
    held-out rows, and lets groups count less where they look wrong.

    Args:
        encoder: For texts, a pretrained model: `hf://OWNER/NAME` or a folder. Without
            one, only their character n-grams are used.
        random_state: Decides which rows are held out.
        no_label: What means no label in `y`, apart from None, NaN and "". With "auto",
            -1 does among class numbers or names, and is refused if that is unclear.
            With None, -1 is always a class.

    Attributes:
        classes_: The sorted labels, or with several labels a row, the column numbers.
        least_familiarity_: `abstains` is true below this `familiarity`.

    Example:
        >>> X, y = [[0, 1], [0, 2], [9, 1], [9, 2]], ["near", None, "far", None]
        >>> model = ConstrainedClassifier().fit(X, y, groups=["a", "a", "b", "b"])
        >>> model.predict([[1, 1], [8, 2]]).tolist()
        ['near', 'far']
    """

    # Under metadata routing, it gets the groups without being told to ask for them.
    __metadata_request__fit: ClassVar = {"groups": True}

    # The defaults of pickles from before there were these attributes.
    no_label: Any = "auto"
    _offsets: Any = 0
    _at_least_one = False

    def __init__(
        self,
        encoder: str | None = None,
        *,
        random_state: Any = 0,
        no_label: Any = "auto",
    ) -> None:
        self.encoder, self.random_state, self.no_label = encoder, random_state, no_label

    def fit(
        self,
        X: Any,
        y: Any,
        groups: Any = None,
        relations: Relations | None = None,
        validation: Any = None,
    ) -> "ConstrainedClassifier":
        """Trains on all rows of `X`.

        Args:
            y: A label for each row, or a matrix with a 1 or 0 for each of its labels.
                None, NaN, "" and `no_label` mean no label.
            groups: An id for each row. Rows that share one have the same label. None,
                NaN, "" and -1 mean no group.
            relations: In place of `groups`, any relations among these rows.
            validation: A mask of rows to calibrate on, which are not trained on. By
                default, folds of the labelled rows are held out in turn.
        """
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is "
                "None. Give a label, or None, for each row."
            )
        features = self._features(X, reset=True, validation=validation)
        num_rows = features.shape[0]
        known, labelled = _known_labels(y, num_rows, self.no_label)
        train = _training_rows(validation, num_rows)
        if not labelled[train].any():
            raise ValueError("`validation` marks every labelled row. Mark fewer.")
        self._multi_label = known.ndim == 2
        if self._multi_label:
            self.classes_, self._dtype = np.arange(known.shape[1]), known.dtype
        else:
            self.classes_ = np.unique(known)
            known = known[:, None] == self.classes_
        if len(self.classes_) < 2:
            raise ValueError(
                "`y` has only one class. Label rows of at least two, or pass "
                "no_label=None if -1 is one."
            )
        targets = np.zeros((num_rows, len(self.classes_)), "float32")
        targets[labelled] = known
        self._offsets, self._scales, self._directions = 0, 1, None
        if not self._texts:
            own, rows = features[train], np.flatnonzero(labelled[train])
            scaling = preprocessing.column_scaling(own, targets[train], rows)
            self._offsets, self._scales = scaling
            widest = preprocessing.WIDTH if sparse.issparse(X) else MAX_WIDTH
            if features.shape[1] > widest:
                sample = preprocessing.scaled(preprocessing.subsample(own), *scaling)
                self._directions = preprocessing.main_directions(sample)
        among = _relations(num_rows, groups, relations)
        if among.label_graph and not self._multi_label:
            raise ValueError("`label_rules` need a `y` with a column for each label.")
        table = Rows(self._vectors(features), targets, labelled, among)
        self._at_least_one = bool(known.any(axis=1).all())
        self._solve(table if train.all() else table[train], table[~train])
        return self

    def _solve(self, train: Rows, validation: Rows) -> None:
        """Solves with the relations and without them, as a run's check does."""
        seed, stated = self.random_state, train.relations
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        kind = {"multi_label": self._multi_label, "at_least_one": self._at_least_one}
        solver = Solver(train, validation, seed=seed, **kind)
        whole = stated.all_certain()
        best, _ = choose_relations(
            solver.teach(Relations(stated.num_rows)),
            stated,
            [*dict.fromkeys([*whole.kinds(), *whole.rule_kinds()])],
            lambda some, _: solver.teach(some),
            lambda solution: solution.accuracy,
            solver.margin,
        )
        self._classifier = best.classifier
        self.least_familiarity_ = best.classifier.least_familiarity

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns a column for each of `classes_`. Of several, all above 0.5 apply."""
        return self._answers(X)[1]

    def predict(self, X: Any) -> np.ndarray:
        """Returns each row's class, or with several labels, a 1 or 0 for each."""
        chosen = self._answers(X)[2]
        if self._multi_label:
            return chosen.astype(self._dtype)
        return self.classes_[chosen.argmax(axis=1)]

    def familiarity(self, X: Any) -> np.ndarray:
        """Returns a number from 0 to 1, which is low unlike the training rows."""
        (vectors, *answers), model = self._answers(X), self._classifier
        embeddings = (vectors - model.mean) / model.length
        nearest = decisions.nearest_kernel(embeddings, model.centres)
        return decisions.familiarity(nearest, *answers)

    def abstains(self, X: Any) -> np.ndarray:
        """Returns a mask of the rows too unlike the training rows to answer."""
        familiarity = self.familiarity(X)
        if not hasattr(self, "least_familiarity_"):
            raise ValueError("An earlier release fitted this model. Fit it again.")
        return familiarity < self.least_familiarity_

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy on the rows that have a label."""
        predicted = self.predict(X)
        known, rows = _known_labels(y, len(predicted), self.no_label, self.classes_)
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(accuracy_score(known, predicted[rows], sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.classifier_tags.multi_label = True
        return tags

    def _answers(self, X: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the rows' vectors, their probabilities and a mask of their labels."""
        check_is_fitted(self, "_classifier")
        # In double precision, a row's answer does not depend on its batch.
        vectors = self._vectors(self._features(X, reset=False)).astype(float)
        answers, graph = self._classifier.predict(vectors), self._classifier.graph
        kind = self._multi_label, self._at_least_one
        return vectors, answers, decisions.chosen_labels(answers, *kind, graph=graph)

    def _features(self, X: Any, reset: bool, validation: Any = None) -> Any:
        """Returns the numbers in `X`, or the vectors of its texts."""
        texts = _as_texts(X)
        if reset:
            self._texts = None
        if texts is None and (self.encoder or self._texts):
            raise ValueError("This model takes texts. Give `X` as one column of them.")
        if texts is not None and reset:
            from keras_constraints.classification.features import TextFeatures

            files = ModelFiles(self.encoder) if self.encoder else None
            train = _training_rows(validation, len(texts))
            self._texts = TextFeatures([*compress(texts, train)], files)
        if self._texts:
            self._texts.name = self.encoder  # Its folder may have moved since.
            return self._texts.vectors(texts or [])
        floats = [np.float64, np.float32]
        X = validate_data(self, X, reset=reset, accept_sparse="csr", dtype=floats)
        return sparse.csr_array(X) if sparse.issparse(X) else X

    def _vectors(self, features: Any) -> np.ndarray:
        """Makes the features scaled, dense, and narrow enough for the solver."""
        features = preprocessing.scaled(features, self._offsets, self._scales)
        if self._directions is not None:
            return features @ self._directions
        return features.toarray() if sparse.issparse(features) else features


def _as_texts(X: Any) -> list[str] | None:
    """Returns the texts in `X`, or None unless it is one column of strings."""
    if sparse.issparse(X):
        return None
    cells = np.asarray(X, object if isinstance(X, list | tuple) else None)
    is_column = cells.ndim and cells.shape[1:] in ((), (1,))
    if cells.dtype.kind not in "OUT" or not is_column:
        return None
    texts = cells.ravel().tolist()
    others = [row for row, text in enumerate(texts) if not isinstance(text, str)]
    if len(others) == len(texts):
        return None
    for row in others[:1]:
        raise ValueError(
            f"Row {row} of `X` is {texts[row]!r}, among texts. Fill or drop it."
        )
    return texts


def _training_rows(validation: Any, num_rows: int) -> np.ndarray:
    if validation is None:
        return np.ones(num_rows, bool)
    return ~checks.as_mask("validation", validation, num_rows)


def _known_labels(
    y: Any, num_rows: int, no_label: Any, classes: Any = None
) -> tuple[Any, np.ndarray]:
    """Returns the labels of the labelled rows, and a mask of those."""
    y = y.toarray() if sparse.issparse(y) else y
    # NumPy would turn a -1 among strings into a string.
    y = np.asarray(y, object if isinstance(y, list | tuple) else None)
    y = y if y.ndim == 2 and y.shape[1] > 1 else column_or_1d(y, warn=True)
    checks.check_length("y", y, num_rows)
    if any(isinstance(cell, list | tuple | set) for cell in y.flat):
        raise ValueError(
            "`y` holds lists of labels. Give a column of 1 and 0 for each label, as "
            "scikit-learn's MultiLabelBinarizer makes."
        )
    unlabelled = _unlabelled(y, no_label, classes).reshape(num_rows, -1)
    for row in np.flatnonzero(unlabelled.any(axis=1) != unlabelled.all(axis=1))[:1]:
        raise ValueError(
            f"Row {row} of `y` is partly labelled. Give all of it, or none."
        )
    labelled = ~unlabelled[:, 0]
    if not labelled.any():
        raise ValueError("No row of `y` has a label. Label some, or use fewer folds.")
    known = y[labelled]
    known = np.array(known.tolist()) if known.dtype == object else known
    check_classification_targets(known)
    if known.ndim == 2 and not np.isin(known, (0, 1)).all():
        raise ValueError("A `y` of several columns must hold a 1 or 0 for each label.")
    return known, labelled


def _unlabelled(y: np.ndarray, no_label: Any, classes: Any) -> np.ndarray:
    """Finds the missing labels. Any `classes` tell what -1 meant in training."""
    if no_label == "auto" and y.ndim == 1 and classes is None:
        texts = (str(label) for label in y if isinstance(label, str))
        for text in sorted(checks.NAN_AS_TEXT.intersection(texts)):
            raise ValueError(
                f"`y` holds the text {text!r}. Pass no_label={text!r} if that means "
                "no label, or no_label=None if it is a class."
            )
        remedy = "Pass no_label=None if it is a class, or else no_label=-1."
        found = find_unlabelled("y", y, remedy)
        if y.dtype.kind in "if" and np.unique(y).tolist() == [-1, 0, 1]:
            warnings.warn(
                f"-1 is taken to mean no label in `y`. {remedy}", stacklevel=4
            )
        return found
    if no_label == "auto":
        is_class = y.ndim == 1 and any(str(one).startswith("-") for one in classes)
        no_label = None if is_class else -1
    markers = () if no_label is None else (no_label, str(no_label), f"{no_label}.0")
    return checks.as_codes("y", y.ravel().astype(object), y.size, markers) < 0


def _relations(num_rows: int, groups: Any, relations: Relations | None) -> Relations:
    if relations is None:
        groups = None if groups is None else np.asarray(groups, object).reshape(-1)
        return Relations(num_rows, groups=groups)
    if groups is not None:
        raise ValueError("Pass `groups` or `relations`, which can hold them; not both.")
    check_relations(relations, num_rows, "X")
    return relations
