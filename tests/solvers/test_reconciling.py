import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import keras_constraints as kc
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.solvers import assignment
from keras_constraints.solvers.answers import count_breaks
from keras_constraints.solvers.reconciling import reconcile_noisy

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
    for seed in range(20):
        check_case(Case(form, seed))


def test_a_lone_probability_is_the_yes_column():
    relations = kc.Relations(
        6, equivalent=[(4, 5)], entails=[(0, 1)], excludes=[(2, 3)]
    )
    answers = np.array([0.8, 0.4, 0.9, 0.7, 0.2, 0.4])
    expected = np.array([0.6, 0.6, 0.6, 0.4, 0.3, 0.3])
    assert kc.reconcile(answers, relations) == pytest.approx(expected)
    assert kc.reconcile(answers[:, None], relations) == pytest.approx(expected[:, None])
    known = {"y": [1, None, None, 1, None, 0], "labelled": np.isin(range(6), [0, 3, 5])}
    assert kc.reconcile(answers, relations, **known).tolist() == [1, 1, 0, 1, 0, 0]
    assert kc.reconcile(np.empty(0), kc.Relations(0)).shape == (0,)


def test_entailment_orders_regression_outputs():
    relations = kc.Relations(3, entails=[(0, 1), (1, 2)])
    found = kc.reconcile([30.0, -10.0, 50.0], relations, kind="regression")
    assert found.tolist() == [10, 10, 50]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ties_are_decided_so_that_the_rules_hold(dtype):
    answers = np.array([0.75, 0.75], dtype)
    found = kc.reconcile(answers, kc.Relations(2, excludes=[(0, 1)]))
    assert (found > 0.5).sum() == 1 and found == pytest.approx(0.5, abs=0.01)
    # Two noes are as probable as two yeses.
    found = kc.reconcile(
        np.array([0.75, 0.25], dtype), kc.Relations(2, entails=[(0, 1)])
    )
    assert (found < 0.5).all()
    # Exactly one of the two is yes.
    relations = kc.Relations(2, entails=[(0, 1, 0, 1)], excludes=[(0, 1)])
    assert (kc.reconcile(answers, relations, kind="single_label") > 0.5).sum() == 1


@pytest.mark.parametrize("rows", [4, 30])
def test_a_tie_goes_to_the_clear_winner(rows):
    relations = kc.Relations(rows, excludes=itertools.combinations(range(rows), 2))
    for winner in 0, 2:
        answers = np.where(np.arange(rows) == winner, 0.99, 0.7)
        for form in answers, np.c_[1 - answers, answers]:
            yes = kc.reconcile(form, relations).reshape(rows, -1)[:, -1]
            assert np.flatnonzero(yes > 0.5).tolist() == [winner]


def test_tied_decisions_are_the_most_probable_of_all_that_obey():
    random, num_tied = np.random.default_rng(0), 0
    choices = np.array([*itertools.product([False, True], repeat=7)])
    for _ in range(60):
        answers, weights = random.uniform(0.4, 1, 7), random.lognormal(0, 0.3, 7)
        entails, excludes = np.split(random.integers(7, size=(16, 2)), [3])
        relations = kc.Relations(7, entails=entails, excludes=excludes)
        found = kc.reconcile(answers, relations, weights=weights)
        tied, said = abs(found - 0.5) < 1e-6, found > 0.5
        obeying = ~(choices[:, entails[:, 0]] & ~choices[:, entails[:, 1]]).any(1)
        obeying &= ~choices[:, excludes].all(axis=2).any(axis=1)
        rivals = choices[obeying & (choices == said)[:, ~tied].all(axis=1)]
        logs = np.log(np.where(rivals, answers, 1 - answers)) @ weights
        assert said.tolist() == rivals[logs.argmax()].tolist()
        num_tied += tied.sum()
    assert num_tied > 150


@pytest.mark.parametrize("none", [-1, None, np.nan, ""])
def test_a_row_without_a_label_needs_no_mask(none):
    relations = kc.Relations(3, groups=[0, 0, 1])
    found = kc.reconcile([0.9, 0.8, 0.7], relations, y=[0, none, none])
    assert found.tolist() == [0, 0, 0.7]
    y = [[0, 1], [none] * 2, [none] * 2]
    found = kc.reconcile(np.full((3, 2), 0.7), relations, y=y, kind="multi_label")
    assert found.tolist() == [[0, 1], [0, 1], [0.7, 0.7]]


def test_minus_one_is_a_value_in_regression():
    relations, y = kc.Relations(3, groups=[0, 0, 1]), [-1, None, None]
    found = kc.reconcile([5.0, 6, 7], relations, y=y, kind="regression")
    assert found.tolist() == [-1, -1, 7]


def test_a_contradiction_names_its_rows_and_is_left_out_in_training():
    relations = kc.Relations(6, entails=[(0, 1), (4, 5)], excludes=[(1, 3)])
    answers = np.array([0.5, 0.3, 0.5, 0.5, 0.8, 0.4])
    known = {"y": np.ones(6), "labelled": np.isin(range(6), [0, 3])}
    with pytest.raises(ValueError, match="rows 0, 1, 3 contradict") as caught:
        kc.reconcile(answers, relations, **known)
    error = pickle.loads(pickle.dumps(caught.value))
    assert "ids 'a', 'b', 'd' contradict" in error.describe("abcdef")
    found = reconcile_noisy(answers, relations, **known)
    assert found == pytest.approx([1, 0.3, 0.5, 1, 0.6, 0.6])


def test_large_components_get_consistent_labels_too(monkeypatch):
    monkeypatch.setattr(assignment, "MAX_EXACT_RULES", 0)
    for seed in range(20):
        case = Case("three_classes", seed)
        if case.solvable():
            found = case.reconcile(case.answers)
            assert case.obeys(found) and case.obeys(case.decisions(found))


@pytest.mark.parametrize("form", ["linked classes", "hierarchy"])
def test_memory_follows_the_answers(form):
    random, rows = np.random.default_rng(0), 2000
    answers = random.dirichlet(np.ones(100), rows)
    ends = random.integers(rows, size=(rows, 2))
    rules = np.c_[ends, answers.argmax(1)[ends[:, 0]], random.integers(100, size=rows)]
    relations = kc.Relations(rows, entails=rules[::2], excludes=rules[1::2])
    if form == "hierarchy":
        tree = {label: label // 10 for label in range(10, 100)}
        relations = kc.Relations(rows, label_rules={"entails": tree})
    tracemalloc.start()
    found = kc.reconcile(answers, relations)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * answers.nbytes
    assert not any(part.broken for part in count_breaks(found, relations).values())


def test_a_search_that_runs_out_of_time_says_so(monkeypatch):
    # Four rows cannot all differ in three classes.
    pairs = itertools.combinations(range(4), 2)
    rules = [(*pair, label, label) for pair in pairs for label in range(3)]
    relations, answers = kc.Relations(4, excludes=rules), np.full((4, 3), 1 / 3)
    monkeypatch.setattr(assignment, "MAX_EXACT_RULES", 0)
    with pytest.raises(ValueError, match="rows 0, 1, 2, 3 contradict"):
        kc.reconcile(answers, relations)
    monkeypatch.setattr(assignment, "MAX_SEARCH_SECONDS", 0)
    with pytest.raises(ValueError, match="were found in 0 seconds"):
        kc.reconcile(answers, relations)
    assert reconcile_noisy(answers, relations).sum(axis=1) == pytest.approx(1)


def test_plain_pairs_among_many_classes_are_skipped_with_a_warning():
    with pytest.warns(UserWarning, match="1 pair.* not applied"):
        found = kc.reconcile(np.eye(3), kc.Relations(3, entails=[(1, 0)]))
    assert np.array_equal(found, np.eye(3))


@pytest.mark.parametrize(
    ("answers", "rules", "options", "expected"),
    [
        ([0.5, 1.5], {}, {}, "row 1 holds 1.5, which is not a probability"),
        ([0.5, np.nan], {}, {}, "row 1 holds NaN"),
        ([0.5], {}, {}, "describes 2 rows"),
        ([[0.5, 0.5], [0.9, 0.9]], {}, {}, "row 1 sum to 1.8.*multi_label"),
        (np.eye(2), {"entails": [(0, 1, 0, 2)]}, {}, "gives row 1 the label 2"),
        (np.eye(2), {"entails": [(0, 1, 0, -1)]}, {}, "must be column numbers"),
        ([1, 2], {"excludes": [(0, 1)]}, {"kind": "regression"}, "no meaning"),
        ([0, 1], {}, {"kind": "ranking"}, "`kind` must be one of"),
        ([0, 1], {}, {"y": [0, 2]}, r"`y\[1\]` is 2"),
        ([0, 1], {}, {"labelled": [True, False]}, "Pass `y` as well"),
        ([0, 1], {}, {"weights": [1, 0]}, r"`weights\[1\]` is 0"),
    ],
)
def test_bad_input(answers, rules, options, expected):
    with pytest.raises(ValueError, match=expected):
        kc.reconcile(answers, kc.Relations(2, **rules), **options)


def test_breaks_are_counted_by_kind_with_the_worst_first():
    relations = kc.Relations(
        7,
        groups=[None] * 4 + ["g"] * 3,
        entails=[(0, 2), (1, 2), (2, 3)],
        excludes=[(0, 1), (0, 3)],
    )
    answers = np.array([0.6, 0.9, 0.3, 0.2, 0.1, 0.8, 0.7])
    found = count_breaks(answers, relations)
    counts = {name: (part.checked, part.broken) for name, part in found.items()}
    assert counts == {"equivalent": (2, 1), "entails": (3, 2), "excludes": (2, 1)}
    worst = found["entails"].worst
    assert [rows.tolist() for rows, _ in worst] == [[1, 2], [0, 2]]
    assert [size for _, size in worst] == pytest.approx([0.6, 0.3])
    assert found["equivalent"].worst[0][0].tolist() == [5, 4]
    after = count_breaks(kc.reconcile(answers, relations), relations)
    assert not any(part.broken for part in after.values())


def test_rules_follow_a_subset_and_enter_digests_only_if_there_are_any():
    relations = kc.Relations(4, entails=[(0, 1), (1, 3, 2, 0)], excludes=[(3, 2)] * 2)
    summary = relations.summary()
    assert summary.num_entailments == summary.num_exclusions == 1
    assert summary.num_label_rules == 1
    expected = kc.Relations(3, entails=[(0, 2, 2, 0)], excludes=[(1, 2)])
    assert fingerprint(relations.subset([1, 2, 3])) == fingerprint(expected)
    assert fingerprint(expected) != fingerprint(kc.Relations(3))
    tags = [["p"], None, ["p", "q"], [], None]
    own = {"excludes": [(0, 3)]}
    released = kc.Relations(
        5, ["a", "a", None, None, None], [(2, 3)], [(4, 0), (1, 2)], tags, pairs=own
    )
    assert fingerprint(released) == (
        "a604a28731c9e003c66fc8846200cdce2b91c00780ae52118a170abcf930653c"
    )


@pytest.mark.parametrize("distances", [(1, 2), (2, 3), (1, 5)])
def test_orders_with_shortcuts_match_a_general_solver(distances):
    values = np.random.default_rng(0).normal(size=200)
    pairs = np.array([(i, i + d) for d in distances for i in range(200 - d)])
    matrix = (np.eye(200)[pairs[:, 0]] - np.eye(200)[pairs[:, 1]]).T
    expected = values - matrix @ optimize.nnls(matrix, values)[0]
    found = kc.reconcile(values, kc.Relations(200, entails=pairs), kind="regression")
    assert found == pytest.approx(expected, abs=1e-6)


def test_a_data_frame_with_a_class_called_detach_is_not_taken_for_a_tensor():
    answers = pd.DataFrame({"attach": [0.9, 0.3], "detach": [0.1, 0.7]})
    group = kc.Relations(2, [0, 0])
    np.testing.assert_array_equal(
        kc.reconcile(answers, group), kc.reconcile(answers.to_numpy(), group)
    )
