"""Trains a network on a task's splits, scores it, and writes its run folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nmn.training import folders
from nmn.training.examples import Splits
from nmn.training.trainer import Trainer


def run(
    trainer: Trainer,
    splits: Splits,
    seed: int,
    out: Path | None,
    settings: dict[str, Any],
    **scores: Any,
) -> dict[str, Any]:
    """Returns the scores by split. `scores` are those that were measured before."""
    if out:
        recipe = asdict(trainer.recipe)
        folders.start_run(out, {**settings, "seed": seed, "recipe": recipe})
    logs = out / folders.LOGS if out else None
    history = trainer.fit(splits.train, seed, splits.validation, logs)
    for name, examples in {
        "validation": splits.validation,
        "test": splits.test,
    }.items():
        if examples:
            scores[name] = trainer.score(examples)
    if out:
        layouts = trainer.recipe.layouts
        folders.write_network(out, trainer.network, splits.vocabulary, layouts)
        folders.write_json(out / folders.METRICS, {**scores, "history": history})
    return scores
