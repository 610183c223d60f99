"""The layers that make one row's outputs agree. test_backends.py repeats this file."""

import keras
import numpy as np
import pytest
from keras import layers, ops
from label_problems import LABELS, extreme_scores, obeys, random_rules

import keras_constraints as kc

RULES = random_rules(4)
ON_TENSORFLOW = pytest.mark.skipif(
    keras.config.backend() != "tensorflow", reason="exports need TensorFlow"
)


def model_of(layer, width=LABELS):
    inputs = keras.Input((width,))
    return keras.Model(inputs, layer(inputs))


def deep_rules(count):
    """A chain too long for its paths to be listed, and a rival of its top."""
    chain = [(label, label + 1) for label in range(count - 2)]
    return {"entails": chain, "excludes": [(count - 2, count - 1)]}


def coarse_problem():
    random = np.random.default_rng(0)
    parents = random.integers(4, size=12)
    parts = (
        random.dirichlet(np.ones(12), 200),
        random.multinomial(4, [1 / 12] * 12, 200),
    )
    scores = np.concatenate([parts[0], parts[1] / 4, np.full((1, 12), 1 / 12)])
    return parents, scores.astype("float32")


@pytest.mark.parametrize("seed", [3, 4, 7])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_outputs_obey_exactly_and_then_stay(seed, dtype):
    rules, scores = random_rules(seed), ops.cast(extreme_scores(seed), dtype)
    layer = kc.LabelRules(**rules, dtype=dtype if "32" in dtype else f"mixed_{dtype}")
    found = ops.convert_to_numpy(layer(scores))
    assert found.dtype == "float32" and obeys(found, rules).all()
    assert np.array_equal(ops.convert_to_numpy(layer(found)), found)
    expected = layer.graph.enforce(ops.convert_to_numpy(ops.cast(scores, "float32")))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-37)


def test_a_saved_and_compiled_model_obeys_deep_rules_by_name(tmp_path):
    rules, names = deep_rules(300), [f"label {n}" for n in range(300)]
    named = {kind: np.take(names, pairs) for kind, pairs in rules.items()}
    model_of(kc.LabelRules(**named, labels=names), 300).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    model.compile(jit_compile=keras.config.backend() != "torch")
    scores = extreme_scores(0, 300)
    assert obeys(model.predict(scores, len(scores), verbose=0), rules).all()
    assert model.layers[-1].graph.labels == names


def test_cross_entropy_trains_the_weights_that_it_would_without_the_layer():
    random, trained = np.random.default_rng(0), []
    x, start = random.normal(size=(32, 5)), random.normal(size=(5, LABELS)) / 2
    rules = kc.LabelRules(**RULES)
    y = rules.graph.enforce(random.random((32, LABELS))) > 0.5
    for last in layers.Identity(), rules:
        model = keras.Sequential(
            [keras.Input((5,)), layers.Dense(LABELS, "sigmoid"), last]
        )
        model.layers[0].kernel.assign(start)
        model.compile(keras.optimizers.SGD(10.0), "binary_crossentropy")
        model.fit(x, y, epochs=3, verbose=0)
        trained.append(model.get_weights()[0])
    assert abs(trained[0] - start).max() > 0.1
    np.testing.assert_allclose(*trained, atol=1e-4)


def test_a_wrong_width_is_refused():
    with pytest.raises(ValueError, match="for 5 labels, but there are 3 columns"):
        model_of(kc.LabelRules([(0, 4)]), 3)


def test_fine_and_coarse_decisions_agree(tmp_path):
    parents, scores = coarse_problem()
    layer = kc.CoarseClasses(parents)
    model_of(layer, 12).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    fine, coarse = model.predict(scores, len(scores), verbose=0)
    assert np.array_equal(parents[fine.argmax(axis=1)], coarse.argmax(axis=1))
    np.testing.assert_allclose(fine @ np.eye(4)[parents], coarse, atol=1e-6)
    np.testing.assert_allclose(coarse.sum(axis=1), 1, atol=1e-6)
    sums = scores[:200] @ np.eye(4)[parents]
    assert np.array_equal(coarse[:200].argmax(axis=1), sums.argmax(axis=1))
    agreed = parents[scores[:200].argmax(axis=1)] == sums.argmax(axis=1)
    assert 0 < agreed.mean() < 1
    assert np.array_equal(fine[:200][agreed], scores[:200][agreed])


def test_a_coarse_label_alone_teaches_the_fine_classes():
    x, inputs = np.eye(2), keras.Input((2,))
    outputs = kc.CoarseClasses([0, 0, 1])(layers.Dense(3, "softmax")(inputs))
    model = keras.Model(inputs, outputs)
    loss = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    model.compile(keras.optimizers.SGD(2.0), [loss, loss])
    model.fit(x, (np.array([1, -1]), np.array([0, 1])), epochs=10, verbose=0)
    assert model.predict(x, verbose=0)[0].argmax(axis=1).tolist() == [1, 2]


@pytest.mark.parametrize("parents", [[], [0, -1], [0.5], ["a", "b"], {"a": "b"}])
def test_bad_parents(parents):
    with pytest.raises(ValueError, match="`parents` must list"):
        kc.CoarseClasses(parents)


@ON_TENSORFLOW
@pytest.mark.parametrize("form", ["tf_saved_model", "onnx"])
def test_exports_obey(form, tmp_path):
    if form == "onnx":
        pytest.importorskip("tf2onnx", reason="pip install tf2onnx")
        runtime = pytest.importorskip("onnxruntime", reason="pip install onnxruntime")

    def served(layer, scores):
        model, path = model_of(layer, scores.shape[1]), str(tmp_path / layer.name)
        model(scores)
        model.export(path, form, verbose=False)
        if form == "onnx":
            session = runtime.InferenceSession(path)
            return session.run(None, {session.get_inputs()[0].name: scores})
        import tensorflow as tf

        return [
            *map(np.array, tf.nest.flatten(tf.saved_model.load(path).serve(scores)))
        ]

    for rules, count in (RULES, LABELS), (deep_rules(300), 300):
        layer, scores = kc.LabelRules(**rules), extreme_scores(0, count)
        [found] = served(layer, scores)
        assert obeys(found, rules).all()
        np.testing.assert_allclose(found, layer(scores), rtol=0, atol=1e-37)
    parents, scores = coarse_problem()
    fine, coarse = served(kc.CoarseClasses(parents), scores)
    assert np.array_equal(parents[fine.argmax(axis=1)], coarse.argmax(axis=1))
