"""The short scripts that one would write in place of our commands.

Each runs in a new process, and imports only what it needs.
"""

import pickle
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from scripts.benchmarks.common.csv_files import read_columns, read_rows

MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"


def tfidf_classifier(**features: Any) -> Any:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    vectorizer = TfidfVectorizer(sublinear_tf=True, dtype=np.float32, **features)
    return make_pipeline(vectorizer, LogisticRegression(C=100, max_iter=300))


def onnx_encoder() -> Callable[[list[str]], np.ndarray]:
    """Returns MiniLM on ONNX Runtime, from raw texts to vectors."""
    import onnxruntime
    import tokenizers
    from huggingface_hub import hf_hub_download

    session = onnxruntime.InferenceSession(
        hf_hub_download(MINILM_ONNX, "onnx/model.onnx")
    )
    path = hf_hub_download(MINILM_ONNX, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path).compile()

    def encode(texts: list[str]) -> np.ndarray:
        rows = [one.ids for one in tokenizer.encode_batch(texts, padding=None)]
        longest = max(map(len, rows))
        ids = np.array([row + [0] * (longest - len(row)) for row in rows])
        mask = (ids > 0).astype(ids.dtype)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = (mask[:, None].astype("float32") @ session.run(None, inputs)[0])[:, 0]
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    return encode


def _onnx_vectors(texts: np.ndarray) -> np.ndarray:
    order, encode = np.argsort([len(text) for text in texts]), onnx_encoder()
    batches = np.array_split(texts[order], len(texts) // 32 + 1)
    return np.vstack([encode([*batch]) for batch in batches])[np.argsort(order)]


def fit_table(table: str, out: str, encoder: str = "") -> None:
    """Fits one logistic regression, with no search, check or report."""
    texts, labels, split = read_columns(Path(table), "text", "label", "split")
    model = tfidf_classifier(analyzer="char_wb", ngram_range=(1, 5), min_df=2)
    x, model = (_onnx_vectors(texts), model[-1]) if encoder else (texts, model)
    train, test = (split == "train") & (labels != ""), split == "test"
    print(model.fit(x[train], labels[train]).score(x[test], labels[test]))
    Path(out).write_bytes(pickle.dumps(model))


def predict_table(table: str, model: str, encoder: str = "") -> None:
    [texts] = read_columns(Path(table), "text")
    x = _onnx_vectors(texts) if encoder else texts
    print(*pickle.loads(Path(model).read_bytes()).predict(x), sep="\n")


def near_pairs(table: str) -> None:
    """Finds each text's two nearest. On the sparse rows that takes far longer."""
    from sklearn.decomposition import TruncatedSVD
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    [texts] = read_columns(Path(table), "text")
    vectors = TruncatedSVD(128).fit_transform(
        tfidf_classifier()[0].fit_transform(texts)
    )
    print(NearestNeighbors(n_neighbors=2).fit(normalize(vectors)).kneighbors()[1])


def read_tables(*tables: str) -> None:
    print([len(read_rows(Path(table))) for table in tables])


def load_json(*files: str) -> None:
    """Most of `json.load` is garbage collection, and freeing is no part of loading."""
    import gc
    import json
    import os

    gc.disable()
    loaded = [json.loads(Path(file).read_bytes()) for file in files]
    os._exit(not loaded)


def ask_blip(packages: str, name: str, photograph: str, *questions: str) -> None:
    sys.path.insert(0, packages)
    from PIL import Image
    from transformers import BlipForQuestionAnswering, BlipProcessor

    model = BlipForQuestionAnswering.from_pretrained(name)
    processor = BlipProcessor.from_pretrained(name)
    picture = Image.open(photograph).convert("RGB")
    inputs = processor(picture, [*questions], padding=True, return_tensors="pt")
    print(processor.batch_decode(model.generate(**inputs, max_new_tokens=10)))


def extract_features(packages: str, name: str, folder: str) -> None:
    sys.path.insert(0, packages)
    import torch
    from PIL import Image
    from transformers import AutoModel

    model, paths = AutoModel.from_pretrained(name), sorted(Path(folder).iterdir())
    for start in range(0, len(paths), 8):
        pictures = (Image.open(path).convert("RGB") for path in paths[start:][:8])
        pixels = np.array([picture.resize((224, 224)) for picture in pictures])
        with torch.inference_mode():
            print(model(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)[0].shape)
