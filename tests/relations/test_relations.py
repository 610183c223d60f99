import tracemalloc

import numpy as np
import pandas as pd
import pytest

import keras_constraints as kc
from keras_constraints.relations.sampling import PartnerSampler


def test_groups_and_pairs_merge_and_empty_cells_are_no_group():
    groups = ["a", "a", "b", "b", None, "", np.nan, None, "NA", "NA"]
    classes = kc.Relations(10, groups=groups, equivalent=[(1, 2)]).classes
    assert classes.tolist() == [0, 0, 0, 0, 1, 2, 3, 4, 5, 5]


@pytest.mark.parametrize(
    "form",
    [list, np.array, pd.Series, np.float32, lambda ids: np.array(ids).astype(str)],
)
@pytest.mark.parametrize("confidence", [None, 0.9])
def test_minus_one_is_no_group(form, confidence):
    relations = kc.Relations(5, groups=form([7, 7, -1, -1, -1]), confidence=confidence)
    assert relations.summary().largest_groups == [2]


@pytest.mark.parametrize(
    ("labels", "conflicts"),
    [
        ([0, -1, 0], 0),
        (np.array([2.0, -1, np.nan]), 0),
        (pd.Series(["cat", -1, "cat"], [5, 6, 7]), 0),
        (np.array([[0], [-1], [0]]), 0),
        (np.array([[0, 1], [-1, -1], [0, 1]]), 0),
        ([1, -1, 1], 1),
        ([-2, -1, -2], 1),
        ([0.5, -1, 0.5], 1),
    ],
)
def test_no_label_conflicts_with_no_other(labels, conflicts):
    summary = kc.Relations(3, groups=["a"] * 3).summary(labels)
    assert summary.num_label_conflicts == conflicts


def test_a_huge_group_does_not_become_pairs():
    tracemalloc.start()
    relations = kc.Relations(100_000, groups=np.zeros(100_000, int))
    rows = np.arange(100_000)
    sampler = PartnerSampler(relations, np.ones(100_000, bool))
    partners, present, _ = sampler.draw("equivalent", rows, np.random.default_rng(0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
    assert present.all()
    assert (partners != rows).all()
    assert "100000 of the 100000 rows" in relations.summary().warnings[0]


def test_partners_are_uniform_and_unlabelled_premises_are_drawn_in_reverse():
    relations = kc.Relations(6, [1, 1, 1, 1, None, None], entails=[(0, 4), (5, 1)])
    sampler = PartnerSampler(relations, visited=np.arange(6) != 5)
    random = np.random.default_rng(0)
    drawn = sampler.draw("equivalent", np.zeros(3000, int), random)[0]
    np.testing.assert_allclose(np.bincount(drawn), [0, 1000, 1000, 1000], atol=100)
    partners, present, reverse = sampler.draw("entails", np.arange(3), random)
    assert partners.tolist() == [4, 5, 2]
    assert present.tolist() == [True, True, False]
    assert reverse.tolist() == [False, True, False]


def test_the_summary_has_coverage_sizes_cycles_and_conflicts():
    relations = kc.Relations(
        8,
        groups=[*"aaabb", None, None, None],
        entails=[(0, 3), (4, 1), (5, 6), (5, 6)],
        operations=[["add"], [], *[None] * 6],
    )
    summary = relations.summary(["x", None, "y", "z", "z", "x", "y", None])
    assert summary.coverage == {
        "equivalent": 5 / 8,
        "entails": 6 / 8,
        "operations": 2 / 8,
    }
    assert summary.largest_groups == [3, 2]
    assert (summary.num_entailments, summary.num_cycles) == (3, 1)
    assert summary.label_conflicts == [(0, 2)]
    assert "rows 0 and 2" in str(summary)


def test_a_subset_is_renumbered():
    relations = kc.Relations(5, equivalent=[(0, 1), (1, 2)], entails=[(4, 0), (3, 1)])
    subset = relations.subset([4, 2, 0])
    assert subset.classes[1] == subset.classes[2] != subset.classes[0]
    assert subset.pairs["entails"].tolist() == [[0, 2]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"entails": [(0, 1), (2, 7)]}, r"entails\[1\]` names row 7"),
        ({"equivalent": [(-1, 0)]}, "names row -1"),
        ({"equivalent": [(0, 1, 2)]}, r"is \(0, 1, 2\)"),
        ({"entails": np.zeros((2, 3), int)}, r"shape \(2, 3\)"),
        ({"entails": [("a", "b")]}, "integer row positions.*'a'"),
        ({"groups": [1, 2]}, "2 entries, but there are 3 rows"),
        ({"operations": ["add", None, None]}, r"operations\[0\]` is 'add'"),
        ({"pairs": {"entails": []}}, "Pass it as `entails=`"),
    ],
)
def test_bad_relations_are_refused_with_the_value(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        kc.Relations(3, **arguments)


def test_a_lazy_array_checks_what_it_fetches():
    with pytest.raises(ValueError, match=r"shape \(2, 3\).*returned \(2,\)"):
        kc.LazyArray((5, 3), "float32", lambda rows: rows)[:2]
