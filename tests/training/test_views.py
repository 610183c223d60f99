"""Augmentation as a relation. tests/test_backends.py runs this on each backend."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc

# Generated: the first column is the class. The second is noise, but fits the labels.
RANDOM = np.random.default_rng(0)
TRUTH = np.arange(64) % 2
X = np.column_stack([TRUTH - 0.5, RANDOM.normal(0, 2, 64)]).astype("float32")
X[:4, 1] = 4 * X[:4, 0]
Y = np.where(np.arange(64) < 4, TRUTH, -1)
QUICK = {"epochs": 6, "seed": 0, "verbose": 0}


class Noise(layers.Layer):
    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator()

    def call(self, x, training=False):
        noise = keras.random.normal(keras.ops.shape(x), seed=self.seeds)
        return x + noise * np.float32([0, 4]) if training else x


def new_model():
    keras.utils.set_random_seed(0)
    net = keras.Sequential(
        [keras.Input((2,)), layers.Dense(4, name="code"), layers.Dense(2, "softmax")]
    )
    model = kc.ConstrainedModel.from_model(net, "code", [kc.Equivalence()])
    return toys.compiled(model, optimizer=keras.optimizers.Adam(0.05))


def accuracy(model):
    return (model.predict(X, verbose=0).argmax(axis=1) == TRUTH).mean()


def test_views_teach_what_does_not_matter_and_are_not_saved(tmp_path):
    plain, model = new_model(), new_model()
    plain.fit(X, Y, batch_size=8, **QUICK)
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).shuffle(64, seed=0).batch(8)
    model.fit(dataset, views=Noise(), **QUICK)
    assert int(model.optimizer.iterations) == 6 * 8
    assert model.distill(dataset, views=Noise(), **QUICK).kept == "phase 2"
    assert accuracy(plain) < 0.8 and accuracy(model) == 1
    model.save(tmp_path / "model.keras")
    assert accuracy(keras.saving.load_model(tmp_path / "model.keras")) == 1


def test_views_beside_relations_resume_within_an_epoch_of_each_phase(tmp_path):
    relations = kc.Relations(64, groups=np.arange(64) % 16)

    def train(folder, stop_at=None):
        steps = iter(range(1000))

        def interrupt(batch, logs):
            if next(steps) == stop_at:
                raise KeyboardInterrupt

        callbacks = [
            kc.Checkpoint(tmp_path / folder, every_seconds=0),
            keras.callbacks.LambdaCallback(on_train_batch_end=interrupt),
        ]
        model, arguments = new_model(), {**QUICK, "epochs": 3, "batch_size": 16}
        arguments.update(relations=relations, views=Noise(), callbacks=callbacks)
        first = model.fit(X, Y, **arguments)
        logs = first.history, model.distill(X, Y, keep_best=False, **arguments).history
        return [weight.tolist() for weight in model.get_weights()], logs

    for stop_at in 6, 11:
        with pytest.raises(KeyboardInterrupt):
            train("cut", stop_at)
    np.testing.assert_equal(train("cut"), train("unbroken"))


@pytest.mark.parametrize(
    ("views", "message"),
    [
        (lambda: np.flip, "must be a Keras layer"),
        (layers.Identity, "no random change"),
        (lambda: layers.Dense(3), "must keep their shape"),
        (lambda: keras.Sequential([layers.Rescaling(2), Noise()]), "outside training"),
    ],
)
def test_a_layer_that_gives_no_views_is_refused(views, message):
    with pytest.raises((TypeError, ValueError), match=message):
        new_model().fit(X, Y, views=views(), **QUICK)


def test_a_dataset_that_changes_its_rows_must_number_them():
    dataset = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8)
    calls = tf.Variable(0.0)
    noisy = dataset.map(lambda x, y: (x + calls.assign_add(1), y))
    with pytest.raises(ValueError, match=r"changes its rows.*enumerate"):
        new_model().fit(noisy, views=Noise(), **QUICK)
