"""A SavedModel answers a raw text as the model answers it in a table."""

import json
import random
import unicodedata

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_constraints as kc
from gqa.text import tidy
from keras_constraints.classification import encoders
from keras_constraints.classification.normalization import normalize_texts
from keras_constraints.classification.serving import export_classifier
from keras_constraints.tables import read_table

LETTERS = "aeuAéệǖÅÅΐ한글각がｶﬁ😀नक़ொೋ\U0001d15e"
MARKS = "\u0300\u0301\u0302\u0308\u0323\u0344\u093c\u0bbe\u1161\u11a8\u3099"
SPACES = " \t\r\n\x1f\x85\xa0\u2000\u3000\u200b\ufeff"


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    """Random texts, and what they are once they have been read from a table."""
    draw = random.Random(0)
    symbols = LETTERS + unicodedata.normalize("NFD", LETTERS) + MARKS + SPACES
    raw = [
        "".join(draw.sample(["x", *draw.choices(symbols, k=9)], 10)) for _ in range(500)
    ]
    path = tmp_path_factory.mktemp("texts") / "table.jsonl"
    path.write_text("\n".join(json.dumps({"text": text}) for text in raw))
    read = read_table(path, need_labels=False).texts
    assert sum(a != b for a, b in zip(raw, read, strict=True)) > 300
    return raw, read


def test_the_graph_and_the_table_reader_tidy_alike(texts):
    raw, read = texts
    assert [text.decode() for text in normalize_texts(raw).numpy()] == read
    assert [tidy(text).split() for text in raw] == [text.split() for text in read]


def test_a_text_alone_is_tidied_as_in_a_batch():
    raw = ["é ʰ\nb", "a ", " a", "a\xa0b", "a\r\nb", "e\u0301", ""]
    expected = ["é ʰ\nb", "a", "a", "a b", "a\nb", "é", ""]
    assert [normalize_texts([text]).numpy()[0].decode() for text in raw] == expected


def test_served_scores_are_the_unserved_ones_in_float32(texts, tmp_path):
    raw, read = texts
    keras.utils.set_random_seed(0)
    scores = keras.layers.Dense(3, "softmax", dtype="mixed_float16")
    head = keras.Sequential(
        [keras.Input((8,)), keras.layers.UnitNormalization(), scores]
    )
    model = kc.ConstrainedModel(encoders.text_encoder(read, 8), head, [])
    embedding = model.encoder.output
    network = keras.Model(model.encoder.input, [head(embedding), embedding])
    export_classifier(network, tmp_path, ["a", "b", "c"], None)
    served = tf.saved_model.load(str(tmp_path))
    expected = head(model.encoder(tf.constant(read)))
    for answer in served.serve(raw), served.serve_groups(raw, [""] * len(raw)):
        assert answer["scores"].dtype == answer["score"].dtype == tf.float32
        np.testing.assert_allclose(answer["scores"], expected, atol=1e-3)
    with pytest.raises(tf.errors.InvalidArgumentError, match="Invalid formatting"):
        served.serve([b"caf\xe9"])
