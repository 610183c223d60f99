"""Keras's arguments, callbacks and files work with relations as they do without."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys

import keras_constraints as kc
from keras_constraints.keras_internals import inner_optimizer

X, Y, RELATIONS = toys.problem()
COMMON = {"relations": RELATIONS, "batch_size": 8, "seed": 0, "verbose": 0}


def test_a_class_weights_key_may_be_text():
    models = [toys.model() for _ in range(3)]
    for model, weights in zip(models, [{"0": 10}, {0: 10}, None], strict=True):
        model.fit(X, Y, class_weight=weights, **COMMON)
    assert toys.same_weights(*models[:2]) and not toys.same_weights(*models[1:], 1e-3)


def highest_rate_of_phase_2(model):
    rates = []

    class Watch(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            rates.append(float(inner_optimizer(self.model.optimizer).learning_rate))

    model.distill(X, Y, epochs=1, callbacks=[Watch()], **COMMON)
    return max(rates)


def test_phase_2_peaks_at_a_tenth_of_a_schedulers_highest_rate(tmp_path):
    model = toys.model()
    falling = keras.callbacks.LearningRateScheduler(lambda e: 0.01 / 10.0**e)
    model.fit(X, Y, epochs=4, callbacks=[falling], **COMMON)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert highest_rate_of_phase_2(model) == pytest.approx(1e-3)


def test_so_it_does_under_gradient_accumulation():
    rising = keras.optimizers.schedules.PolynomialDecay(0.0, 12, 0.01)
    model = toys.model(
        optimizer=keras.optimizers.SGD(rising, gradient_accumulation_steps=2)
    )
    model.fit(X, Y, epochs=2, **COMMON)
    assert highest_rate_of_phase_2(model) == pytest.approx(1e-3)


def test_distill_refuses_backup_and_restore(tmp_path):
    backup = keras.callbacks.BackupAndRestore(tmp_path)
    with pytest.raises(ValueError, match=r"kc\.Checkpoint"):
        toys.model().distill(X, Y, callbacks=[backup], **COMMON)


@pytest.mark.skipif(
    not hasattr(keras.optimizers, "MultiOptimizer"), reason="this Keras has none"
)
def test_distill_after_a_multi_optimizer_asks_for_its_own():
    inner = keras.optimizers.SGD()
    model = toys.model(optimizer=keras.optimizers.MultiOptimizer(lambda _: inner))
    model.fit(X, Y, **COMMON)
    with pytest.raises(ValueError, match=r"MultiOptimizer.*`optimizer="):
        model.distill(X, Y, **COMMON)


@pytest.mark.filterwarnings("ignore:Skipping variable loading")
def test_load_weights_gives_a_new_model_the_half_spaces_too(tmp_path):
    model, new = (toys.model(toys.every_constraint(), seed) for seed in (0, 1))
    model.fit(X, Y, **COMMON)
    model.save_weights(tmp_path / "model.weights.h5")
    new.load_weights(tmp_path / "model.weights.h5")
    assert len(new.weights) == 6 and toys.same_weights(model, new)
    assert new.constraints[2].names == ("op0", "op1")
    found, wanted = (kc.audit(one, X, RELATIONS)["operations"] for one in (new, model))
    assert found == wanted


def test_a_mixed_precision_model_is_served_in_float32(mixed_float16, tmp_path):
    model = toys.model()
    wanted = model.predict(X, verbose=0)
    model.export(tmp_path, verbose=False)
    served = tf.saved_model.load(tmp_path)
    for found in served.serve(X), served.serve_groups(X, [""] * len(X)):
        assert found.dtype == tf.float32
        np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_half_an_emoji_is_named_by_its_row():
    model, texts, y, relations = toys.text_problem()
    texts[3] += "\ud83d"
    for call in (
        lambda: model.fit(texts, y, relations=relations),
        lambda: model.predict(texts),
        lambda: kc.text_encoder(texts),
    ):
        with pytest.raises(ValueError, match=r"Row 3 .* surrogate pair"):
            call()
