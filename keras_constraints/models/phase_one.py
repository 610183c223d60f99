"""Decides which rows phase 1 trains on, in what batches, and on what schedule."""

import dataclasses
import math
from typing import Any

import numpy as np

from keras_constraints.backend.tensors import as_tensors
from keras_constraints.data import batches
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.source import Plan
from keras_constraints.data.training_data import TrainingData, spread_labels
from keras_constraints.models import preparing, teacher
from keras_constraints.models.phase import Phase
from keras_constraints.models.views import as_view
from keras_constraints.relations.relations import ENTAILS, EQUIVALENT
from keras_constraints.relations.sampling import count_unreached
from keras_constraints.solvers.answers import REGRESSION

ALL, PAPER = "all", "paper"
# The labels alone train for about so many steps, and then the warm-up takes so many.
DELAY_STEPS, WARMUP_STEPS = 150, 850
# The longest wait for a model to settle, if the unlabelled rows are foreign to it.
MAX_DELAY_STEPS = 800
# If labels reach more of the rows, early teaching locks in errors on the few others.
MAX_LABELLED_SHARE = 0.75


def check_sampling(sampling: str) -> None:
    if sampling not in (ALL, PAPER):
        raise ValueError(f'`sampling` must be "all" or "paper". Received: {sampling!r}')


def make_feed(
    model: Any,
    phase: Phase,
    data: TrainingData,
    plan: Plan,
    epochs: int,
    views: Any,
    augment: bool,
    sampling: str,
) -> tuple[PartnerFeed, list[Any]]:
    """The batches for `ConstrainedModel.fit`, and the callbacks that they need.

    If relations reach rows that no label does, a batch has two parts: rows with a
    label for the task loss, and the next of all rows, with their partners.
    """
    source, certain = data.source, data.relations.classes
    width = model._build_on(source, for_training=True)
    data = preparing.screened(model.batch_runner, data, is_trained=False)
    relations, has_side = data.relations, bool(model.input_layout.side)
    active = model._activate(relations, width)
    view = as_view(views, source.encoder_inputs, model._numpy_function)
    settings = {"augment": augment, "views": views, "sampling": sampling}
    plan = phase.agree_on(plan, data, {**model._objective(), **settings})

    x, y, *_ = *source.sample.read(), None
    outputs, known = model(as_tensors(x)), data.labelled
    described = model.describe_outputs(outputs)
    is_regression = all(output.kind == REGRESSION for output in described)
    if sampling == PAPER:
        has_two_parts = False
    elif has_side:
        # A label holds for its own side inputs only, so it goes by way of partners.
        has_two_parts = bool(view) or count_unreached(relations, known) > 0
    else:
        known = spread_labels(data, certain)
        components = relations.components()
        related = np.bincount(components)[components] > 1
        for layer in active:
            related |= relations.covered(layer.relation)
        is_ordered = is_regression and ENTAILS in relations.kinds()
        has_two_parts = bool(view) or is_ordered or related[~known].any()

    plan = dataclasses.replace(plan, visited=known | has_two_parts)
    if sampling == ALL and not (plan.visited.all() or plan.steps_per_epoch):
        size = source.epochs(plan).batch_size
        steps = math.ceil(len(known) / size)
        plan = dataclasses.replace(plan, batch_size=size, steps_per_epoch=steps)
    drawn = [EQUIVALENT] if has_two_parts or model.agreement_weight else []
    constants: dict[str, Any] = {}
    extras: dict[str, Any] = {}
    teachers = []
    if has_two_parts:
        drawn += [ENTAILS] * is_regression
        steps = source.epochs(plan).steps
        # Without decisions of its own to lock in, a model needs no gentle start.
        is_supervised = known.mean() >= MAX_LABELLED_SHARE and not view
        schedule = (
            (0, 1) if is_regression or is_supervised else _schedule(steps, epochs)
        )
        constants = {batches.SCHEDULE: schedule, batches.UNLABELLED: 1 - known.mean()}
        # Teaching begins with an epoch, once the model has learned something.
        has_rounds = epochs > 1 or model._trained.steps
        if is_supervised:
            extras = {batches.IN_BOTH_PARTS: known[:, None]}
        elif (
            has_rounds and not has_side and teacher.has_one_class(described, outputs, y)
        ):
            delays = schedule[0], min(MAX_DELAY_STEPS, steps * (epochs // 2))
            spread = dataclasses.replace(data, labelled=known)
            early = teacher.EarlyTeacher(model.batch_runner, spread, phase, delays)
            constants[batches.SHARES], teachers = early.label_shares(), [early]
            extras = {batches.TAUGHT: early.classes, batches.TRUST: early.trust}
    feed = PartnerFeed(
        data,
        plan,
        phase.workers.own_rows,
        active,
        share=model._shares_side_inputs,
        also_draw=drawn,
        task_rows=known if has_two_parts else None,
        view=view,
        augment=augment,
        extras=extras,
        constants=constants,
    )
    is_used = bool(active or drawn or augment or (known != data.labelled).any())
    size = feed.epochs.batch_size
    preparing.warn_of_waste(model.constraints, active, is_used, data, size)
    return feed, teachers


def _schedule(steps_per_epoch: int, epochs: int) -> tuple[float, float]:
    """The steps of the delay and of the warm-up, which a short run shortens."""
    total = steps_per_epoch * epochs
    delay = min(DELAY_STEPS, total / 8)
    if epochs > 1:
        # Rows are taught between epochs.
        delay = max(round(delay / steps_per_epoch), 1) * steps_per_epoch
    return delay, max(min(WARMUP_STEPS, (total - delay) * 2 / 3), 1)
