import json
import string

import numpy as np
import pytest
from safetensors.numpy import save_file

from keras_constraints.pretrained.files import ModelFiles

WORDS = ["parcel", "refund", "cancel", "order", "money", "where", "hello"]


@pytest.fixture(autouse=True)
def own_vector_cache(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture(scope="session")
def minilm():
    return ModelFiles("hf://sentence-transformers/all-MiniLM-L6-v2")


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A generated model of one block, in the hub's layout."""
    folder, rng = tmp_path_factory.mktemp("tiny-bert"), np.random.default_rng(0)
    letters = [*string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase)]
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", *WORDS, *letters]
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": len(vocabulary)}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = {"model_type": "bert", "max_position_embeddings": 24, **sizes, **counts}
    normalizer = dict.fromkeys(
        ["lowercase", "clean_text", "handle_chinese_chars"], True
    )
    tokenizer = {
        "added_tokens": [],
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **normalizer},
        "post_processor": {"cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
        "model": {
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "vocab": {piece: number for number, piece in enumerate(vocabulary)},
        },
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    shapes = {
        "attention.self.query": (16, 16),
        "attention.self.key": (16, 16),
        "attention.self.value": (16, 16),
        "attention.output.dense": (16, 16),
        "attention.output.LayerNorm": (16,),
        "intermediate.dense": (32, 16),
        "output.dense": (16, 32),
        "output.LayerNorm": (16,),
    }
    shapes = {f"encoder.layer.0.{name}": shape for name, shape in shapes.items()}
    # Whole words differ from each other, and letters hardly.
    tokens = rng.normal(size=(len(vocabulary), 16))
    tokens[-len(letters) :] = tokens[0] + 0.1 * tokens[-len(letters) :]
    weights = {
        "embeddings.word_embeddings.weight": tokens,
        "embeddings.position_embeddings.weight": rng.normal(0, 0.01, (24, 16)),
    }
    for name, shape in {**shapes, "embeddings.LayerNorm": (16,)}.items():
        weights[f"{name}.weight"] = rng.normal(len(shape) == 1, 0.1, shape)
        weights[f"{name}.bias"] = np.zeros(shape[0])
    save_file(
        {f"bert.{name}": value.astype("float16") for name, value in weights.items()},
        folder / "model.safetensors",
    )
    return folder
