import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from label_problems import extreme_scores, obeys, random_rules
from scipy.sparse import csgraph

import keras_constraints as kc
from keras_constraints.relations import graphs, reachability
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.relations.label_graph import LabelGraph
from keras_constraints.solvers import nearest
from keras_constraints.solvers.answers import count_breaks

NAMES = ["sparrow", "bird", "animal", "fish"]
STATED = {
    "entails": [("sparrow", "bird"), ("bird", "animal"), ("fish", "animal")],
    "excludes": [("bird", "fish")],
    "labels": NAMES,
}


@pytest.mark.parametrize("work", [1, 32])
def test_maxima_follow_every_path(monkeypatch, work):
    monkeypatch.setattr(reachability, "_CLOSURE_WORK", work)
    for seed in range(12):
        random = np.random.default_rng(seed)
        count = int(random.integers(1, 80))
        pairs = random.integers(count, size=(count * (seed % 4), 2))
        pairs = np.sort(pairs) if seed % 3 else pairs
        values = random.normal(size=(count, 3))
        paths = csgraph.shortest_path(graphs.adjacency(count, pairs).toarray()) < np.inf
        expected = np.where(paths[:, :, None], values[:, None], -np.inf).max(axis=0)
        assert np.array_equal(reachability.Reach(count, pairs)(values, np), expected)


@pytest.mark.parametrize("distances", [(1,), (2, 3), (1, 10), None])
def test_work_grows_with_labels_plus_rules(distances):
    class Counting:
        concatenate, max, taken = np.concatenate, np.max, 0

        @classmethod
        def take(cls, values, places, axis):
            cls.taken += places.size
            return values.take(places, axis)

    nodes = np.arange(5000)
    pairs = np.c_[nodes[1:], 0 * nodes[1:]]
    if distances:
        pairs = np.concatenate([np.c_[nodes[:-d], nodes[d:]] for d in distances])
    reachability.Reach(len(nodes), pairs)(np.zeros((len(nodes), 1)), Counting)
    assert len(nodes) < Counting.taken < 15 * (len(nodes) + len(pairs))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_scores_obey_exactly_and_then_stay(dtype):
    for seed in range(25):
        rules = random_rules(seed)
        graph, scores = LabelGraph(**rules), extreme_scores(seed).astype(dtype)
        found = graph.enforce(scores)
        assert found.dtype == dtype and obeys(found, rules).all()
        assert obeys(found > 0.5, rules).all()
        assert np.array_equal(graph.enforce(found), found)
        for first, second in rules["excludes"][:2]:
            pairs = found[:, [first, second]].tolist()
            assert all(Fraction(a) + Fraction(b) <= 1 for a, b in pairs)


def test_a_lone_rule_is_met_halfway_and_nan_stays_visible():
    graph = LabelGraph([(0, 1)], [(2, 3)])
    found = graph.enforce(np.array([[0.75, 0.25, 1, 0.5, 0.3], [0, 1, np.nan, 1, 7]]))
    expected = [[0.5, 0.5, 0.75, 0.25, 0.3], [0, 1, np.nan, 1, 1]]
    np.testing.assert_array_equal(found, expected)


def test_rules_may_be_names_columns_a_dict_or_a_data_frame():
    expected = LabelGraph([(0, 1), (1, 2), (3, 2)], [(3, 1)])
    names = STATED["entails"]
    for entails in names, dict(names), pd.DataFrame(names), expected.pairs[:3]:
        graph = LabelGraph(entails, STATED["excludes"], np.array(NAMES))
        graph = LabelGraph(**pickle.loads(pickle.dumps(graph)).arguments())
        assert np.array_equal(graph.pairs, expected.pairs)
    assert LabelGraph([(7, 0)], labels=[7, 0]).pairs.tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (
            {"entails": [*STATED["entails"], ("sparrow", "fish")]},
            "'sparrow' can never apply: 'sparrow' entails 'bird'; 'sparrow' entails "
            "'fish'; 'bird' excludes 'fish'. ",
        ),
        ({"excludes": [(2, 0)]}, "'sparrow' entails 'bird' entails 'animal'; 'spa"),
        ({"excludes": [(3, 3)]}, "'fish' can never apply: 'fish' excludes 'fish'"),
        ({"excludes": [("bird", "cod")]}, r"`excludes\[0\]` names 'cod'"),
        ({"labels": None}, "'sparrow', which is not a column number"),
        ({"labels": None, "entails": [(0, -1)]}, "-1, which is not a column number"),
        ({"entails": ("bird", "animal")}, "Give a list of pairs"),
        ({"labels": [*NAMES, "fish"]}, "'fish' twice"),
        ({"labels": [*NAMES, "cod"]}, "for 5 labels, but there are 4 columns"),
    ],
)
def test_bad_rules(changes, expected):
    with pytest.raises(ValueError, match=expected):
        kc.reconcile(np.eye(4), kc.Relations(4, label_rules=STATED | changes))


def test_reconciling_equals_stating_the_rules_for_each_row(monkeypatch):
    monkeypatch.setattr(nearest, "_BATCH_ROWS", 3)
    for seed in range(24):
        random, rules, rows = np.random.default_rng(seed), random_rules(seed, 7), 8
        scores = random.random((rows, 7))
        scores = scores if seed % 3 else np.round(scores * 4) / 4
        y = LabelGraph(**rules).enforce(scores) > 0.5
        options = {"y": y, "labelled": np.arange(rows) == 7, "kind": "multi_label"}
        linked = random.integers(7, size=(2, 2, 4))
        between = dict(zip(rules, linked.tolist(), strict=True))
        spelled = {
            name: between[name] + [(r, r, *p) for r in range(rows) for p in pairs]
            for name, pairs in rules.items()
        }
        groups = [0, 0, 1, 2, 3, 4, 5, 6]
        once = kc.Relations(rows, groups, **between, label_rules=rules)
        found = kc.reconcile(scores, once, **options)
        expected = kc.reconcile(
            scores, kc.Relations(rows, groups, **spelled), **options
        )
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
        for each in count_breaks(found, once).values():
            assert not each.broken


def test_breaks_are_counted_and_broken_labels_named(monkeypatch):
    monkeypatch.setattr(nearest, "_BATCH_ROWS", 1)
    scores = np.array([[0, 0, 0, 0], [0.6, 0.4, 1, 0], [0, 1, 0.1, 0.9]])
    relations = kc.Relations(3, label_rules=STATED)
    found = count_breaks(scores, relations)["label_rules"]
    assert (found.checked, found.broken) == (12, 4)
    assert [rows.tolist() for rows, _ in found.worst] == [[2], [1]]
    with pytest.raises(ValueError, match="row 2 contradict"):
        kc.reconcile(scores, relations, y=scores > 0.5, labelled=[True, False, True])
    with pytest.raises(ValueError, match="need a yes/no in each column"):
        kc.reconcile(np.eye(4)[:3], relations, kind="single_label")
    assert fingerprint(relations.subset([0])) != fingerprint(kc.Relations(1))
