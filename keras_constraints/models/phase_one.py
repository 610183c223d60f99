"""Decides which rows phase 1 trains on, and in what batches."""

import dataclasses
import math
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.backend.tensors import as_tensors
from keras_constraints.core.answers import REGRESSION
from keras_constraints.core.lazy import in_slices
from keras_constraints.core.relations import ENTAILS, EQUIVALENT
from keras_constraints.core.sampling import count_unreached
from keras_constraints.data import batches
from keras_constraints.data.partner_feed import PartnerFeed
from keras_constraints.data.source import Plan
from keras_constraints.data.training_data import TrainingData, spread_labels
from keras_constraints.models import preparing
from keras_constraints.models.outputs import CATEGORICAL, Output
from keras_constraints.models.phase import Phase
from keras_constraints.models.teacher import can_teach
from keras_constraints.models.views import as_view

ALL, PAPER = "all", "paper"
# The warm-up takes this many steps, or this share of a shorter run.
WARMUP_STEPS, WARMUP_SHARE = 1000, 2 / 3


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
) -> PartnerFeed:
    """The batches for `ConstrainedModel.fit`, whose arguments these are."""
    source, certain = data.source, data.relations.classes
    width = model._build_on(source, for_training=True)
    data = preparing.screened(model._answering, data, is_trained=False)
    relations, has_side = data.relations, bool(model._layout.side)
    active = model._activate(relations, width)
    view = as_view(views, source.encoder_inputs, model._numpy_function)
    settings = {"augment": augment, "views": views, "sampling": sampling}
    plan = phase.agree_on(plan, data, {**model._objective(), **settings})

    x, *labels = source.sample.read()
    outputs = model(as_tensors(x))
    described, known, kinds = (
        model._describe(outputs),
        data.labelled,
        relations._kinds(),
    )
    # The kinds of relation that act on the outputs, with or without a constraint.
    spoken = [EQUIVALENT] if view or EQUIVALENT in kinds else []
    if ENTAILS in kinds and not has_side:
        spoken += [ENTAILS] * all(one.kind == REGRESSION for one in described)
    if sampling == PAPER:
        has_two_parts = False
    elif has_side:
        # A label holds for its own side inputs only, so it goes by way of partners.
        has_two_parts = bool(view) or count_unreached(relations, known) > 0
    else:
        known = spread_labels(data, certain)
        in_use = [*spoken, *(layer.relation for layer in active)]
        left = any(relations._covered(kind)[~known].any() for kind in in_use)
        has_two_parts = bool(view) or left or ENTAILS in spoken

    extras, visited = {}, np.ones_like(known) if has_two_parts else known
    plan = dataclasses.replace(plan, visited=visited)
    if sampling == ALL and not (visited.all() or plan.steps_per_epoch):
        size = source.epochs(plan).batch_size
        steps = math.ceil(len(known) / size)
        plan = dataclasses.replace(plan, batch_size=size, steps_per_epoch=steps)
    if has_two_parts:
        steps = epochs * source.epochs(plan).steps
        warmup = np.float32(min(WARMUP_STEPS, max(WARMUP_SHARE * steps, 1)))
        extras[batches.WARMUP] = np.broadcast_to(warmup, known.shape)
        if labels and can_teach(described, outputs, labels[0]):
            shares = _class_shares(described[0], outputs, source.labels()[0], known)
            if len(shares):
                extras[batches.SHARES] = np.broadcast_to(
                    shares, (len(known), len(shares))
                )
    else:
        spoken = [EQUIVALENT] if model.agreement_weight else []
    feed = PartnerFeed(
        data,
        plan,
        phase.workers.own_rows,
        active,
        share=model._shares_side_inputs,
        also_draw=spoken,
        task_rows=known if has_two_parts else None,
        view=view,
        augment=augment,
        extras=extras,
    )
    is_used = bool(active or spoken or (known != data.labelled).any())
    preparing.warn_of_waste(
        model.constraints, active, is_used, data, feed.epochs.batch_size
    )
    return feed


def _class_shares(output: Output, outputs: Any, y: Any, known: np.ndarray) -> Any:
    """Those of the labels, none of them 0. Empty unless each row has one class."""
    columns = math.prod(tree.flatten(outputs)[0].shape[1:])
    if output.kind == REGRESSION or (output.kind != CATEGORICAL and columns > 1):
        return ()
    counts = np.zeros(max(columns, 2))
    for part in in_slices(y, np.flatnonzero(known)):
        part = part.reshape(len(part), -1)
        classes = part.argmax(axis=1) if part.shape[1] > 1 else part[:, 0].round()
        counts += np.histogram(classes, len(counts), (-0.5, len(counts) - 0.5))[0]
    return (counts / max(counts.sum(), 1) + 0.01 / len(counts)).astype("float32")
