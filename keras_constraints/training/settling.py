"""Makes a phase's plan the same on all workers, and the same as before a restart."""

import dataclasses
import json
import random
from typing import TYPE_CHECKING, Any

from keras import tree

from keras_constraints.core.fingerprints import fingerprint
from keras_constraints.core.relations import Relations
from keras_constraints.training.checkpoint import Checkpoint, Progress
from keras_constraints.training.sources import Plan, Source

if TYPE_CHECKING:
    from keras_constraints.training.model import ConstrainedModel


def resolve_seed(seed: int | None) -> int:
    return random.getrandbits(32) if seed is None else int(seed)


def _name(loss: Any) -> str:
    return (
        loss
        if isinstance(loss, str)
        else getattr(loss, "__name__", type(loss).__name__)
    )


def settle(
    model: "ConstrainedModel",
    phase: int,
    checkpoint: Checkpoint | None,
    source: Source,
    relations: Relations,
    plan: Plan,
    settings: dict[str, Any],
) -> tuple[Plan, Progress | None]:
    """`settings` are what else decides the result, by the names that errors use."""
    team = model._team()
    if not (checkpoint or team.has_peers):
        return plan, None
    groups = () if plan.groups is None else plan.groups
    data = fingerprint(source.known(), relations, plan.visited, groups)
    batching = [plan.batch_size, plan.steps_per_epoch, plan.steps_per_block]
    if not team.all_agree(f"{data} {batching}"):
        raise ValueError(
            "The workers differ in their data, relations or batch size. Give each "
            "all of the rows; it will read only its own share."
        )
    seed, progress = team.on_chief(lambda: plan.seed), None
    if checkpoint:
        constraints = [
            [c.metric_prefix, c.weight, c.project] for c in model.constraints
        ]
        described = {
            "data or relations": data,
            "batches": [*batching, plan.shuffle],
            "constraints": [constraints, model.agreement_weight],
            "loss": [_name(loss) for loss in tree.flatten(model.loss)],
            **settings,
        }
        described = json.loads(json.dumps(described, default=float))
        progress = Progress(checkpoint, phase, team, described, seed)
        seed = progress.seed
    return dataclasses.replace(plan, seed=seed), progress
