"""The encoders that a table can be trained with."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.classification.classifier import mean_and_length
from keras_constraints.classification.ngrams import NgramBag, learn_vocabulary
from keras_constraints.classification.normalization import TextNormalization
from keras_constraints.data import arrays
from keras_constraints.layers.label_rules import LabelRules
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.relations.label_graph import LabelGraph

WIDTH, DROPOUT, VECTOR_DROPOUT = 128, 0.3, 0.1
KERNEL = "rbf_kernel"


def text_encoder(texts: Sequence[str], width: int = WIDTH) -> keras.Model:
    """Returns a new encoder of strings in any script, by their character n-grams.

    Args:
        texts: The training texts, which decide its vocabulary.
        width: The size of the embedding.
    """
    require_tensorflow("`text_encoder`")
    with arrays.explaining_text("texts", texts):
        keys, rarity = learn_vocabulary(list(texts))
    text = keras.Input((), dtype="string", name="text")
    bag = NgramBag(len(keys), width, DROPOUT)
    bag.set_vocabulary(keys, rarity)
    bag.remember(list(texts))
    summed = bag(text)
    # The product lets two n-grams mean together what neither means alone.
    pairs = layers.Dense(width)(summed) * layers.Dense(width, use_bias=False)(summed)
    return keras.Model(text, summed + pairs, name="encoder")


def vector_encoder(vectors: np.ndarray, units: Any) -> keras.Model:
    """Returns a linear map of the standardized vectors."""
    vector = keras.Input(vectors.shape[1:], name="vector")
    dropped = layers.Dropout(VECTOR_DROPOUT)(standardized(vector, vectors, units))
    return keras.Model(vector, layers.Dense(WIDTH)(dropped), name="encoder")


def standardized(tensor: Any, vectors: np.ndarray, units: Any = 1.0) -> Any:
    """Shifts and scales, so that the `vectors` get the mean 0 and about length 1."""
    mean, length = mean_and_length(vectors, units)
    # In one step, rounding would swamp a column of large, close numbers.
    centred = layers.Rescaling(1.0, (-mean).tolist())(tensor)
    return layers.Rescaling((1 / length).tolist())(centred)


def rbf_kernel(embedding: Any, centres: np.ndarray) -> Any:
    """Computes the Gaussian kernel with the centres, in a stock layer of that name."""
    # Its exponent is linear in the embedding and its squared length.
    layer = layers.Dense(len(centres), "exponential", True, "zeros", name=KERNEL)
    values = layer(layers.concatenate([embedding, layers.dot([embedding] * 2, 1)]))
    kernel = np.vstack([centres.T, np.full(len(centres), -0.5, "float32")])
    layer.set_weights([kernel, -np.square(centres).sum(axis=1) / 2])
    layer.trainable = False
    return values


def obeying(scores: Any, graph: LabelGraph | None) -> Any:
    return LabelRules(**graph.arguments())(scores) if graph else scores


def saved_encoder(path: Path, sample: np.ndarray) -> keras.Model:
    """Loads the user's own model, for texts or vectors like those in `sample`."""
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is not a file. Give --encoder a .keras file, a pretrained "
            "model's folder, or hf://OWNER/NAME."
        )
    is_text = sample.dtype == object
    name, dtype = ("text", "string") if is_text else ("vector", "float32")
    inputs = keras.Input(sample.shape[1:], dtype=dtype, name=name)
    try:
        own = keras.saving.load_model(path, compile=False)
        own = own.encoder if isinstance(own, ConstrainedModel) else own
        first = (getattr(own, "inputs", None) or [inputs])[0]
        if (first.dtype == "string") != is_text:
            raise ValueError(f"its input has the type {first.dtype}")
        # Text models are often declared with one column.
        column = len(inputs.shape) == 1 and len(first.shape) == 2
        embedding = own(keras.ops.expand_dims(inputs, 1) if column else inputs)
        if not keras.backend.is_keras_tensor(embedding):
            raise ValueError("it has several outputs")
        if any(size != 1 for size in embedding.shape[1:-1]):
            raise ValueError("its output is not one vector for each row")
        # A bag of words from one column is declared with that column, as (1, width).
        embedding = layers.Reshape(embedding.shape[-1:])(embedding)
        if not own.trainable_weights:
            embedding = layers.Dense(WIDTH)(embedding)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise ValueError(
            f"{path} cannot be the encoder: {str(error).strip():.200}. Give a .keras "
            f"model of stock layers that maps each {name} to one vector."
        ) from None
    return keras.Model(inputs, embedding, name="encoder")


def normalizing(encoder: keras.Model) -> keras.Model:
    """Makes an encoder of a table's texts read raw texts in the same way."""
    text = keras.Input((), dtype="string", name="text")
    return keras.Model(text, encoder(TextNormalization()(text)), name=encoder.name)


def compile_for_saving(compile_model: Callable[[Any, int], None], model: Any) -> None:
    """Compiles and builds the optimizer, or Keras would warn on loading."""
    compile_model(model, 1)
    model.optimizer.build(model.trainable_variables)
