"""The fast way through the model must give what its layers give."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_constraints as kc
from gqa.network import butd, objective
from gqa.network.fast import FastModel, answer, project
from gqa.predicting import batches_by_image

pytestmark = pytest.mark.filterwarnings("ignore:Layer 'gru'", "ignore:After projection")

ROWS, IMAGES, ANSWERS = 70, 6, 5
RANDOM = np.random.default_rng(0)
# Three words make many questions begin alike. Some are empty, and some have gaps.
TOKENS = RANDOM.integers(4, size=(ROWS, 6), dtype="int32")
TOKENS[np.arange(6) >= RANDOM.integers(7, size=(ROWS, 1))] = 0
REGIONS = RANDOM.normal(size=(IMAGES, 4, 3)).astype("float32")
REGIONS[0, 2:] = 0
INDEX = RANDOM.integers(IMAGES - 1, size=ROWS, dtype="int32")
LABELS = RANDOM.integers(ANSWERS, size=ROWS)


def parts():
    keras.utils.set_random_seed(0)
    both = butd.build_encoder(4, 3, 8), butd.build_head(8, 3, ANSWERS)
    random = np.random.default_rng(0)
    for part in both:
        part.set_weights([random.normal(0, 0.7, w.shape) for w in part.weights])
    return both


def test_scores_attention_and_gradients_match_the_layers():
    encoder, head = parts()
    fast, weights = FastModel(encoder, head), [*encoder.weights, *head.weights]

    def with_gradients(outputs_of):
        with tf.GradientTape() as tape:
            outputs = outputs_of()
            loss = objective.summed_binary_crossentropy(LABELS, outputs[0])
        return [*outputs, *map(tf.convert_to_tensor, tape.gradient(loss, weights))]

    plain = butd.with_attention(head)
    expected = with_gradients(
        lambda: plain([encoder(TOKENS), tf.constant(REGIONS[INDEX])])
    )
    found = tf.function(with_gradients, autograph=False)(
        lambda: answer(
            head,
            fast.call_encoder(TOKENS),
            fast.prepare_side_input(tf.constant(REGIONS)),
            INDEX,
        )
    )
    for first, second in zip(found, expected, strict=True):
        assert np.ptp(second) > 1e-2
        np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-4)
    empty = tf.function(fast.call_encoder, autograph=False)(TOKENS * 0)
    np.testing.assert_array_equal(empty, np.zeros((ROWS, 8)))


@pytest.mark.parametrize("switch", [None, "flag", "determinism"])
def test_xla_is_left_out_where_it_is_switched_off(switch, monkeypatch):
    if switch == "flag":
        monkeypatch.setenv("TF_XLA_FLAGS", "--tf_xla_auto_jit=-1")
    if switch == "determinism":
        # The public switch cannot be turned off again.
        config = sys.modules["tensorflow.python.framework.config"]
        monkeypatch.setattr(config, "is_op_determinism_enabled", lambda: True)
    model = kc.ConstrainedModel(*parts())

    def gradients():
        questions, head = tf.ones((ROWS, 8)), model.head
        with tf.GradientTape() as tape:
            tape.watch(questions)
            images = project(head, tf.constant(REGIONS))
            seen, _ = answer(head, questions, images, tf.constant(INDEX))
        return tape.gradient(seen, questions)

    graph = tf.function(gradients, autograph=False).get_concrete_function().graph
    functions = graph.as_graph_def().library.function
    compiled = [f for f in functions if f.attr["_XlaMustCompile"].b]
    assert len(compiled) == (0 if switch else 2)
    objective.compile_model(model, keras.optimizers.Adam(), 2)
    assert model.jit_compile == (not switch)


def test_both_phases_train_to_the_same_weights_with_it_and_without():
    x = TOKENS, kc.SharedArray(REGIONS, INDEX)
    groups = [row // 2 if row < 20 else None for row in range(ROWS)]
    relations = kc.Relations(ROWS, groups=groups, entails=[(30, 31), (32, 0)])
    arguments = {"relations": relations, "batch_by": INDEX, "seed": 0, "verbose": 0}
    results = []
    for kind in (FastModel, kc.ConstrainedModel):
        constraints = [kc.Equivalence(), kc.Entailment()]
        model = kind(*parts(), constraints, agreement_weight=ANSWERS)
        objective.compile_model(model, keras.optimizers.SGD(0.05), 1)
        first = model.fit(x, LABELS, validation_data=(x, LABELS), **arguments).history
        second = model.distill(x, LABELS, epochs=1, **arguments).history
        losses = [
            first["agreement_loss"],
            first["val_loss"],
            second["output_match_loss"],
        ]
        results.append([*losses, *model.get_weights(), model.predict(x, verbose=0)])
    for found, expected in zip(*results, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-5)


def test_it_is_saved_as_a_plain_model_with_its_optimizer(tmp_path):
    x = TOKENS, kc.SharedArray(REGIONS, INDEX)
    model = FastModel(*parts(), [kc.Equivalence()])
    objective.compile_model(model, keras.optimizers.Adam(), 1)
    model.fit(x, LABELS, relations=kc.Relations(ROWS, groups=INDEX), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded) is kc.ConstrainedModel
    assert loaded.get_config()["trained"] == pytest.approx((1, 3, 0.001))
    both = [[*m.weights, *m.optimizer.variables] for m in (loaded, model)]
    for found, expected in zip(*both, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("counts", [[5000, 1, 2], [1] * 200, [190] * 30, [1]])
def test_batches_for_prediction_cover_each_row_once_and_stay_small(counts):
    images = np.array([f"n{n}" for n in range(len(counts))], object).repeat(counts)
    batches = list(batches_by_image(images))
    covered = np.concatenate([np.arange(len(images))[rows] for rows, *_ in batches])
    assert covered.tolist() == list(range(len(images)))
    for rows, distinct, index in batches:
        assert distinct[index].tolist() == images[rows].tolist()
        assert len(index) <= 2048 and len(distinct) <= 64
