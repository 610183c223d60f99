import numpy as np
import pytest
import tensorflow as tf

import keras_constraints as kc


def rows(*values):
    return np.array(values, "float32")


def half_spaces(kernel, **arguments):
    layer = kc.Operations(names=range(len(kernel[0])), **arguments)
    layer(np.zeros((1, len(kernel)), "float32"))
    layer.set_weights([rows(*kernel), np.zeros(len(kernel[0]))])
    return layer


def test_entailment_with_a_margin_and_in_reverse():
    output = kc.Entailment(margin=1)(
        rows([2], [2], [9]),
        rows([2], [2], [1]),
        reverse=np.array([0, 1, 0]),
        training=True,
    )
    np.testing.assert_allclose(output, [[2.5], [1.5], [9]])


def test_the_operations_projection_passes_gradients_as_the_identity():
    layer, point = (
        half_spaces([[3, 1], [1, -2]], step_size=0.5),
        tf.Variable([[1.0, 2.0]]),
    )
    with tf.GradientTape(persistent=True) as tape:
        output = layer(tf.identity(point), rows([0, 1]), training=True)
    assert not np.allclose(output, point)
    np.testing.assert_allclose(tape.jacobian(output, point)[0, :, 0], np.eye(2))


def test_converging_finds_the_nearest_point_inside_by_the_margin():
    layer = half_spaces([[2, 0], [0, 5]], converge=True, margin=0.5)
    output = layer(
        rows([-3, 4], [-3, 4], [1, -1]), rows([1, 0], [1, -1], [1, 0]), training=True
    )
    np.testing.assert_allclose(output, [[0.5, -0.5], [0.5, 4], [1, -1]], atol=1e-3)


def test_with_partial_annotations_absent_means_unknown():
    point, tags = rows([9, 9]), rows([1, 0])
    full, partial = (half_spaces(np.eye(2), partial=flag) for flag in (False, True))
    assert full.violation(point, tags) == 1
    assert partial.violation(point, tags) == 0
    assert partial.penalty(point, tags) < 1e-3 < full.penalty(point, tags)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        (kc.Equivalence, {"weight": -1}),
        (kc.Entailment, {"p": 0}),
        (kc.Operations, {"steps": -2}),
    ],
)
def test_bad_settings_are_named(kind, arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        kind(**arguments)
