import numpy as np
import pytest
from scipy import optimize
from scipy.sparse import csgraph

import keras_constraints as kc


def random_case(seed, rows=40):
    """Groups, a long chain, a cycle, random edges and a zero vector."""
    random = np.random.default_rng(seed)
    order = random.permutation(rows)
    chain, cycle = order[: rows // 3], order[-4:]
    entails = np.concatenate(
        [
            np.column_stack([chain[:-1], chain[1:]]),
            np.column_stack([cycle, np.roll(cycle, 1)]),
            random.integers(rows, size=(rows // 5, 2)),
        ]
    )
    groups = np.where(random.random(rows) < 0.4, random.integers(5, size=rows), np.nan)
    embeddings = random.normal(size=(rows, 4)) * random.exponential(size=(rows, 1))
    embeddings[chain[0]] = 0
    return embeddings, kc.Relations(rows, groups, entails=entails), entails


@pytest.mark.parametrize("p", [1, 2, 3.5, np.inf])
@pytest.mark.parametrize("seed", range(12))
def test_the_result_is_feasible_and_projecting_again_changes_nothing(seed, p):
    embeddings, relations, entails = random_case(seed)
    before = embeddings.copy()
    projected = kc.project(embeddings, relations, p)
    for number in np.unique(relations.classes):
        assert not np.ptp(projected[relations.classes == number], axis=0).any()
    norms = np.linalg.norm(projected, p, axis=1)
    assert (norms[entails[:, 0]] >= norms[entails[:, 1]] - 1e-9).all()
    assert np.ptp(norms) > 0
    np.testing.assert_allclose(
        kc.project(projected, relations, p), projected, atol=1e-9
    )
    assert np.array_equal(embeddings, before)


@pytest.mark.parametrize("seed", range(12))
def test_feasible_input_is_left_alone(seed):
    random = np.random.default_rng(seed)
    groups = random.integers(15, size=40)
    embeddings = random.normal(size=(15, 4)).astype("float32")[groups]
    norms, pairs = np.abs(embeddings).sum(axis=1), random.integers(40, size=(120, 2))
    in_order = pairs[norms[pairs[:, 0]] >= norms[pairs[:, 1]]]
    projected = kc.project(embeddings, kc.Relations(40, groups, entails=in_order))
    assert projected.dtype == "float32"
    assert np.array_equal(projected, embeddings)


@pytest.mark.parametrize("seed", range(8))
def test_the_norms_are_those_of_a_general_solver(seed):
    embeddings, relations, entails = random_case(seed, rows=20)
    classes = relations.classes
    means = [embeddings[classes == c].mean(axis=0) for c in range(classes.max() + 1)]
    norms, weights = np.abs(means).sum(axis=1), np.bincount(classes)
    identity = np.eye(len(norms))
    order = identity[classes[entails[:, 0]]] - identity[classes[entails[:, 1]]]
    # Non-negative least squares on the dual of the weighted problem.
    multipliers = optimize.nnls((order / weights**0.5).T, -norms * weights**0.5)[0]
    expected = norms + multipliers @ order / weights
    found = np.abs(kc.project(embeddings, relations)).sum(axis=1)
    np.testing.assert_allclose(found, expected[classes], atol=1e-7)


@pytest.mark.parametrize(
    ("embeddings", "message"),
    [
        (np.ones((3, 2)), "describes 2 rows, but `embeddings` has 3"),
        (np.ones(2), r"shape \(2,\)"),
        ([[1.0], [np.nan]], "row 1 holds NaN"),
    ],
)
def test_bad_embeddings_are_refused(embeddings, message):
    with pytest.raises(ValueError, match=message):
        kc.project(embeddings, kc.Relations(2))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("edges", [60, 150, 400])
def test_acyclic_graphs_solved_in_batches_match_a_general_solver(
    seed, edges, monkeypatch
):
    for module in ("closure", "isotonic"):
        monkeypatch.setattr(f"keras_constraints.solvers.{module}.BATCH_NODES", 8)
    random = np.random.default_rng(seed)
    entails = np.sort(random.integers(120, size=(edges, 2)), axis=1)
    # Whole numbers make ties.
    norms = random.integers(1, 6, 120) if seed % 2 else random.exponential(size=120)
    order = np.eye(120)[entails[:, 0]] - np.eye(120)[entails[:, 1]]
    expected = norms + optimize.nnls(order.T, -norms)[0] @ order
    found = kc.project(norms[:, None], kc.Relations(120, entails=entails))
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-7)


def steps(distance, rows=2000):
    return np.arange(rows - distance)[:, None] + [0, distance]


@pytest.mark.parametrize(
    "entails",
    [[steps(1), steps(2)], [steps(1), steps(2), steps(3)], [steps(1)[::2], steps(2)]],
    ids=["shortcuts", "more shortcuts", "ladder"],
)
def test_long_thin_orders_need_no_maximum_flow(entails, monkeypatch):
    """On them, a flow's time would grow with the square of the rows."""
    monkeypatch.delattr(csgraph, "maximum_flow")
    random = np.random.default_rng(0)
    entails = random.permutation(2000)[np.concatenate(entails)]
    before = random.exponential(size=(2000, 1))
    after = kc.project(before, kc.Relations(2000, entails=entails))
    assert (after[entails[:, 0]] >= after[entails[:, 1]] - 1e-9).all()
    # A projection onto a cone is at right angles to the move.
    assert np.vdot(after, before - after) == pytest.approx(0, abs=1e-7)
    assert np.ptp(after) > 0
