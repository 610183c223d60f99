"""The SavedModel: from a raw question and a picture, or its regions, to an answer."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from gqa.network.butd import with_attention
from gqa.network.decoding import decode_pictures
from gqa.network.networks import Corrected, by_text, load_network
from gqa.photographs.backbone import Backbone
from gqa.vocabulary import Vocabulary
from keras_constraints import normalize_texts


def export(
    model: Any, vocabulary: Vocabulary, path: Path, backbone: Backbone | None = None
) -> None:
    """Writes the endpoints `serve`, which is the default, and `serve_groups`.

    With a backbone, they take the bytes of picture files in place of regions.
    """
    archive = keras.export.ExportArchive()
    network = load_network(vocabulary, (), backbone)
    for resource in (*network.resources, model.encoder, model.head):
        archive.track(resource)

    def answer(scores: tf.Tensor, own: tf.Tensor = None) -> dict[str, tf.Tensor]:
        column, known = tf.argmax(scores, axis=-1), vocabulary.answers
        fields = {"answer": tf.gather([*known, ""], column), "scores": scores}
        if own is None:
            return fields
        best = tf.where(column == len(known), own, fields["answer"])
        return {**fields, "answer": best, "own_answer": own}

    def serve_blind(question: tf.Tensor) -> dict[str, tf.Tensor]:
        own, *side = network.read(normalize_texts(question))
        embedding = model.encoder(own)
        return answer(model.head([embedding, *side] if side else embedding))

    def serve(question: tf.Tensor, regions: tf.Tensor) -> dict[str, tf.Tensor]:
        own, *side = network.read(normalize_texts(question))
        scores, attention = head([model.encoder(own), regions[:, :count], *side])
        return {**answer(scores), "attention": attention}

    def serve_picture(question: tf.Tensor, image: tf.Tensor) -> dict[str, tf.Tensor]:
        # Questions about one picture share the pass over it.
        files, index = tf.unique(image)
        rows = tf.range(tf.size(index))
        firsts = tf.math.unsorted_segment_min(rows, index, tf.size(files))
        seen = extract(tf.gather(decode_pictures(image, pixels.shape[1]), firsts))
        if not isinstance(network, Corrected):
            grids = tf.gather(seen["grid"], index)
            return serve(question, tf.reshape(grids, (-1, count, grids.shape[-1])))
        texts = normalize_texts(question)
        found = network.blip.call(texts, seen["states"], index)
        (x, *side), own = network.inputs(network.read(texts), found)
        scores = model.head([model.encoder(x), *side])
        return {**answer(scores, own), "attention": found["attention"]}

    def serve_groups(*args: tf.Tensor) -> dict[str, tf.Tensor]:
        *inputs, groups = args
        fields = traced(*inputs)
        scores, own = fields["scores"], fields.get("own_answer")
        if own is not None:
            # A score of exactly 0 would not tell whose answer it is.
            texts, scores = by_text(own[:, None], scores + 1e-30)
        names, numbers = tf.unique(groups)
        means = tf.math.unsorted_segment_mean(scores, numbers, tf.size(names))
        scores = tf.where((groups == "")[:, None], scores, tf.gather(means, numbers))
        if own is not None:
            known, others = tf.split(scores, [len(vocabulary.answers), -1], 1)
            own = tf.gather(texts, tf.argmax(others, 1))
            scores = tf.concat([known, tf.reduce_max(others, 1, keepdims=True)], 1)
        return {**fields, **answer(scores, own)}

    endpoint: Callable[..., Any] = serve_blind
    signature = [tf.TensorSpec([None], tf.string, "question")]
    if vocabulary.regions:
        count = vocabulary.regions.count
        head = model.head if vocabulary.corrects_blip else with_attention(model.head)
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
