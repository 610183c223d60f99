"""The SavedModel: from a raw question and a picture, or its regions, to an answer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gqa.network.butd import with_attention
from gqa.network.decoding import decode_pictures
from gqa.network.reading import Reader, numbering
from gqa.photographs.backbone import Backbone
from gqa.text import PADDING, RESERVED, SEPARATORS, UNKNOWN
from gqa.vocabulary import Vocabulary
from keras_constraints import normalize_texts

_SEPARATOR_PATTERN = "[" + "".join(f"\\x{byte:02x}" for byte in SEPARATORS) + "]"


def export(
    model: Any, vocabulary: Vocabulary, path: Path, backbone: Backbone | None = None
) -> None:
    """Writes the endpoints `serve`, which is the default, and `serve_groups`.

    With a backbone, they take the bytes of picture files in place of regions.
    """
    archive = keras.export.ExportArchive()
    read = _reader(vocabulary, archive)

    def answer(scores: tf.Tensor) -> dict[str, tf.Tensor]:
        best = tf.gather(vocabulary.answers, tf.argmax(scores, axis=-1))
        return {"answer": best, "scores": scores}

    def serve_blind(question: tf.Tensor) -> dict[str, tf.Tensor]:
        own, *side = read(normalize_texts(question))
        embedding = model.encoder(own)
        return answer(model.head([embedding, *side] if side else embedding))

    def serve(question: tf.Tensor, regions: tf.Tensor) -> dict[str, tf.Tensor]:
        own, *side = read(normalize_texts(question))
        scores, attention = head([model.encoder(own), regions[:, :count], *side])
        return {**answer(scores), "attention": attention}

    def serve_picture(question: tf.Tensor, image: tf.Tensor) -> dict[str, tf.Tensor]:
        grids = network(decode_pictures(image))
        return serve(question, tf.reshape(grids, (-1, count, grids.shape[-1])))

    def serve_groups(*args: tf.Tensor) -> dict[str, tf.Tensor]:
        *inputs, groups = args
        fields = traced(*inputs)
        names, numbers = tf.unique(groups)
        means = tf.math.unsorted_segment_mean(fields["scores"], numbers, tf.size(names))
        alone = (groups == "")[:, None]
        scores = tf.where(alone, fields["scores"], tf.gather(means, numbers))
        return {**fields, **answer(scores)}

    endpoint: Callable[..., Any] = serve_blind
    signature = [tf.TensorSpec([None], tf.string, "question")]
    if vocabulary.regions:
        head, count = with_attention(model.head), vocabulary.regions.count
        shape = [None, None, vocabulary.regions.depth]
        endpoint, sight = serve, tf.TensorSpec(shape, tf.float32, "regions")
        if backbone:
            archive.track(backbone.model)
            # Traced here, it is not traced again for each endpoint and for saving.
            pixels = tf.TensorSpec(backbone.model.input_shape)
            network = tf.function(
                backbone.model.call, autograph=False
            ).get_concrete_function(pixels)
            endpoint, sight = serve_picture, tf.TensorSpec([None], tf.string, "image")
        signature.append(sight)
    for resource in (model.encoder, model.head):
        archive.track(resource)
    # Traced on a GPU, the GRU would become an operation that no CPU can serve.
    earlier = {gru: gru.use_cudnn for gru in model.encoder.layers if gru.name == "gru"}
    try:
        for gru in earlier:
            gru.use_cudnn = False
        traced = archive.add_endpoint("serve", endpoint, signature)
        groups = tf.TensorSpec([None], tf.string, "groups")
        archive.add_endpoint("serve_groups", serve_groups, [*signature, groups])
        archive.write_out(str(path), verbose=False)
    finally:
        for gru, setting in earlier.items():
            gru.use_cudnn = setting


def _reader(
    vocabulary: Vocabulary, archive: keras.export.ExportArchive
) -> Callable[[tf.Tensor], tuple[Any, ...]]:
    """Returns a function from questions to the encoder's and the head's inputs."""
    if reading := vocabulary.reading:
        reader = Reader(vocabulary.words, vocabulary.answers, reading.encoder)
        for resource in filter(None, (reader.terms, reader.answers, reader.encoder)):
            archive.track(resource)
        return reader
    table = numbering({w: n for n, w in enumerate(vocabulary.words, RESERVED)}, UNKNOWN)
    archive.track(table)

    def read(question: tf.Tensor) -> tuple[tf.Tensor]:
        text = tf.strings.regex_replace(question, _SEPARATOR_PATTERN, " ")
        words = tf.strings.split(tf.strings.lower(text))
        tokens = words.with_flat_values(table.lookup(words.flat_values))
        return (tokens.to_tensor(PADDING, shape=(None, vocabulary.max_words)),)

    return read
