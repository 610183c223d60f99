"""The SavedModel: from a raw question and a picture, or its regions, to an answer."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gqa.network.butd import with_attention
from gqa.network.decoding import decode_pictures
from gqa.network.networks import load_network
from gqa.photographs.backbone import Backbone
from gqa.vocabulary import Vocabulary
from keras_constraints import normalize_texts


def export(
    model: Any, vocabulary: Vocabulary, path: Path, backbone: Backbone | None = None
) -> None:
    """Writes the endpoints `serve`, which is the default, and `serve_groups`.

    With a backbone, they take the bytes of picture files in place of regions.
    """
    archive, network = keras.export.ExportArchive(), load_network(vocabulary)
    for resource in (*network.resources, model.encoder, model.head):
        archive.track(resource)

    def answer(scores: tf.Tensor) -> dict[str, tf.Tensor]:
        best = tf.gather(vocabulary.answers, tf.argmax(scores, axis=-1))
        return {"answer": best, "scores": scores}

    def serve_blind(question: tf.Tensor) -> dict[str, tf.Tensor]:
        own, *side = network.read(normalize_texts(question))
        embedding = model.encoder(own)
        return answer(model.head([embedding, *side] if side else embedding))

    def serve(question: tf.Tensor, regions: tf.Tensor) -> dict[str, tf.Tensor]:
        own, *side = network.read(normalize_texts(question))
        scores, attention = head([model.encoder(own), regions[:, :count], *side])
        return {**answer(scores), "attention": attention}

    def serve_picture(question: tf.Tensor, image: tf.Tensor) -> dict[str, tf.Tensor]:
        grids = extract(decode_pictures(image))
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
            call = tf.function(backbone.model.call, autograph=False)
            extract = call.get_concrete_function(pixels)
            endpoint, sight = serve_picture, tf.TensorSpec([None], tf.string, "image")
        signature.append(sight)
    with contextlib.ExitStack() as restore:
        # Traced on a GPU, the GRU would become an operation that no CPU can serve.
        for gru in (layer for layer in model.encoder.layers if layer.name == "gru"):
            restore.callback(setattr, gru, "use_cudnn", gru.use_cudnn)
            gru.use_cudnn = False
        traced = archive.add_endpoint("serve", endpoint, signature)
        groups = tf.TensorSpec([None], tf.string, "groups")
        archive.add_endpoint("serve_groups", serve_groups, [*signature, groups])
        archive.write_out(str(path), verbose=False)
