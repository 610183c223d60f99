"""The SavedModel: from a raw question and region features to an answer."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gqa.network.butd import with_attention
from gqa.text import PADDING, RESERVED, SEPARATORS, UNKNOWN
from gqa.vocabulary import Vocabulary

_SEPARATOR_PATTERN = "[" + "".join(f"\\x{byte:02x}" for byte in SEPARATORS) + "]"


def export(model: Any, vocabulary: Vocabulary, path: Path) -> None:
    """Writes the endpoints `serve`, which is the default, and `serve_groups`."""
    codes = tf.range(len(vocabulary.words), dtype=tf.int32) + RESERVED
    table = tf.lookup.StaticHashTable(
        tf.lookup.KeyValueTensorInitializer(
            tf.constant(vocabulary.words, tf.string), codes
        ),
        default_value=UNKNOWN,
    )

    def encode(question: tf.Tensor) -> tf.Tensor:
        text = tf.strings.regex_replace(question, _SEPARATOR_PATTERN, " ")
        words = tf.strings.split(tf.strings.lower(text))
        tokens = words.with_flat_values(table.lookup(words.flat_values))
        return model.encoder(
            tokens.to_tensor(PADDING, shape=(None, vocabulary.max_words))
        )

    def answer(scores: tf.Tensor) -> dict[str, tf.Tensor]:
        best = tf.gather(vocabulary.answers, tf.argmax(scores, axis=-1))
        return {"answer": best, "scores": scores}

    def serve_blind(question: tf.Tensor) -> dict[str, tf.Tensor]:
        return answer(model.head(encode(question)))

    def serve(question: tf.Tensor, regions: tf.Tensor) -> dict[str, tf.Tensor]:
        scores, attention = head([encode(question), regions[:, :count]])
        return {**answer(scores), "attention": attention}

    def serve_groups(*args: tf.Tensor) -> dict[str, tf.Tensor]:
        *inputs, groups = args
        fields = traced(*inputs)
        names, numbers = tf.unique(groups)
        means = tf.math.unsorted_segment_mean(fields["scores"], numbers, tf.size(names))
        alone = (groups == "")[:, None]
        scores = tf.where(alone, fields["scores"], tf.gather(means, numbers))
        return {**fields, **answer(scores)}

    signature = [tf.TensorSpec([None], tf.string, "question")]
    if vocabulary.regions:
        head, count = with_attention(model.head), vocabulary.regions.count
        shape = [None, None, vocabulary.regions.depth]
        signature.append(tf.TensorSpec(shape, tf.float32, "regions"))
    archive = keras.export.ExportArchive()
    for resource in (model.encoder, model.head, table):
        archive.track(resource)
    # Traced on a GPU, the GRU would become an operation that no CPU can serve.
    gru = model.encoder.get_layer("gru")
    earlier, gru.use_cudnn = gru.use_cudnn, False
    try:
        traced = archive.add_endpoint(
            "serve", serve if vocabulary.regions else serve_blind, signature
        )
        groups = tf.TensorSpec([None], tf.string, "groups")
        archive.add_endpoint("serve_groups", serve_groups, [*signature, groups])
        archive.write_out(str(path), verbose=False)
    finally:
        gru.use_cudnn = earlier
