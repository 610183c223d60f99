"""A module network's run folder, and the files in it that hold the network."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import msgspec

from keras_constraints import storage
from nmn.training.vocabulary import Vocabulary

FORMAT = "nmn run"
SETTINGS, NETWORK, REPORT = "settings.json", "network.json", "report.html"
MODEL, SAVED_MODEL = "model.keras", "saved_model"


def write_network(
    folder: Path, model: Any, vocabulary: Vocabulary, layouts: str
) -> None:
    from nmn.network.model import store_model

    folder.mkdir(parents=True, exist_ok=True)
    store_model(model, folder / MODEL, folder / SAVED_MODEL)
    # Written last, it marks the network as whole.
    content = {"layouts": layouts, "vocabulary": asdict(vocabulary)}
    storage.write_json(folder / NETWORK, content, FORMAT)


def read_network(folder: Path) -> tuple[Vocabulary, str]:
    """Returns the vocabulary, and the recipe's `layouts`."""
    stored = read_json(path := folder / NETWORK)
    try:
        return msgspec.convert(stored["vocabulary"], Vocabulary), stored["layouts"]
    except (KeyError, msgspec.ValidationError) as error:
        raise ValueError(f"{path} is damaged: {error}. Train again.") from None


def read_json(path: Path) -> dict[str, Any]:
    if (content := storage.read_json(path, FORMAT)) is None:
        raise ValueError(
            f"{path} is missing or is not a module network's. Pass the folder of a "
            "finished run, as written by `python -m nmn` with --out."
        )
    return content
