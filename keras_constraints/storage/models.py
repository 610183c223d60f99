"""A pretrained model's folder, as the Hugging Face libraries save it."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from keras_constraints.storage.digests import digest
from keras_constraints.storage.hub import model_folder

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_INDEX, _SHARDS = f"{WEIGHTS}.index.json", "model-*-of-*.safetensors"


class ModelFolder:
    """Downloads a model's weights and `files` if need be.

    Args:
        name: `hf://OWNER/NAME` or a folder.
        remedy: What an error says of a model that will not do.

    Attributes:
        settings: The unusual ones that are followed. Reading them refuses the others.
    """

    settings: Any

    def __init__(self, name: str | os.PathLike[str], files: list[str], remedy: str):
        self.name, self._remedy = os.fspath(name), remedy
        self.folder = model_folder(name, [*files, WEIGHTS, _INDEX, _SHARDS])
        shards = sorted({*self.json(_INDEX).get("weight_map", {}).values()})
        is_whole = (self.folder / WEIGHTS).exists() or not shards
        self._weights = [*map(self.path, [WEIGHTS] if is_whole else shards)]

    def path(self, file: str) -> Path:
        if not (self.folder / file).is_file():
            raise ValueError(f"{self.name} has no {file}. {self._remedy}")
        return self.folder / file

    def json(self, file: str) -> Any:
        """Returns its content, which is empty if the model has no such file."""
        path = self.folder / file
        with self.reading(file, ValueError):
            return json.loads(path.read_bytes()) if path.exists() else {}

    def weights(self, prefix: str = "") -> dict[str, Any]:
        """Reads those whose names start with `prefix`, as NumPy arrays of float32."""
        from safetensors import SafetensorError, safe_open

        weights: dict[str, Any] = {}
        for path in self._weights:
            with self.reading(path.name, SafetensorError), safe_open(path, "np") as f:
                names = f.keys()
                weights |= {n: f.get_tensor(n) for n in names if n.startswith(prefix)}
        return {k: array.astype("float32", copy=False) for k, array in weights.items()}

    @functools.cached_property
    def weights_digest(self) -> str:
        return digest(self._weights)

    def with_settings(self, of_files: str) -> str:
        """Adds the `settings`, if there are any, to a digest of the model's files."""
        described = (of_files + json.dumps(self.settings, sort_keys=True)).encode()
        return digest(described) if self.settings else of_files

    def restore(self, of_files: str, stored: str) -> None:
        """Checks a `stored` digest, and drops the settings if it was taken without."""
        if of_files == stored:
            self.settings = {}
        elif self.with_settings(of_files) != stored:
            raise self.changed()

    def changed(self) -> ValueError:
        return ValueError(
            f"{self.name} is no longer the model that was fitted. Restore it, or "
            "start again. Named as hf://OWNER/NAME@COMMIT, a model cannot change."
        )

    def require(self, file: str, implemented: dict[str, str]) -> None:
        """Refuses any of the file's settings that is not implemented.

        `implemented` has patterns of settings' dotted paths, and of their values. The
        first path that fits decides. Other settings have no effect.
        """
        for path, value in _leaves(self.json(file)):
            fitting = (v for key, v in implemented.items() if re.fullmatch(key, path))
            if not re.fullmatch(next(fitting, ".*"), str(value), re.DOTALL):
                raise self.unsupported(f"the {path} {value!r:.80} in {file}")

    @contextlib.contextmanager
    def reading(self, file: str, *errors: type[Exception]) -> Iterator[None]:
        """Blames the file for a missing entry, and for any of `errors`."""
        errors += KeyError, TypeError
        try:
            yield
        except errors:
            raise ValueError(
                f"{self.folder / file} is damaged, or belongs to another model. "
                "Download or save the model again."
            ) from None

    def unsupported(self, what: str) -> ValueError:
        return ValueError(
            f"{self.name} has {what}, which is not supported. {self._remedy}"
        )


def _leaves(content: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(content, dict | list):
        yield path.removeprefix("."), content
    elif not path.endswith((".vocab", ".merges")):
        for key in content if isinstance(content, dict) else range(len(content)):
            yield from _leaves(content[key], f"{path}.{key}")
