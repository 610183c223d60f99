"""`kc.text_encoder` under Keras's and TensorFlow's settings."""

import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys

import keras_constraints as kc
from keras_constraints.classification.optimizer import FusedAdam

TEXTS = ["red apple", "apple, red", "grüne Birne", ""]


def test_it_trains_under_mixed_precision(mixed_float16):
    encoder = kc.text_encoder(TEXTS, toys.WIDTH)
    model = toys.compiled(kc.ConstrainedModel(encoder, toys.parts()[1]))
    history = model.fit(TEXTS, np.array([0, 0, 1, 2]), epochs=8, verbose=0).history
    assert history["loss"][-1] < history["loss"][0] - 0.05
    assert encoder(tf.constant(TEXTS)).dtype == "float16"


def test_training_has_the_gradient_of_inference_and_takes_an_empty_batch():
    bag = kc.text_encoder(TEXTS, 3).layers[1]
    bag.dropout, gradients = 0.0, []
    for training in True, False:
        with tf.GradientTape() as tape:
            loss = tf.square(bag(tf.constant(TEXTS), training=training))
        gradients.append(tape.gradient(loss, bag.kernel))
        assert bag(tf.constant([], tf.string), training=training).shape == (0, 3)
    assert np.any(gradients[0])
    np.testing.assert_allclose(*gradients, atol=1e-7)


def test_remembered_counts_serve_only_their_own_texts_and_vocabulary():
    bag, other = (kc.text_encoder(t, 3).layers[1] for t in (["ab", "", "ab"], ["cd"]))
    bag.dropout = 0.0
    for weights in bag.get_weights(), other.get_weights():
        bag.set_weights(weights)
        for texts in map(tf.constant, (["", "ab", "ab"], ["ab", "cd", "b"])):
            np.testing.assert_allclose(bag(texts, training=True), bag(texts), atol=1e-7)


def test_the_fused_optimizer_is_adam():
    results = []
    for optimizer in keras.optimizers.Adam(0.1), FusedAdam(0.1):
        results.append(keras.Variable([1.0, 2.0]))
        for gradient in [1.0, -3.0], [0.5, 0.0]:
            optimizer.apply([tf.constant(gradient)], results[-1:])
    np.testing.assert_allclose(*results, 1e-5)


def test_with_a_gpu_it_avoids_what_op_determinism_refuses(monkeypatch):
    encoder = kc.text_encoder(TEXTS, 3)

    def results():
        with tf.GradientTape() as tape:
            embeddings = encoder(tf.constant(TEXTS))
        gradients = tape.gradient(embeddings, encoder.trainable_weights)
        return [embeddings, *map(tf.convert_to_tensor, gradients)]

    expected = results()
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: [kind])
    traced = tf.function(results, autograph=False).get_concrete_function()
    refused = "SparseTensorDenseMatMul", "Bincount", "DenseBincount"
    operations = traced.graph.get_operations()
    assert [o for o in operations if o.type in refused and "CPU" not in o.device] == []
    for first, second in zip(traced(), expected, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.fixture
def converter(monkeypatch):
    """Stands in for tf2onnx, which writes a file whatever it could not convert."""

    class ValidationError(Exception):
        pass

    def from_function(function, signature, opset, output_path):
        operations = function.get_concrete_function().graph.get_operations()
        with tf.io.gfile.GFile(str(output_path), "w") as file:
            file.write(" ".join(operation.type for operation in operations))

    def check_model(path):
        with tf.io.gfile.GFile(path) as file:
            if "StringSplit" in file.read():
                raise ValidationError("No Op registered for StringSplit\n\ncontext")

    convert = SimpleNamespace(from_function=from_function)
    checker = SimpleNamespace(check_model=check_model, ValidationError=ValidationError)
    tf2onnx = SimpleNamespace(__version__="1.17.0", convert=convert)
    monkeypatch.setattr("keras.src.utils.module_utils.tf2onnx.module", tf2onnx)
    monkeypatch.setitem(sys.modules, "onnx", SimpleNamespace(checker=checker))


def test_onnx_is_valid_or_refused(converter, tmp_path):
    path, encoder = tmp_path / "model.onnx", kc.text_encoder(TEXTS, toys.WIDTH)
    encoder(tf.constant(TEXTS))
    toys.model().export(path, "onnx", verbose=False)
    valid = path.read_text()
    assert "MatMul" in valid
    with pytest.raises(ValueError, match="ONNX lacks the string operations"):
        encoder.export(tmp_path / "encoder.onnx", "onnx")
    with pytest.raises(ValueError, match=r"for StringSplit\. Export it with"):
        toys.text_problem()[0].export(path, "onnx")
    assert [file.read_text() for file in tmp_path.iterdir()] == [valid]


@pytest.mark.parametrize("row", [0, 2])
def test_a_missing_text_is_named(row):
    model, texts, y, relations = toys.text_problem()
    texts[row] = float("nan")
    for call in (
        kc.text_encoder,
        model.predict,
        lambda x: model.predict(np.array(x, object)),
        lambda x: model.fit(x, y),
        lambda x: model.fit(x, y, relations=relations),
    ):
        with pytest.raises(TypeError, match=rf"Row {row} of `\w+` holds nan"):
            call(texts)
