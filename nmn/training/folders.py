"""The files of a run folder."""

import json
import os
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

import msgspec

import keras_constraints as kc
from gqa.outputs import check_new_folder
from keras_constraints.storage.versions import check_version
from nmn.training.vocabulary import Vocabulary

FORMAT, FORMAT_VERSION = "nmn run", 1
SETTINGS, METRICS, NETWORK = "settings.json", "metrics.json", "network.json"
MODEL, SAVED_MODEL, LOGS = "model.keras", "saved_model", "logs"


def check_new(folder: Path) -> None:
    check_new_folder(folder)
    nearest = next(p for p in (folder, *folder.absolute().parents) if p.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise ValueError(
            f"{folder} cannot be made: {nearest} is no folder that you may write to. "
            "Choose another place."
        )


def start_run(folder: Path, settings: dict[str, Any]) -> None:
    check_new(folder)
    folder.mkdir(parents=True, exist_ok=True)
    versions = {name: metadata.version(name) for name in ("keras", "numpy")}
    versions["keras-constraints"] = kc.__version__
    write_json(folder / SETTINGS, {**settings, "versions": versions})


def write_network(
    folder: Path, model: Any, vocabulary: Vocabulary, layouts: str
) -> None:
    from nmn.network.model import export_model, save_model

    folder.mkdir(parents=True, exist_ok=True)
    save_model(model, folder / MODEL)
    export_model(model, folder / SAVED_MODEL)
    # Written last, it marks the network as whole.
    write_json(folder / NETWORK, {"layouts": layouts, "vocabulary": asdict(vocabulary)})


def read_network(folder: Path) -> tuple[Vocabulary, str]:
    """The vocabulary, and the recipe's `layouts`."""
    stored = read_json(folder / NETWORK)
    try:
        return msgspec.convert(stored["vocabulary"], Vocabulary), stored["layouts"]
    except (KeyError, msgspec.ValidationError) as error:
        raise ValueError(
            f"{folder / NETWORK} is damaged: {error}. Train again."
        ) from None


def write_json(path: Path, content: dict[str, Any]) -> None:
    stamped = {"format": FORMAT, "format_version": FORMAT_VERSION, **content}
    path.write_text(json.dumps(stamped, indent=1) + "\n", "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        content = None
    match content:
        case {"format": name, "format_version": int(version)} if name == FORMAT:
            check_version(path, version, FORMAT_VERSION)
            return content
    raise ValueError(
        f"{path} is missing or is not a module network's. Pass the folder of a "
        "finished run, as written by `python -m nmn` with --out."
    )
