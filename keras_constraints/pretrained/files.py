"""A text model's files, as the Hugging Face libraries save them."""

import functools
import hashlib
import json
import os
from typing import Any

from keras_constraints.storage.hub import model_folder

CONFIG, TOKENIZER, WEIGHTS = "config.json", "tokenizer.json", "model.safetensors"
TOKENIZER_CONFIG = "tokenizer_config.json"
# Those that sentence-transformers adds.
MODULES, SENTENCE_CONFIG = "modules.json", "sentence_bert_config.json"
POOLING = "1_Pooling/config.json"
_REQUIRED = CONFIG, TOKENIZER, WEIGHTS
_ALL = *_REQUIRED, TOKENIZER_CONFIG, MODULES, SENTENCE_CONFIG, POOLING


class ModelFiles:
    """Downloads a model if need be. `name` is `hf://OWNER/NAME` or a folder."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name, self.folder = os.fspath(name), model_folder(name, _ALL)
        for file in _REQUIRED:
            if not (self.folder / file).is_file():
                raise ValueError(
                    f"{self.name} has no {file}. Give a text model with "
                    f"{', '.join(_REQUIRED)}, as `save_pretrained` writes them."
                )

    def json(self, file: str) -> Any:
        """Empty if the model has no such file."""
        path = self.folder / file
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError:
            raise self.damaged(file) from None

    @functools.cached_property
    def digest(self) -> str:
        """Of all that decides the model's vectors."""
        whole = hashlib.sha256()
        for path in (self.folder / file for file in _ALL):
            if path.exists():
                with path.open("rb") as file:
                    whole.update(hashlib.file_digest(file, "sha256").digest())
        return whole.hexdigest()

    def damaged(self, file: str) -> ValueError:
        return ValueError(
            f"{self.folder / file} is damaged, or belongs to another model. Download "
            "or save the model again."
        )

    def unsupported(self, what: str) -> ValueError:
        return ValueError(
            f"{self.name} has {what}, which is not supported. Choose a BERT, "
            "DistilBERT, MPNet or XLM-RoBERTa model, such as "
            "hf://sentence-transformers/all-MiniLM-L6-v2, or compute the vectors "
            "yourself."
        )
