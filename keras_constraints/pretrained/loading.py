"""Builds a Keras encoder from a pretrained model's files."""

import os
import re
from typing import Any

import keras
import numpy as np

from keras_constraints.backend.choice import require_tensorflow
from keras_constraints.pretrained import files as names
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.pretrained.transformer import SentenceTransformer
from keras_constraints.pretrained.vocabulary import read_tokenizer
from keras_constraints.storage.models import CONFIG, WEIGHTS

_BERT = (
    "attention.self.query attention.self.key attention.self.value "
    "attention.output.dense attention.output.LayerNorm intermediate.dense "
    "output.dense output.LayerNorm"
)
_DISTILBERT = (
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm "
    "ffn.lin1 ffn.lin2 output_layer_norm"
)
_MPNET = (
    "attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
    "attention.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
# Each family's names for `transformer.PARTS`, and the number of its first position.
_FAMILIES = {
    "bert": (_BERT, 0),
    "distilbert": (_DISTILBERT, 0),
    "mpnet": (_MPNET, 2),
    "xlm-roberta": (_BERT, 2),
}
_CONFIG_NAMES = {
    "dim": "hidden_size",
    "hidden_dim": "intermediate_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
}
_PREFIXES = re.compile(r"^((distil|ro)?berta?\.|mpnet\.)?(encoder\.|transformer\.)?")
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls"}


def pretrained_encoder(
    name: str | os.PathLike[str], trainable: bool = False, *, digest: str = ""
) -> keras.Model:
    """Loads a pretrained model that maps raw strings to its makers' vectors.

    It holds its tokenizer and weights, and only stock TensorFlow operations, so it is
    saved and exported like any other model. It needs the extra `pretrained`.

    Args:
        name: `hf://OWNER/NAME` of a model on the Hugging Face Hub, or a folder.
        trainable: Whether training may change it.
        digest: The attribute `digest` of an earlier result. A model whose weights,
            tokenizer or settings have changed since is then refused.
    """
    files = ModelFiles(name)
    if digest:
        # The earliest runs of `gqa` recorded only the weights.
        is_early = digest == files.weights_digest
        files.restore(digest if is_early else files.files_digest, digest)
    encoder = build_encoder(files, trainable)
    encoder.digest = files.digest
    return encoder


def build_encoder(files: ModelFiles, trainable: bool = False) -> keras.Model:
    require_tensorflow("A pretrained encoder")
    with files.reading(CONFIG):
        settings, transformer = files.settings, _read_transformer(files)
    with files.reading(names.TOKENIZER):
        tokenizer = read_tokenizer(files, transformer.max_tokens, settings)
    text = keras.Input((), dtype="string", name="text")
    vectors = transformer(tokenizer(text))
    if "truncate_dim" in settings:
        vectors = vectors[:, : settings["truncate_dim"]]
    encoder = keras.Model(text, vectors, name="pretrained")
    encoder.trainable = trainable
    return encoder


def _read_transformer(files: ModelFiles) -> SentenceTransformer:
    config = {_CONFIG_NAMES.get(k, k): v for k, v in files.json(CONFIG).items()}
    if (family := config.get("model_type")) not in _FAMILIES:
        raise files.unsupported(f"the architecture {family!r}")
    parts, first_position = _FAMILIES[family]
    limit = files.json(names.SENTENCE_CONFIG).get("max_seq_length")
    limit = limit or files.json(names.TOKENIZER_CONFIG).get("model_max_length", np.inf)
    layer = SentenceTransformer(
        num_tokens=config["vocab_size"],
        max_tokens=int(min(limit, config["max_position_embeddings"] - first_position)),
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        num_blocks=config["num_hidden_layers"],
        num_heads=config["num_attention_heads"],
        epsilon=config.get("layer_norm_eps", 1e-12),
        dropout=config.get("hidden_dropout_prob", 0.1),
        relative=family == "mpnet",
        **_read_pooling(files),
    )
    stored = files.weights()
    with files.reading(WEIGHTS, ValueError):
        _assign_weights(layer, stored, parts.split(), first_position)
    return layer


def _read_pooling(files: ModelFiles) -> dict[str, Any]:
    """Reads how tokens are pooled. As in sentence-transformers, the mean by default."""
    modules = {one["type"].rpartition(".")[2] for one in files.json(names.MODULES)}
    for other in modules - {"Transformer", "Pooling", "Normalize"}:
        raise files.unsupported(f"a {other} module")
    config = files.json(names.POOLING)
    chosen = (key for key in config if key.startswith("pooling_mode_") and config[key])
    modes = [_POOLINGS.get(m := key.removeprefix("pooling_mode_"), m) for key in chosen]
    pooling = config.get("pooling_mode") or " and ".join(modes) or "mean"
    if pooling not in _POOLINGS.values():
        raise files.unsupported(f"pooling by {pooling}")
    return {"pooling": pooling, "normalize": "Normalize" in modules}


def _assign_weights(
    layer: SentenceTransformer, stored: Any, parts: list[str], first_position: int
) -> None:
    named = {
        _PREFIXES.sub("", key).replace("gamma", "weight").replace("beta", "bias"): array
        for key, array in stored.items()
    }
    positions = named["embeddings.position_embeddings.weight"][first_position:]
    # A single text is all of the first type.
    first_type = named.get("embeddings.token_type_embeddings.weight", [0])[0]
    layer.tokens.assign(named["embeddings.word_embeddings.weight"])
    layer.positions.assign(positions[: layer.max_tokens] + first_type)
    affine = {"embeddings.LayerNorm": layer.first_norm}
    for number, block in enumerate(layer.blocks):
        affine |= zip((f"layer.{number}.{part}" for part in parts), block, strict=True)
    for name, (kernel, bias) in affine.items():
        kernel.assign(named[f"{name}.weight"].T)
        bias.assign(named[f"{name}.bias"])
    if layer.relative:
        buckets = _distance_buckets(layer.max_tokens)
        layer.distances.assign(named["relative_attention_bias.weight"][buckets])


def _distance_buckets(max_tokens: int) -> np.ndarray:
    """Buckets distances as MPNet does: 16 a side, exact below 8, then by logarithm."""
    distances = np.arange(1 - max_tokens, max_tokens)
    far = np.abs(distances)
    coarse = 8 + (2 * np.log2(np.maximum(far, 8) / 8)).astype(int)
    return 16 * (distances > 0) + np.where(far < 8, far, np.minimum(coarse, 15))
