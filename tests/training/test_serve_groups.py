"""The endpoint `serve_groups`, and the names of a SavedModel's inputs."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, losses
from scipy.special import expit, softmax

import keras_constraints as kc
from keras_constraints.models.outputs import BINARY, CATEGORICAL, Output
from keras_constraints.models.pooling import pool_groups

GROUPS = ["a", "", "é", "a", "", "é", "a", "lone"]
RELATIONS = kc.Relations(len(GROUPS), groups=GROUPS)
ALONE = [1, 4, 7]
X = np.random.default_rng(0).normal(0, 3, (len(GROUPS), 4)).astype("float32")


def exported(model, folder, **options):
    model.export(folder, verbose=False, **options)
    return tf.saved_model.load(folder)


def input_names(served, signature):
    return sorted(served.signatures[signature].structured_input_signature[1])


@pytest.mark.parametrize("return_embedding", [False, True])
def test_each_output_is_pooled_as_its_kind_is_reconciled(tmp_path, return_embedding):
    keras.utils.set_random_seed(0)
    x = keras.Input((4,), name="x")
    code = layers.Dense(5, name="code")(x)
    # Not in the alphabetical order in which a dict is flattened.
    kinds = {
        "topic": (losses.CategoricalCrossentropy(True), "single_label"),
        "flags": (losses.BinaryCrossentropy(True), "multi_label"),
        "price": ("mse", "regression"),
    }
    plain = keras.Model(x, [layers.Dense(3, name=name)(code) for name in kinds])
    model = kc.ConstrainedModel.from_model(plain, "code")
    model.compile("adam", [loss for loss, _ in kinds.values()])
    served = exported(model, tmp_path, return_embedding=return_embedding)
    alone, pooled = served.serve(X), served.serve_groups(X, GROUPS)
    if return_embedding:
        means = kc.reconcile(alone["embedding"], RELATIONS, kind="regression")
        np.testing.assert_allclose(pooled["embedding"], means, atol=1e-6)
        alone, pooled = ([found[name] for name in kinds] for found in (alone, pooled))
    activations = (lambda logits: softmax(logits, axis=1)), expit, np.asarray
    for before, after, activation, (_, kind) in zip(
        alone, pooled, activations, kinds.values(), strict=True
    ):
        before, after = before.numpy(), after.numpy()
        expected = kc.reconcile(activation(before), RELATIONS, kind=kind)
        np.testing.assert_allclose(activation(after), expected, atol=1e-6)
        np.testing.assert_array_equal(after[ALONE], before[ALONE])
    assert input_names(served, "serving_default") == ["x"]
    assert input_names(served, "serve_groups") == ["groups", "x"]


@pytest.mark.parametrize("kind", [CATEGORICAL, BINARY])
def test_extreme_and_masked_logits_are_pooled_without_nan(kind):
    logits = tf.constant([[2000.0, -2000, -np.inf]] * 2)
    pooled = pool_groups(logits, tf.constant(["a", "a"]), Output(kind, True))
    expected = logits - 2000 * (kind == CATEGORICAL)
    np.testing.assert_allclose(pooled, expected)


def test_any_shape_is_pooled_and_whole_numbers_stay():
    groups, cube = tf.constant(["a", "", "a"]), np.arange(24.0).reshape(3, 2, 4)
    expected = np.stack([cube[1]] * 3)
    np.testing.assert_array_equal(pool_groups(tf.constant(cube), groups), expected)
    assert pool_groups(tf.constant([1.0, 5, 2]), groups).numpy().tolist() == [
        1.5,
        5,
        1.5,
    ]
    assert pool_groups(tf.constant([1, 5, 2]), groups).numpy().tolist() == [1, 5, 2]
    with pytest.raises(tf.errors.InvalidArgumentError):
        pool_groups(tf.constant(cube), groups[:1])


@pytest.mark.parametrize("names", [["x"], ["x", "image"]])
def test_a_functional_models_inputs_are_served_by_name(names, tmp_path):
    inputs = [keras.Input((4,), name=name) for name in names]
    code = layers.Dense(4, name="code")(inputs[0])
    whole = keras.Model(inputs, layers.Dense(1)(sum(inputs[1:], code)))
    model = kc.ConstrainedModel.from_model(whole, "code")
    model([X] * len(names))
    assert input_names(exported(model, tmp_path), "serving_default") == sorted(names)


def test_awkward_input_names_are_served(tmp_path):
    inputs = [keras.Input((4,), name=name) for name in ("my text", "groups")]
    encoder = keras.Model(inputs, layers.Add()(inputs))
    model = kc.ConstrainedModel(encoder, layers.Dense(1))
    model([X, X])
    served = exported(model, tmp_path)
    assert input_names(served, "serve_groups") == ["groups", "groups_", "my_text"]
