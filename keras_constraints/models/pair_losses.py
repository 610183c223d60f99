"""Computes the loss terms on the outputs of related rows, which may have no label."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from keras import ops

from keras_constraints import keras_internals
from keras_constraints.data import batches
from keras_constraints.models.outputs import Output, as_columns, row_means
from keras_constraints.models.step import Step, weight_name
from keras_constraints.relations.relations import ENTAILS, EQUIVALENT
from keras_constraints.solvers.answers import REGRESSION
from keras_constraints.solvers.teaching import CONFIDENCE_POWER

# Multiples of the blind loss, so that the scale of the user's loss does not matter.
CONSISTENCY, BALANCE, TEACHING, CAP, ORDER = 1.4, 1.4, 0.14, 0.45, 14.0
# No label holds these rows apart, so their embeddings are pulled together gently.
PENALTY_SHARE = 0.15
# An answer may be as sure as a label with this much smoothing.
SMOOTHING = 0.02
# The gap that an ordered pair must keep, as a multiple of the pairs' mean violation.
MARGIN = 6.0


def schedule(batch: dict[str, Any], optimizer: Any) -> dict[str, Any]:
    """Returns a batch's entries STARTED and PROGRESS, at the optimizer's step."""
    step = keras_internals.step_counter(optimizer)
    delay, warmup = ops.unstack(batch[batches.SCHEDULE][0], 2)
    progress = (ops.cast(step, "float32") + 1 - delay) / warmup
    started = progress > 0
    if batches.PSEUDO_LABEL_WEIGHT in batch:
        started = started & (batch[batches.PSEUDO_LABEL_WEIGHT][0] != batches.WAITING)
    return {batches.STARTED: started, batches.PROGRESS: progress}


def output_terms(step: Step, blind: Any, agreement: dict[str, Any]) -> dict[str, Any]:
    """Returns a step's terms on outputs by name, and softens its `Equivalence`.

    Args:
        blind: The task loss if the embeddings told nothing.
        agreement: Phase 1's term of that name, if the model has it.
    """
    model, batch, blind = step.model, step.batch, ops.abs(blind)
    progress = batch.get(batches.PROGRESS)  # None in phase 2.
    # The more rows have a label, the less a model should learn from its own answers.
    weight = unlabelled = batch[batches.UNLABELLED][0]
    if batches.PSEUDO_LABEL_WEIGHT in batch:
        weight = unlabelled * ops.relu(batch[batches.PSEUDO_LABEL_WEIGHT][0])
    for layer, _ in step.unweighted:
        if layer.relation == EQUIVALENT:
            name = weight_name(layer)
            share = 1 - unlabelled + weight * PENALTY_SHARE
            step.weights[name] = step.weights[name] * share

    others = step.borrowed_side()
    answer = partial(model.call_head, side=others, training=progress is not None)
    outputs = answer(step.embeddings)
    described, own = model.describe_outputs(outputs), as_columns(outputs)
    # Agreement moves both rows alike, so one that knows nothing would mislead.
    terms = {name: (1 - unlabelled) * term for name, term in agreement.items()}

    def mean_of(gaps: Callable[..., Any], pairs: dict[str, Any]) -> Any:
        total, theirs = 0.0, as_columns(answer(pairs["partners"]))
        for output, *ends in zip(described, own, theirs, strict=True):
            if output.weight != 0:
                values = row_means(gaps(output, *ends, blind))
                total += ops.mean(ops.where(pairs["present"], values, 0.0))
        return total

    if pairs := step.partners.get(EQUIVALENT):
        is_taught = progress is None or batches.PSEUDO_LABELS in batch
        gaps = partial(_disagreement, asymmetric=is_taught)
        terms["consistency_loss"] = unlabelled * weight * mean_of(gaps, pairs)
        if progress is not None:
            terms["consistency_loss"] *= ops.clip(0.25 + 2 * progress, 0.0, 1.0)
    if batches.SHARES in batch:
        count = batch[batches.SHARES].shape[1]
        found = ops.reshape(described[0].distributions(own[0]), (-1, count))
        # Half precision has no smaller probabilities.
        logs = ops.log(found + (1e-20 if model.compute_dtype == "float32" else 1e-5))
        for name, term in _class_terms(batch, found, logs, progress, weight).items():
            terms[name] = blind * unlabelled * term
    # An order does not hold under other side inputs, and phase 2 teaches it instead.
    pairs = None if step.side or progress is None else step.partners.get(ENTAILS)
    if pairs and all(output.kind == REGRESSION for output in described):
        terms["order_loss"] = mean_of(partial(_disorder, pairs=pairs), pairs)
    started = batch.get(batches.STARTED, True)
    return {name: ops.where(started, t, 0.0) for name, t in terms.items()}


def _disagreement(output: Output, a: Any, b: Any, blind: Any, asymmetric: bool) -> Any:
    """Returns the squared gap between two answers.

    Args:
        asymmetric: Whether its gradient moves mainly the less confident one.
            Without taught labels to hold them, all answers could run to one class.
    """
    if output.kind == REGRESSION:
        return output.divergence(a, b)
    a, b = output.distributions(a), output.distributions(b)
    gaps = a - b
    if asymmetric:
        top = [ops.max(ops.stop_gradient(p), -1, keepdims=True) + 1e-6 for p in (a, b)]
        share = 2 / (1 + (top[0] / top[1]) ** CONFIDENCE_POWER)
        moving = share * a - (2 - share) * b
        gaps = moving + ops.stop_gradient(gaps - moving)
    return CONSISTENCY * blind * ops.sum(ops.square(gaps), axis=-1)


def _class_terms(
    batch: dict[str, Any], found: Any, logs: Any, progress: Any, weight: Any
) -> Any:
    """Returns the terms for one class a row, given probabilities and their logs."""
    count = found.shape[1]
    # Saturated answers would agree at no cost, and could never be corrected.
    excess = ops.relu(-ops.mean(logs, axis=1) - math.log(count / SMOOTHING))
    terms = {"confidence_loss": CAP * ops.mean(excess)}
    if progress is None:
        return terms
    labels = batch[batches.PSEUDO_LABELS][:, None]
    taught = ops.cast(labels == ops.arange(count), "float32")
    terms["taught_loss"] = -TEACHING * ops.mean(ops.sum(taught * logs, axis=1))
    mean = ops.mean(found, axis=0)
    imbalance = ops.sum(mean * ops.log((mean + 1e-6) / batch[batches.SHARES][0]))
    # The labels' shares may be wrong, so they only guide the start.
    fade = ops.clip(2 - 2 * progress, 0.0, 1.0)
    terms["balance_loss"] = BALANCE * weight * fade * imbalance
    return terms


def _disorder(output: Output, a: Any, b: Any, blind: Any, pairs: Any) -> Any:
    """Returns a hinge on ordered pairs, in standard deviations: shrinking is no gain.

    Noisy comparisons get a margin. Pairs that can all be obeyed end with none.
    """
    shape = -1, *[1] * (len(a.shape) - 1)
    reverse, present = (ops.reshape(pairs[n], shape) for n in ("reverse", "present"))
    spread = ops.sqrt(ops.var(ops.concatenate([a, b]), axis=0, keepdims=True) + 1e-12)
    excess = ops.where(reverse, b - a, a - b) / spread
    count = ops.maximum(ops.sum(ops.cast(present, "float32")), 1.0)
    margin = MARGIN * ops.sum(ops.where(present, ops.relu(excess), 0.0), axis=0) / count
    # In the loss's own units, whether that is squared or absolute.
    unit = ops.sqrt(blind * ops.mean(output.divergence(spread, ops.zeros_like(spread))))
    # The second term centres a row whose bounds are closer than the margin.
    hinge = ops.relu(excess + ops.stop_gradient(margin)) + ops.relu(excess) / 4
    return ORDER * ops.stop_gradient(unit) * hinge
