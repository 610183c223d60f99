"""Writes the files that uses.py opens. ../write.py runs these with a release.

All data and pretrained models are generated.
"""

import contextlib
import csv
import json
import pickle
import sqlite3
import string
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image
from released.pretrained import uses
from released.problems import command, interrupt_at, numbers, vectors_in
from safetensors.numpy import save_file

import nmn
from keras_constraints.sklearn import ConstrainedClassifier

TOPICS = {"track": "where parcel", "pay": "refund money", "stop": "cancel order"}
FILLERS = "now", "today", "please", "again", "soon", "sir"
COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220)}


def write_csv(name, rows):
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def write_model(folder, shapes, linear, **files):
    """`linear` has the shapes of the layers that have a weight and a bias."""
    for name, shape in linear.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    weights = {}
    for seed, (name, shape) in enumerate(shapes.items()):
        is_scale = len(shape) == 1 and name.endswith("weight")
        scale = 1 if "word_embeddings" in name else 1 / 8
        weights[name] = is_scale + scale * numbers(seed, *shape)
    Path(folder).mkdir()
    save_file(weights, f"{folder}/model.safetensors")
    for name, content in files.items():
        Path(folder, f"{name}.json").write_text(json.dumps(content))


def write_bert():
    special, letters = ["[UNK]", "[CLS]", "[SEP]", "[PAD]"], string.ascii_lowercase
    words = " ".join([*TOPICS.values(), *FILLERS]).split()
    pieces = [*special, *words, *letters, *(f"##{c}" for c in letters)]
    tables = {"word": len(pieces), "position": 24, "token_type": 2}
    block = {
        **{f"attention.self.{name}": (8, 8) for name in ("query", "key", "value")},
        "attention.output.dense": (8, 8),
        "attention.output.LayerNorm": (8,),
        "intermediate.dense": (16, 8),
        "output.dense": (8, 16),
        "output.LayerNorm": (8,),
    }
    # Each of these would add a large table of characters to every stored model.
    off = dict.fromkeys(["strip_accents", "clean_text", "handle_chinese_chars"], False)
    write_model(
        "bert",
        {f"embeddings.{k}_embeddings.weight": (n, 8) for k, n in tables.items()},
        {"embeddings.LayerNorm": (8,)}
        | {f"encoder.layer.0.{name}": shape for name, shape in block.items()},
        config={
            "model_type": "bert",
            "hidden_act": "gelu",
            "hidden_size": 8,
            "intermediate_size": 16,
            "vocab_size": len(pieces),
            "max_position_embeddings": 24,
            "num_hidden_layers": 1,
            "num_attention_heads": 2,
        },
        tokenizer={
            "added_tokens": [],
            "normalizer": {"type": "BertNormalizer", "lowercase": True, **off},
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "post_processor": {
                "type": "BertProcessing",
                "cls": ["[CLS]", 1],
                "sep": ["[SEP]", 2],
            },
            "model": {
                "type": "WordPiece",
                "unk_token": "[UNK]",
                "continuing_subword_prefix": "##",
                "max_input_chars_per_word": 100,
                "vocab": {piece: number for number, piece in enumerate(pieces)},
            },
        },
    )


def write_backbone():
    """A DINOv2 of one layer, with 4 x 4 patches of width 4."""
    block = {
        **{f"attention.attention.{name}": (4, 4) for name in ("query", "key", "value")},
        "attention.output.dense": (4, 4),
        "mlp.fc1": (16, 4),
        "mlp.fc2": (4, 16),
        "norm1": (4,),
        "norm2": (4,),
    }
    write_model(
        "backbone",
        {
            "embeddings.cls_token": (1, 1, 4),
            "embeddings.position_embeddings": (1, 17, 4),
            "encoder.layer.0.layer_scale1.lambda1": (4,),
            "encoder.layer.0.layer_scale2.lambda1": (4,),
        },
        {"embeddings.patch_embeddings.projection": (4, 3, 56, 56), "layernorm": (4,)}
        | {f"encoder.layer.0.{name}": shape for name, shape in block.items()},
        config={
            "model_type": "dinov2",
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-6,
            "hidden_size": 4,
            "num_attention_heads": 2,
            "num_hidden_layers": 1,
            "patch_size": 56,
            "image_size": 224,
        },
        preprocessor_config={"image_mean": [0.5] * 3, "image_std": [0.5] * 3},
    )


def write_tables():
    """Each text comes with a label, and again without one."""
    rows = [
        [f"{words} {filler}{'!' * copy}", label * (not copy), f"{words} {filler}"]
        for label, words in TOPICS.items()
        for filler in FILLERS
        for copy in range(2)
    ]
    texts, labels, groups = map(list, zip(*rows, strict=True))
    write_csv("table.csv", [["text", "label", "group"], *rows])
    with vectors_in("assets"):
        command("keras-constraints fit table.csv --encoder bert --out solved-texts")

    x = numbers(0, len(rows), 3) / 2 + np.repeat(np.eye(3), len(rows) // 3, axis=0)
    np.save("vectors.npy", x.astype("float32"))
    several = [[text, label.replace("stop", "pay|stop"), g] for text, label, g in rows]
    write_csv("labels.csv", [["text", "label", "group"], *several])
    command(
        "keras-constraints fit labels.csv --vectors vectors.npy --out solved-vectors"
    )

    for name, (encoder, inputs, y) in {
        "numbers": (None, x * [1, 1, 100], labels),
        "labels": (None, x, (x > 0.4).astype(int)),
        "ngrams": (None, texts, labels),
        "pretrained": ("bert", texts, labels),
    }.items():
        own = None if name == "labels" else groups
        with vectors_in("assets"):
            estimator = ConstrainedClassifier(encoder).fit(inputs, y, groups=own)
        Path(f"{name}.pickle").write_bytes(pickle.dumps(estimator))


def write_photographs():
    Path("photos").mkdir()
    rows = [["image", "question", "answer", "group", "split"]]
    for number in range(15):
        name, colour = list(COLOURS.items())[number % 3]
        pixels = (colour + 20 * numbers(number, 8, 10, 3)).astype("uint8")
        Image.fromarray(pixels).save(f"photos/{number}.png")
        split = ["train", "train", "train", "validation", "test"][number // 3]
        for text in uses.COLOUR_QUESTION, "Name the colour of the wall":
            rows.append([f"{number}.png", text, name, number, split])
    write_csv("questions.csv", rows)
    command("gqa prepare questions.csv --out data.h5 --na-value unknown")
    for store, flag in ("plain", "--no-colours"), ("colours", ""):
        command(f"gqa extract photos --out {store}.db --backbone backbone {flag}")
        with contextlib.closing(sqlite3.connect(f"{store}.db")) as file:
            with file:
                file.execute("UPDATE sources SET folder = ?", [b"/moved/photos"])
                file.execute("UPDATE about SET backbone = 'backbone'")
            file.execute("VACUUM")
        words = uses.PHOTOGRAPH_NETWORK.replace("colours", store)
        command(f"{words} --out nmn-{store}")
    with vectors_in("assets"):
        command(
            "gqa train data.h5 --features colours.db --out gqa-run --encoder bert "
            "--epochs 3 --width 8 --batch-size 16 --learning-rate 0.03 --no-check"
        )


def write_unfinished_network():
    with pytest.raises(AssertionError, match="nmn: interrupted"), interrupt_at(7):
        command(f"{uses.PHOTOGRAPH_NETWORK} --out nmn-unfinished")


def write_teaching_checkpoint():
    def interrupt(epoch, logs):
        if epoch == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        uses.teach(0, keras.callbacks.LambdaCallback(interrupt))


def write_logic_network():
    keras.utils.set_random_seed(0)
    questions, answers = list(uses.PET_QUESTIONS), list(uses.PET_QUESTIONS.values())
    worlds = [uses.PETS] * len(questions)
    answerer = nmn.Answerer.create(questions, worlds, answers, modules="logic")
    answerer.model.compile(keras.optimizers.Adam(0.2), **answerer.objective())
    x, y = answerer.encode(questions * 60, worlds * 60, answers * 60)
    answerer.model.fit(x, y, batch_size=5, verbose=0)
    answerer.save("nmn-logic")


ON_TABLES = [uses.solved_runs, uses.estimators, uses.kept_vectors]
ON_PHOTOGRAPHS = [
    uses.extracted_features,
    uses.photograph_run,
    uses.unfinished_module_network,
]
# Each writer, in order, and the uses that need its files.
WRITERS = {
    write_bert: ON_TABLES + ON_PHOTOGRAPHS,
    write_backbone: ON_PHOTOGRAPHS,
    write_tables: ON_TABLES,
    write_photographs: ON_PHOTOGRAPHS,
    write_unfinished_network: [uses.unfinished_module_network],
    write_teaching_checkpoint: [uses.teaching_checkpoint],
    write_logic_network: [uses.logic_network],
}
