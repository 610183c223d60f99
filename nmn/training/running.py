"""Trains a network on a task's splits, scores it, and writes its run folder."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import keras_constraints as kc
from keras_constraints.experiments import RunFolder
from nmn.training import checkpoint, folders
from nmn.training.examples import Splits
from nmn.training.recipe import Recipe
from nmn.training.trainer import Trainer

# The stored network and each GeoQA fold have a folder, with the file of
# `EpochCheckpoint` or of `kc.Checkpoint`.
_CHECKPOINT_FILES = [
    f"checkpoint/{training}/{name}"
    for training in ("network", "fold-*")
    for name in (checkpoint.FILE_NAME, "phase-1.npz")
]
_DIGESTED_LAZY_ROWS = 256


def start(
    folder: RunFolder | None,
    settings: dict[str, Any],
    recipe: Recipe,
    splits: Splits,
    seed: int,
) -> dict[str, Any] | None:
    """Returns the scores by split if the run is resumed and has already finished."""
    if not folder:
        return None
    common = {"seed": seed, "recipe": asdict(recipe), "data_sha256": _digest(splits)}
    metrics = folder.start({**settings, **common}, _CHECKPOINT_FILES)
    return metrics and {k: v for k, v in metrics.items() if k != "history"}


def fold_checkpoint(folder: RunFolder | None, fold: int) -> Path | None:
    return folder.checkpoint / f"fold-{fold}" if folder else None


def train(
    folder: RunFolder | None,
    task: str,
    trainer: Trainer,
    splits: Splits,
    seed: int,
    **scores: Any,
) -> dict[str, Any]:
    """Returns the scores by split. `scores` are those that were measured before."""
    places = (folder.logs, folder.checkpoint / "network") if folder else ()
    history = trainer.fit(splits.train, seed, splits.validation, *places)
    held_out = {"validation": splits.validation, "test": splits.test}
    held_out["wrong_images"] = splits.wrong_images
    scores |= {name: trainer.score(rows) for name, rows in held_out.items() if rows}
    if not folder:
        return scores
    title = f"{task}: module network, seed {seed}"
    page = folder.report(title, _score_rows(scores), history)

    def save(staging: Path) -> None:
        layouts = trainer.recipe.layouts
        folders.write_network(staging, trainer.network, splits.vocabulary, layouts)
        (staging / folders.REPORT).write_text(page, "utf-8")

    folder.finish({**scores, "history": history}, save)
    return scores


def _score_rows(scores: dict[str, Any]) -> dict[str, dict[str, float]]:
    """A row for each split, followed by one for each of its folds."""
    rows = {}
    for split, score in scores.items():
        rows[split] = {key: value for key, value in score.items() if key != "folds"}
        rows |= {f"{split}: {k}": v for k, v in score.get("folds", {}).items()}
    return rows


def _digest(splits: Splits) -> str:
    """Tells one data set from another. Of lazy inputs, it reads only a sample."""
    digest = hashlib.sha256(json.dumps(splits.vocabulary.stored()).encode())
    for examples in filter(None, (splits.train, splits.validation, splits.test)):
        count = len(examples.targets)
        sample = np.arange(0, count, -(-count // _DIGESTED_LAZY_ROWS))
        for array in examples.targets, examples.rows, *examples.inputs.values():
            values = array[sample] if isinstance(array, kc.LazyArray) else array
            digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
