"""Trains a network on a task's splits, scores it, and writes its run folder."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import keras_constraints as kc
from keras_constraints.experiments import RunFolder
from keras_constraints.storage import digest
from nmn.training import folders, migration
from nmn.training.examples import Splits
from nmn.training.recipe import Recipe
from nmn.training.trainer import Trainer

# The stored network and each fold have a checkpoint folder.
_CHECKPOINT_FILES = [
    f"checkpoint/{training}/{name}"
    for training in ("network", "fold-*")
    for name in (migration.FILE_NAME, "phase-1.npz")
]
_DIGESTED_LAZY_ROWS = 256


def run(
    folder: RunFolder | None, settings: Any, recipe: Recipe, splits: Splits, seed: int
) -> dict[str, Any]:
    """Returns the scores by split. Those of a run that has finished are only read."""
    if folder:
        own = {"seed": seed, "recipe": asdict(recipe), "data_sha256": _digest(splits)}
        if metrics := folder.start(settings | own, _CHECKPOINT_FILES):
            return {name: score for name, score in metrics.items() if name != "history"}
    trainer = Trainer(recipe, splits.vocabulary, splits.train, splits.word_vectors)
    folds = {}
    for number, (name, (train, test)) in enumerate(splits.folds.items()):
        print(f"fold {number + 1}/{len(splits.folds)}: {name}", file=sys.stderr)
        place = folder.checkpoint / f"fold-{number}" if folder else None
        trainer.fit(train, seed, checkpoint=place)
        folds[name] = trainer.score(test)
    scores: dict[str, Any] = {}
    if folds:
        sums = {k: sum(f[k] for f in folds.values()) for k in ("correct", "questions")}
        accuracy = sums["correct"] / sums["questions"]
        scores["test"] = {"accuracy": accuracy, **sums, "folds": folds}
        if not folder:
            return scores
    places = (folder.logs, folder.checkpoint / "network") if folder else ()
    history = trainer.fit(splits.train, seed, splits.validation, *places)
    for name in "validation", "test", "wrong_images":
        if examples := getattr(splits, name):
            scores[name] = trainer.score(examples)
    if not folder:
        return scores
    rows = {k: {f: v[f] for f in v if f != "folds"} for k, v in scores.items()}
    rows |= {f"test: {name}": score for name, score in folds.items()}
    title = f"{settings['task']}: module network, seed {seed}"
    page = folder.report(title, rows, history)

    def save(place: Path) -> None:
        folders.write_network(place, trainer.network, splits.vocabulary, recipe.layouts)
        (place / folders.REPORT).write_text(page, "utf-8")

    folder.finish({**scores, "history": history}, save)
    return scores


def _digest(splits: Splits) -> str:
    """Digests the data. Of lazy inputs, it reads only a sample."""
    # Only `ask` learns synonyms.
    words = {k: v for k, v in asdict(splits.vocabulary).items() if k != "synonyms"}
    parts: list[Any] = [json.dumps(words).encode()]
    for examples in filter(None, (splits.train, splits.validation, splits.test)):
        count = len(examples.targets)
        sample = np.arange(0, count, -(-count // _DIGESTED_LAZY_ROWS))
        arrays = examples.targets, examples.rows, *examples.inputs.values()
        parts += [a[sample] if isinstance(a, kc.LazyArray) else a for a in arrays]
    return digest(parts)
