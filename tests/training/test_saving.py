import json

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc
from keras_constraints.models import pinned_encoder


def test_a_keras_file_continues_training_in_a_fresh_process(tmp_path):
    x, y, relations = toys.problem()
    model = toys.model(toys.every_constraint())
    model.fit(x, y, relations=relations, epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    model.fit(x, y, relations=relations, seed=1, verbose=0)
    weights, epochs = toys.in_fresh_process(
        f"""
import keras_constraints
assert "tensorflow" not in sys.modules
import keras
model = keras.saving.load_model(sys.argv[1])
sys.path.append({str(toys.__file__).removesuffix("toys.py")!r})
import processes, toys
processes.make_graphs_quickly()  # Optimized graphs would round differently.
x, y, relations = toys.problem()
again = keras.saving.load_model(sys.argv[1])
model.fit(x, y, relations=relations, seed=1, verbose=0)
history = again.distill(x, relations=relations, epochs=1, verbose=0)
result = [w.tolist() for w in model.get_weights()], history.epoch
""",
        tmp_path / "model.keras",
    )
    assert weights == [weight.tolist() for weight in model.get_weights()]
    assert epochs == [2]


def test_a_newer_format_is_refused():
    config = {**toys.model().get_config(), "format_version": 3}
    with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
        kc.ConstrainedModel.from_config(config)


def test_a_reloaded_text_model_exports_for_tensorflow_alone(tmp_path):
    model, texts, y, relations = toys.text_problem()
    model.fit(texts, y, relations=relations, epochs=3, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.export(tmp_path / "plain", verbose=False)
    loaded.export(tmp_path / "both", verbose=False, return_embedding=True)
    scores, single, embeddings = toys.in_fresh_process(
        toys.WITHOUT_LIBRARY
        + """
plain, both = (tf.saved_model.load(sys.argv[1] + name) for name in ("/plain", "/both"))
texts = tf.constant(json.loads(sys.argv[2]))
served = both.signatures["serving_default"](text=texts)
outputs = plain.serve(texts), both.serve(texts[4:5])["output"], served["embedding"]
result = [output.numpy().tolist() for output in outputs]
""",
        tmp_path,
        json.dumps(texts),
    )
    np.testing.assert_allclose(scores, model.predict(texts, verbose=0), atol=1e-6)
    np.testing.assert_allclose(single, scores[4:5], atol=1e-6)
    np.testing.assert_allclose(embeddings, model.encoder(tf.constant(texts)), atol=1e-6)


@pytest.mark.parametrize("by_name", [False, True])
def test_the_export_takes_side_inputs_in_the_form_they_were_fed(tmp_path, by_name):
    x, y, relations = toys.problem()
    plain, images = toys.with_side_input()
    inputs = {"x": x, "image": images} if by_name else [images, x]
    model = toys.compiled(
        kc.ConstrainedModel.from_model(plain, "code", toys.every_constraint())
    )
    model.fit(inputs, y, relations=relations, verbose=0)
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(served.serve(inputs), plain([images, x]), atol=1e-6)
    assert len(served.variables) == len(plain.weights)


@keras.saving.register_keras_serializable("tests")
class MeanOfWords(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.words = layers.Embedding(9, toys.WIDTH)

    def build(self, shape):
        self.words.build(shape)

    def call(self, tokens):
        return keras.ops.mean(self.words(tokens), axis=1)


def test_a_subclassed_encoder_and_a_bare_layer_as_head(tmp_path):
    _, y, relations = toys.problem()
    tokens = np.random.default_rng(0).integers(9, size=(toys.ROWS, 5))
    model = kc.ConstrainedModel(
        MeanOfWords(), layers.Dense(3, "softmax"), [kc.Equivalence()]
    )
    toys.compiled(model).fit(tokens, y, relations=relations, verbose=0)
    model.distill(tokens, relations=relations, from_scratch=True, epochs=1, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    loaded.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    np.testing.assert_allclose(served.serve(tokens[:3]), model(tokens[:3]), atol=1e-6)
    assert (
        kc.audit(loaded.pin(tokens, relations), tokens, relations)[
            "equivalent"
        ].max_violation
        == 0
    )


def test_a_pinned_savedmodel_has_no_violations_among_known_rows(tmp_path):
    model, texts, y, relations = toys.text_problem()
    model.fit(texts, y, relations=relations, verbose=0)
    shorter, longer = sorted(
        [4, 2], key=lambda row: np.abs(model.encoder(tf.constant(texts))[row]).sum()
    )
    relations = kc.Relations(6, relations.classes, entails=[(shorter, longer)])
    before = kc.audit(model, texts, relations)
    assert before["equivalent"].violation_rate == before["entails"].violation_rate == 1
    model.pin(texts, relations).save(tmp_path / "pinned.keras")
    pinned = keras.saving.load_model(tmp_path / "pinned.keras")
    assert pinned.evaluate(texts, y, verbose=0, return_dict=True).keys() == {
        "loss",
        "accuracy",
    }
    pinned.export(tmp_path / "served", verbose=False, return_embedding=True)
    asked = [*texts, "red apple ", "green plum"]
    served = toys.in_fresh_process(
        toys.WITHOUT_LIBRARY
        + """
model = tf.saved_model.load(sys.argv[1])
outputs = model.serve(tf.constant(json.loads(sys.argv[2])))
result = {name: output.numpy().tolist() for name, output in outputs.items()}
""",
        tmp_path / "served",
        json.dumps(asked),
    )
    for values in served.values():
        assert values[0] == values[1]
        assert values[2] == values[3]
    norms = np.abs(served["embedding"]).sum(axis=1)
    assert norms[shorter] >= norms[longer] * (1 - 1e-6)
    unpinned = model.encoder(tf.constant(asked)).numpy()
    np.testing.assert_allclose(
        served["embedding"][:6], kc.project(unpinned[:6], relations), atol=1e-6
    )
    np.testing.assert_allclose(served["embedding"][5:], unpinned[5:], atol=1e-7)


def test_pinning_numbers_with_side_inputs_and_cycles():
    x, y, relations = toys.problem()
    plain, images = toys.with_side_input()
    model = toys.compiled(
        kc.ConstrainedModel.from_model(
            plain, "code", [kc.Equivalence(), kc.Entailment()]
        )
    )
    pinned = model.pin((images, x.astype("float64")), relations)
    found = kc.audit(pinned, (images, x), relations)
    assert found["equivalent"].max_violation == found["entails"].violation_rate == 0
    assert found["equivalent"].agreement == 1
    nearby = np.nextafter(x, np.inf)
    np.testing.assert_allclose(
        pinned([images, nearby]), plain([images, nearby]), atol=1e-6
    )
    with pytest.raises(ValueError, match="inference only"):
        pinned.fit((images, x), y)


@pytest.mark.parametrize(
    "rows",
    [
        [["a,b", "c"], ["a", "b,c"], ["a\nb", "c"], ["", "a,b,c"]],
        [[1, 23], [12, 3], [123, 0]],
    ],
)
def test_different_inputs_never_share_a_key(rows):
    assert len(set(pinned_encoder._keys(tf.constant(rows)).numpy())) == len(rows)


def test_half_spaces_load_into_a_model_that_has_not_seen_the_relations(tmp_path):
    x, y, relations = toys.problem()
    model = toys.model([kc.Operations()])
    model.fit(x, y, relations=relations, verbose=0)
    model.save_weights(tmp_path / "m.weights.h5")
    fresh = kc.ConstrainedModel(*toys.parts(seed=1), [kc.Operations()])
    fresh(x)
    fresh.load_weights(tmp_path / "m.weights.h5")
    toys.compiled(fresh, optimizer=keras.optimizers.SGD(0.0))
    fresh.fit(x, y, relations=relations, verbose=0)
    assert toys.same_weights(fresh.constraints[0], model.constraints[0])


def test_a_model_that_was_cut_still_saves(tmp_path):
    plain, images = toys.with_side_input()
    x = [images, toys.problem()[0]]
    wrapped = [kc.ConstrainedModel.from_model(plain, "code") for _ in range(2)]
    for model in (plain, *wrapped):
        expected = model(x)
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        np.testing.assert_array_equal(loaded(x), expected)


def test_load_weights_works_on_a_model_that_was_never_called(tmp_path):
    def make(seed):
        head = keras.layers.Dense(toys.CLASSES, "softmax")
        return kc.ConstrainedModel(toys.parts(seed)[0], head, toys.every_constraint())

    (x, y, relations), path = toys.problem(), tmp_path / "model.weights.h5"
    trained, fresh = toys.compiled(make(0)), make(1)
    trained.fit(x, y, relations=relations, verbose=0)
    trained.save_weights(path)
    fresh.load_weights(path)
    np.testing.assert_array_equal(fresh(x), trained(x))
    undeclared = kc.ConstrainedModel(keras.layers.Dense(toys.WIDTH), fresh.head)
    with pytest.raises(ValueError, match="Call the model on one batch first"):
        undeclared.load_weights(path)
