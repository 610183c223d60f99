import keras
import numpy as np
import pytest
import toys
from keras import layers

import keras_constraints as kc


def plain(scale=1.0):
    """The embedding is the input times `scale`, and the larger column wins."""
    parts = [layers.Rescaling(scale, name="code"), layers.Dense(2, use_bias=False)]
    model = keras.Sequential([keras.Input((2,)), *parts])
    model.set_weights([np.eye(2)])
    return model


X = np.array([[1, 0], [1, 0], [3, 0], [0, 4], [2, 0], [5, 0]], "float32")
RELATIONS = kc.Relations(6, equivalent=[(0, 1), (2, 3)], entails=[(4, 5), (4, 0)])


def test_an_unconstrained_model_against_figures_worked_out_separately():
    found = kc.audit(plain(), X, RELATIONS)
    equivalent, entails = found["equivalent"], found["entails"]
    assert (equivalent.count, equivalent.violation_rate) == (2, 0.5)
    assert equivalent.agreement == 0.5
    assert equivalent.worst == [((2, 3), pytest.approx(5 / 3.5))]
    assert entails.violation_rate == 0.5
    assert entails.mean_violation == pytest.approx(3 / 3.5 / 2)
    assert "50.0% of the pairs get one answer" in str(found)


def test_wide_embeddings_are_measured_in_pieces_and_no_pair_is_lost(monkeypatch):
    x = np.random.default_rng(0).normal(size=(1200, 4096)).astype("float32")
    parts = [layers.Identity(name="code"), layers.Dense(2)]
    model = keras.Sequential([keras.Input((4096,)), *parts])
    pieces, violation = [], kc.Equivalence.violation

    def watched(layer, first, second):
        pieces.append(len(first))
        return violation(layer, first, second)

    monkeypatch.setattr(kc.Equivalence, "violation", watched)
    relations = kc.Relations(1200, groups=np.arange(1200) // 2)
    found = kc.audit(model, x, relations, layer="code")["equivalent"]
    lengths = np.linalg.norm(x, axis=1).reshape(-1, 2).mean(axis=1)
    expected = np.linalg.norm(x[::2] - x[1::2], axis=1) / lengths
    assert max(pieces) < sum(pieces) == 600
    assert found.mean_violation == pytest.approx(expected.mean(), rel=1e-5)
    assert found.worst[0][0] == (2 * expected.argmax(), 2 * expected.argmax() + 1)


def test_shrinking_the_embeddings_hides_nothing_and_collapse_is_named():
    usual, small = (kc.audit(plain(s), X, RELATIONS, layer="code") for s in (1, 1e-4))
    assert small["equivalent"].mean_violation == pytest.approx(
        usual["equivalent"].mean_violation
    )
    assert small.within_class_share == pytest.approx(usual.within_class_share)
    assert not small.notes
    assert "collapsed" in str(kc.audit(plain(0.0), X, RELATIONS))


def test_agreement_is_judged_under_the_same_side_input():
    model, images = toys.with_side_input()
    x, _, relations = toys.problem()
    found = kc.audit(
        model, (100 * images, np.repeat(x[::4], 4, 0)), relations, layer="code"
    )
    assert found["equivalent"].agreement == 1
    assert "operations: not measured" in str(found)


def test_rounded_accuracy_needs_every_output_right():
    metric = kc.RoundedAccuracy()
    metric.update_state(
        [[1, 0], [1, 0], [-7, 3]], [[0.6, 0.4], [0.9, 0.8], [-6.6, 3.4]], [1, 2, 1]
    )
    assert metric.result() == 0.5


@pytest.mark.parametrize("functional", [False, True])
def test_one_logit_is_judged_by_its_sign_however_often_it_is_audited(functional):
    one = keras.initializers.Identity()
    stack = [keras.layers.Dense(1, kernel_initializer=one) for _ in range(2)]
    start = keras.Input((1,))
    model = (
        keras.Model(start, stack[1](stack[0](start)))
        if functional
        else keras.Sequential([start, *stack])
    )
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    x, relations = np.array([[1.0], [9], [-3], [3]]), kc.Relations(4, [0, 0, 1, 1])
    for _ in range(2):
        assert kc.audit(model, x, relations)["equivalent"].agreement == 0.5


def test_a_nan_is_traced_to_its_own_row_and_not_its_place_in_a_batch():
    x = np.ones((8, 2), "float32")
    x[5, 1] = np.nan
    model = keras.Sequential([*plain().layers, layers.Softmax()])
    model(x)
    with pytest.raises(ValueError, match="embedding of row 5 holds NaN"):
        kc.audit(model, x, kc.Relations(8, groups=[0, 0, 1, 1] * 2), layer="code")
