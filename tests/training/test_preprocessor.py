"""`from_model` on a model that, like keras-hub's, preprocesses outside its graph."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc

TEXTS = ["a b", "b", "c a", "c"]


@keras.saving.register_keras_serializable("tests")
class Tokenizer(keras.Layer):
    def call(self, texts):
        words = tf.strings.split(texts).to_tensor("", shape=(None, 2))
        ids = tf.strings.to_hash_bucket_fast(words, 50)
        return {"token_ids": ids, "mask": tf.cast(words != "", "float32")}


class Classifier(keras.Model):
    def __init__(self):
        ids = keras.Input((2,), dtype="int64", name="token_ids")
        mask = keras.Input((2,), name="mask")
        words = layers.Flatten(name="words")(layers.Embedding(50, 3)(ids))
        pooled = layers.Concatenate(name="pooled")([words, mask])
        scores = layers.Dense(2, "softmax")(pooled)
        super().__init__({"token_ids": ids, "mask": mask}, scores)
        self.preprocessor = Tokenizer()

    def preprocess_samples(self, x):
        return self.preprocessor(x)


def test_raw_inputs_are_trained_on_saved_and_served(tmp_path):
    whole, texts = Classifier(), tf.constant(TEXTS)
    tokens = whole.preprocess_samples(texts)
    before = whole(tokens)
    model = kc.ConstrainedModel.from_model(whole, "pooled", [kc.Equivalence()])
    y, relations = np.array([0, 0, 1, 1]), kc.Relations(4, groups=[0, 0, 1, 1])
    toys.compiled(model).fit(TEXTS, y, relations=relations, verbose=0)
    assert not np.allclose(whole(tokens), before)
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "served", verbose=False)
    served = tf.saved_model.load(tmp_path / "served")
    for found in (
        model(texts),
        model(tokens),
        model((tokens["mask"], tokens["token_ids"])),
        keras.saving.load_model(tmp_path / "model.keras")(texts),
        served.serve(texts),
    ):
        np.testing.assert_allclose(found, whole(tokens), atol=1e-6)


def test_a_cut_that_cannot_keep_the_preprocessor_warns():
    with pytest.warns(UserWarning, match="preprocessor is left out"):
        kc.ConstrainedModel.from_model(Classifier(), "words")
