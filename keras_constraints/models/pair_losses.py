"""The loss terms that relations put on the outputs of rows which may have no label."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from keras import ops, tree

from keras_constraints import keras_internals
from keras_constraints.backend.tensorflow.replicas import inner_optimizer
from keras_constraints.data import batches
from keras_constraints.models import automatic_weights, loss_terms, partners
from keras_constraints.models.automatic_weights import TaskLosses
from keras_constraints.models.outputs import Output
from keras_constraints.models.teacher import WAITING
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
    """A batch's entries STARTED and PROGRESS, at the optimizer's present step."""
    step = keras_internals.step_counter(inner_optimizer(optimizer))
    delay, warmup = ops.unstack(batch[batches.SCHEDULE][0], 2)
    progress = (ops.cast(step, "float32") + 1 - delay) / warmup
    started = progress > 0
    if batches.TRUST in batch:
        started = started & (batch[batches.TRUST][0] != WAITING)
    return {batches.STARTED: started, batches.PROGRESS: progress}


def terms_and_weights(
    model: Any,
    batch: dict[str, Any],
    encoded: partners.Constrained,
    side: list[Any],
    losses: TaskLosses,
    agreement: dict[str, Any],
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A step's terms on outputs, and its automatic weights, each by its name in logs.

    Args:
        agreement: Phase 1's term of that name, if the model has it.
    """
    progress = batch.get(batches.PROGRESS)  # None in phase 2.
    # The more rows have a label, the less a model should learn from its own answers.
    blind, unlabelled = ops.abs(losses.blind), batch[batches.UNLABELLED][0]
    trust = unlabelled * (
        ops.relu(batch[batches.TRUST][0]) if batches.TRUST in batch else 1.0
    )
    weights = automatic_weights.constraint_weights(losses, encoded)
    for layer, _ in encoded.unweighted:
        if layer.relation == EQUIVALENT:
            name = automatic_weights.log_name(layer)
            weights[name] = weights[name] * (1 - unlabelled + trust * PENALTY_SHARE)

    others = partners.borrowed_side_inputs(batch, side)
    answer = partial(model.call_head, side=others, training=progress is not None)
    outputs = answer(encoded.embeddings)
    described, own = model.describe_outputs(outputs), _flat(outputs)
    # Agreement moves both rows alike, so one that knows nothing would mislead.
    terms = {name: (1 - unlabelled) * term for name, term in agreement.items()}

    def mean_of(gaps: Callable[..., Any], pairs: dict[str, Any]) -> Any:
        total, theirs = 0.0, _flat(answer(pairs["partners"]))
        for output, *ends in zip(described, own, theirs, strict=True):
            if output.weight != 0:
                values = gaps(output, *ends, blind)
                values = ops.mean(values, axis=tuple(range(1, len(values.shape))))
                total += ops.mean(ops.where(pairs["present"], values, 0.0))
        return total

    if pairs := encoded.partners.get(EQUIVALENT):
        is_taught = progress is None or batches.TAUGHT in batch
        gaps = partial(_disagreement, follow_surer=is_taught)
        terms[loss_terms.CONSISTENCY] = unlabelled * trust * mean_of(gaps, pairs)
        if progress is not None:
            terms[loss_terms.CONSISTENCY] *= ops.clip(0.25 + 2 * progress, 0.0, 1.0)
    if batches.SHARES in batch:
        found = ops.reshape(
            described[0].distributions(own[0]), (-1, batch[batches.SHARES].shape[1])
        )
        # Half precision has no smaller probabilities.
        logs = ops.log(found + (1e-20 if model.compute_dtype == "float32" else 1e-5))
        for name, term in _class_terms(batch, found, logs, progress, trust).items():
            terms[name] = blind * unlabelled * term
    # An order does not hold under other side inputs, and phase 2 teaches it instead.
    pairs = None if side or progress is None else encoded.partners.get(ENTAILS)
    if pairs and all(output.kind == REGRESSION for output in described):
        terms[loss_terms.ORDER] = mean_of(partial(_disorder, pairs=pairs), pairs)
    started = batch.get(batches.STARTED, True)
    return {name: ops.where(started, t, 0.0) for name, t in terms.items()}, weights


def _disagreement(
    output: Output, a: Any, b: Any, blind: Any, follow_surer: bool
) -> Any:
    """The squared gap between two answers.

    Args:
        follow_surer: Whether its gradient moves mainly the less sure one. Without
            taught labels to hold them, all answers could then run to one class.
    """
    if output.kind == REGRESSION:
        return output.divergence(a, b)
    a, b = output.distributions(a), output.distributions(b)
    gaps = a - b
    if follow_surer:
        trust = [
            ops.max(ops.stop_gradient(p), -1, keepdims=True) + 1e-6 for p in (a, b)
        ]
        share = 2 / (1 + (trust[0] / trust[1]) ** CONFIDENCE_POWER)
        moving = share * a - (2 - share) * b
        gaps = moving + ops.stop_gradient(gaps - moving)
    return CONSISTENCY * blind * ops.sum(ops.square(gaps), axis=-1)


def _class_terms(
    batch: dict[str, Any], found: Any, logs: Any, progress: Any, trust: Any
) -> Any:
    """The terms for one class a row, given the probabilities and their logarithms."""
    count = found.shape[1]
    # Saturated answers would agree at no cost, and could never be corrected.
    excess = ops.relu(-ops.mean(logs, axis=1) - math.log(count / SMOOTHING))
    terms = {loss_terms.CONFIDENCE: CAP * ops.mean(excess)}
    if progress is None:
        return terms
    taught = ops.cast(batch[batches.TAUGHT][:, None] == ops.arange(count), "float32")
    terms[loss_terms.TAUGHT] = -TEACHING * ops.mean(ops.sum(taught * logs, axis=1))
    mean = ops.mean(found, axis=0)
    imbalance = ops.sum(mean * ops.log((mean + 1e-6) / batch[batches.SHARES][0]))
    # The labels' shares may be wrong, so they only guide the start.
    fade = ops.clip(2 - 2 * progress, 0.0, 1.0)
    terms[loss_terms.BALANCE] = BALANCE * trust * fade * imbalance
    return terms


def _disorder(output: Output, a: Any, b: Any, blind: Any, pairs: Any) -> Any:
    """A hinge on ordered pairs, in standard deviations, so that shrinking is no gain.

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


def _flat(outputs: Any) -> list[Any]:
    return [
        ops.cast(t if len(t.shape) > 1 else t[:, None], "float32")
        for t in tree.flatten(outputs)
    ]
