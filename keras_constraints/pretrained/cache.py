"""Keeps the vector of every text that a frozen encoder has seen."""

import contextlib
import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

# In the files' names. Raise it if the same model and text would give another vector.
FORMAT_VERSION = 1
BATCH_SIZE = 512
_SECONDS_TO_WAIT = 120


def cached_vectors(
    digest: str, texts: Sequence[str], encode: Callable[[list[str]], np.ndarray]
) -> np.ndarray:
    """Calls `encode` only on texts that are new to the model with this `digest`."""
    from huggingface_hub import cached_assets_path, constants
    from huggingface_hub.utils import tqdm

    root = constants.HF_ASSETS_CACHE
    folder = Path(cached_assets_path("keras-constraints", "vectors", assets_dir=root))
    path = folder / f"{digest[:32]}-v{FORMAT_VERSION}.sqlite"
    # Only digests are kept of the texts, which may be private.
    keys = {text: hashlib.sha256(text.encode()).digest() for text in texts}
    try:
        with contextlib.closing(sqlite3.connect(path, _SECONDS_TO_WAIT)) as store:
            store.execute(
                "CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector)"
            )

            def read(text: str) -> Any:
                query = "SELECT vector FROM vectors WHERE key = ?"
                return store.execute(query, [keys[text]]).fetchone()

            new = sorted((text for text in keys if not read(text)), key=len)
            with tqdm(
                desc="encoding", total=len(new), unit="text", disable=not new
            ) as bar:
                for start in range(0, len(new), BATCH_SIZE):
                    batch = new[start : start + BATCH_SIZE]
                    vectors = map(bytes, np.asarray(encode(batch), "<f4"))
                    with store:
                        store.executemany(
                            "INSERT OR IGNORE INTO vectors VALUES (?, ?)",
                            zip(map(keys.get, batch), vectors, strict=True),
                        )
                    bar.update(len(batch))
            return np.stack([np.frombuffer(read(text)[0], "<f4") for text in texts])
    except sqlite3.Error as error:
        raise ValueError(
            f"{path} cannot keep the vectors ({error}). Delete it, or set "
            "HF_ASSETS_CACHE to another folder."
        ) from None
