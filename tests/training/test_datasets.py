import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc
from keras_constraints.data import datasets

X, Y, RELATIONS = toys.problem()
QUIET = {"relations": RELATIONS, "verbose": 0, "seed": 0}


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        rows = slice(16 * index, 16 * index + 16)
        return X[rows], Y[rows]


def test_a_py_dataset_trains_both_phases_as_its_arrays_do():
    streamed, plain = toys.model(), toys.model()
    streamed.fit(Batches(), epochs=2, shuffle=False, **QUIET)
    plain.fit(X, Y, batch_size=16, epochs=2, shuffle=False, **QUIET)
    assert toys.same_weights(streamed, plain)
    history = streamed.distill(Batches(), validation_data=Batches(), epochs=3, **QUIET)
    assert history.history["loss"][-1] < history.history["loss"][0]


def test_ids_with_two_labels_are_not_taken_for_row_numbers():
    ids, labels = np.arange(toys.ROWS)[::-1].copy(), (Y, Y % 2)

    def model():
        keras.utils.set_random_seed(0)
        inputs, code = keras.Input((), dtype="int64"), keras.Input((4,))
        encoder = keras.Model(inputs, layers.Embedding(toys.ROWS, 4)(inputs))
        head = keras.Model(code, [layers.Dense(n, "softmax")(code) for n in (3, 2)])
        wrapped = kc.ConstrainedModel(encoder, head, [kc.Equivalence()])
        return toys.compiled(wrapped, loss=[toys.LOSS] * 2, metrics=None)

    streamed, plain = model(), model()
    streamed.fit(tf.data.Dataset.from_tensor_slices((ids, labels)).batch(16), **QUIET)
    plain.fit(ids, labels, batch_size=16, shuffle=False, **QUIET)
    assert toys.same_weights(streamed, plain)


def test_a_ragged_dataset_is_refused_with_the_remedy():
    rows = tf.ragged.constant([[1.0] * (1 + row % 3) for row in range(toys.ROWS)])
    dataset = tf.data.Dataset.from_tensor_slices((rows, Y)).ragged_batch(16)
    with pytest.raises(TypeError, match=r"RaggedTensor.*Pad them"):
        toys.model().fit(dataset, **QUIET)


def test_a_partly_labelled_dataset_is_read_twice_before_training():
    passes, few = [], np.where(np.arange(toys.ROWS) % 12 == 0, Y, -1)

    def batches():
        passes.append(0)
        for rows in np.arange(toys.ROWS).reshape(3, -1):
            passes[-1] += 1
            yield X[rows], few[rows]

    class Stop(keras.callbacks.Callback):
        def on_train_begin(self, logs=None):
            raise KeyboardInterrupt

    specs = tf.TensorSpec((None, toys.FEATURES)), tf.TensorSpec([None], "int64")
    dataset = tf.data.Dataset.from_generator(batches, output_signature=specs)
    with pytest.raises(KeyboardInterrupt):
        toys.model().fit(dataset, epochs=2, callbacks=[Stop()], **QUIET)
    # One pass gathers the rows, and one checks that their order is stable.
    assert passes.count(3) == 2


def test_an_endless_generator_without_relations_is_refused(monkeypatch):
    monkeypatch.setattr(datasets, "MAX_UNCOUNTED_BATCHES", 20)
    specs = tf.TensorSpec(X.shape), tf.TensorSpec(Y.shape, "int64")
    dataset = tf.data.Dataset.from_generator(
        lambda: itertools.repeat((X, Y)), output_signature=specs
    )
    with pytest.raises(ValueError, match="has not ended after 21 batches"):
        toys.model().fit(dataset, views=layers.GaussianNoise(0.1), steps_per_epoch=2)
