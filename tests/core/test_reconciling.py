import itertools

import numpy as np
import pytest
from scipy import optimize

import keras_constraints as kc
from keras_constraints.core.reconciling import reconcile_noisy

# The kind and the width of each form of answers.
FORMS = {
    "yes_no": ("single_label", 2),
    "three_classes": ("single_label", 3),
    "four_classes": ("single_label", 4),
    "multi_label": ("multi_label", 2),
    "regression": ("regression", 2),
}


class Case:
    """A small random problem, and its solution by brute force and a general solver."""

    def __init__(self, form, seed, rows=5):
        random = np.random.default_rng(seed)
        self.kind, self.width = FORMS[form]
        self.shape = shape = rows, self.width
        self.single = self.kind == "single_label"
        self.answers, self.y = random.random(shape), random.integers(2, size=shape)
        if self.single:
            self.answers = random.dirichlet(np.full(self.width, 0.7), rows)
            self.y = np.eye(self.width)[random.integers(self.width, size=rows)]
        if self.kind == "regression":
            self.answers, self.y = 5 * random.normal(size=(2, *shape))
        if seed % 5 == 0 and self.width == 2:
            # Coarse values make ties.
            self.answers = np.round(self.answers * 4) / 4
        count = random.integers(1, 3 * rows)
        ends = random.integers(rows, size=(count, 2))
        rules = np.hstack([ends, random.integers(self.width, size=(count, 2))])
        excluding = (random.random(count) < 0.5) & (self.kind != "regression")
        self.entails, self.excludes = rules[~excluding], rules[excluding]
        self.equivalent = random.integers(rows, size=(seed % 3, 2))
        self.relations = kc.Relations(
            rows, None, self.equivalent, self.entails, excludes=self.excludes
        )
        self.labelled = random.random(rows) < 0.3 * (seed % 2)
        self.weights = random.lognormal(size=rows) if seed % 4 else np.ones(rows)

    def reconcile(self, answers, function=kc.reconcile):
        options = {"y": self.y, "labelled": self.labelled, "weights": self.weights}
        return function(answers, self.relations, kind=self.kind, **options)

    def inequalities(self, argmax=None):
        """A and b, for A x <= b."""
        cell = np.eye(self.answers.size).reshape(*self.shape, -1)
        lines = [(cell[a, i] - cell[b, j], 0) for a, b, i, j in self.entails]
        lines += [(cell[a, i] + cell[b, j], 1) for a, b, i, j in self.excludes]
        equal = [(line, 0) for a, b in self.equivalent for line in cell[a] - cell[b]]
        for row in np.flatnonzero(self.labelled):
            equal += zip(cell[row], self.y[row], strict=True)
        if self.single:
            equal += [(line, 1) for line in cell.sum(axis=1)]
        if self.kind != "regression":
            lines += [(line, 1) for line in np.vstack(cell)]
            lines += [(-line, 0) for line in np.vstack(cell)]
        for row, label in enumerate([] if argmax is None else argmax):
            lines += [(line - cell[row, label], 0) for line in cell[row]]
        lines += equal + [(-line, -bound) for line, bound in equal]
        return map(np.array, zip(*lines, strict=True))

    def obeys(self, answers):
        matrix, bounds = self.inequalities()
        return (answers.reshape(-1, self.answers.size) @ matrix.T <= bounds + 1e-6).all(
            1
        )

    def assignments(self):
        """Every consistent choice of one label a row, in one-hot form."""
        labels = itertools.product(range(self.width), repeat=self.shape[0])
        choices = np.eye(self.width)[list(labels)]
        return choices[self.obeys(choices)]

    def solvable(self):
        if self.single:
            return len(self.assignments()) > 0
        matrix, bounds = self.inequalities()
        zeros = np.zeros(self.answers.size)
        return optimize.linprog(zeros, matrix, bounds, bounds=(None, None)).success

    def nearest(self, argmax=None):
        """Least-distance programming by non-negative least squares."""
        matrix, bounds = self.inequalities(argmax)
        scales = self.weights.repeat(self.width) ** -0.5
        excess = matrix @ self.answers.ravel() - bounds - 1e-10
        system = np.vstack([-(matrix * scales).T, excess])
        target = np.eye(len(system))[-1]
        solution = optimize.lsq_linear(system, target, (0, np.inf), "bvls", 1e-14).x
        residual = system @ solution - target
        return self.answers - (scales * residual[:-1] / residual[-1]).reshape(
            self.shape
        )

    def decisions(self, answers):
        if self.single:
            return np.eye(self.width)[answers.argmax(axis=1)]
        return answers if self.kind == "regression" else answers > 0.5


def check_case(case):
    if not case.solvable():
        with pytest.raises(ValueError, match="contradict"):
            case.reconcile(case.answers)
        found = case.reconcile(case.answers, reconcile_noisy)
        assert np.array_equal(found[case.labelled], case.y[case.labelled])
        return
    found, expected = case.reconcile(case.answers), case.nearest()
    if case.width > 2 and not np.allclose(found, expected, rtol=0, atol=1e-6):
        expected = case.nearest(found.argmax(axis=1))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    assert np.array_equal(case.reconcile(case.answers, reconcile_noisy), found)
    for dtype in ("float64", "float32"):
        found = case.reconcile(case.answers.astype(dtype))
        assert found.dtype == dtype
        assert case.obeys(found) and case.obeys(case.decisions(found))
        assert np.array_equal(case.reconcile(found), found)


@pytest.mark.parametrize("form", FORMS)
def test_random_cases_match_a_general_solver(form):
    for seed in range(40):
        check_case(Case(form, seed))
