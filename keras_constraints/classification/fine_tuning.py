"""A pretrained encoder that is trained too, under a head that starts out fitted."""

import keras
import numpy as np

from keras_constraints.classification import encoders, heads
from keras_constraints.classification.classifier import mean_and_length
from keras_constraints.classification.features import pretrained_vectors
from keras_constraints.classification.normalization import TextNormalization
from keras_constraints.experiments import Split
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.loading import build_encoder

HEAD_PENALTY = 0.03


def build_for_fine_tuning(
    files: ModelFiles, train: Split, num_labels: int, multi_label: bool
) -> tuple[keras.Model, keras.Model]:
    """Builds the encoder and a fitted head. A random one would undo the pretraining."""
    vectors, y = pretrained_vectors(files, train.x), train.y[train.scored]
    text = keras.Input((), dtype="string", name="text")
    own = build_encoder(files, True)(TextNormalization()(text))
    embedding = encoders.standardized(own, vectors)
    mean, length = mean_and_length(vectors)
    (weights,) = heads.logistic_heads(
        ((vectors[train.scored] - mean) / length).astype("float32"),
        y == 1 if multi_label else y[:, None] == np.arange(num_labels),
        len(mean) + 1,
        [HEAD_PENALTY],
        multi_label,
    )
    head = encoders.head(len(mean), num_labels, multi_label)
    head.set_weights([weights[:-1], weights[-1]])
    return keras.Model(text, embedding, name="encoder"), head
