"""The loss terms that relations put on the outputs of rows which may have no label."""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from keras_constraints.core.answers import REGRESSION
from keras_constraints.core.relations import ENTAILS, EQUIVALENT
from keras_constraints.core.teaching import CONFIDENCE_POWER
from keras_constraints.data import batches
from keras_constraints.models import automatic_weights, loss_terms, partners
from keras_constraints.models.automatic_weights import TaskLosses
from keras_constraints.models.outputs import Output

# Multiples of the blind loss, so that the scale of the user's loss does not matter.
CONSISTENCY, BALANCE, ORDER = 1.4, 1.4, 14.0
# The gap that an ordered pair must keep, as a multiple of the pairs' mean violation.
MARGIN = 6.0
# No label holds these rows apart, so their embeddings are pulled together gently.
PENALTY_SHARE = 0.15


def terms_and_weights(
    model: Any,
    batch: dict[str, Any],
    encoded: partners.Constrained,
    side: list[Any],
    losses: TaskLosses,
    progress: Any = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A step's terms on outputs, and its automatic weights, each by its name in logs.

    Args:
        progress: The share of phase 1's warm-up that has passed. None in phase 2.
    """
    blind = ops.abs(losses.blind)
    weights = automatic_weights.constraint_weights(losses, encoded)
    equivalent, ordered = map(encoded.partners.get, (EQUIVALENT, ENTAILS))
    for layer, _ in encoded.unweighted:
        if layer.relation == EQUIVALENT:
            weights[automatic_weights.log_name(layer)] *= PENALTY_SHARE

    # Equivalence holds under any side inputs, but the other relations do not.
    ordered = None if side else ordered
    if not (equivalent or ordered):
        return {}, weights
    side = partners.borrowed_side_inputs(batch, side)

    def answer(embeddings: Any) -> Any:
        return model.call_head(embeddings, side, progress is not None)

    own, terms = answer(encoded.embeddings), {}
    described = model._describe(own)

    def mean_of(gaps: Callable[..., Any], pairs: dict[str, Any]) -> Any:
        total = 0.0
        theirs = answer(pairs["partners"])
        for output, *ends in zip(described, *map(_flat, (own, theirs)), strict=True):
            if output.weight != 0:
                values = gaps(output, *ends, blind, pairs)
                values = ops.mean(values, axis=tuple(range(1, len(values.shape))))
                total += ops.mean(ops.where(pairs["present"], values, 0.0))
        return total

    if equivalent:
        terms[loss_terms.CONSISTENCY] = mean_of(_disagreement, equivalent)
    if equivalent and progress is not None:
        # Early answers are noise, and would be locked in.
        terms[loss_terms.CONSISTENCY] *= ops.minimum(2 * progress, 1.0)
    if equivalent and batches.SHARES in batch:
        imbalance = _imbalance(described[0], _flat(own)[0], batch[batches.SHARES][0])
        # The labels' shares may be wrong, so they only guide the start.
        fade = ops.clip(2 - 2 * progress, 0.0, 1.0)
        terms[loss_terms.BALANCE] = BALANCE * blind * fade * imbalance
    if ordered and all(output.kind == REGRESSION for output in described):
        terms[loss_terms.ORDER] = mean_of(_disorder, ordered)
    return terms, weights


def _disagreement(output: Output, a: Any, b: Any, blind: Any, _: Any) -> Any:
    """The squared gap between two answers. Its gradient moves the less sure one."""
    if output.kind == REGRESSION:
        return output.divergence(a, b)
    a, b = output.distributions(a), output.distributions(b)
    trust = [ops.max(ops.stop_gradient(p), axis=-1, keepdims=True) for p in (a, b)]
    share = 2 / (1 + ((trust[0] + 1e-6) / (trust[1] + 1e-6)) ** CONFIDENCE_POWER)
    moving = share * a - (2 - share) * b
    gaps = moving + ops.stop_gradient(a - b - moving)
    return CONSISTENCY * blind * ops.sum(ops.square(gaps), axis=-1)


def _imbalance(output: Output, outputs: Any, shares: Any) -> Any:
    """The KL divergence of a batch's mean answer from the classes' shares."""
    found = ops.reshape(ops.mean(output.distributions(outputs), axis=0), (-1,))
    return ops.sum(found * ops.log((found + 1e-6) / shares))


def _disorder(output: Output, a: Any, b: Any, blind: Any, pairs: Any) -> Any:
    """A hinge on ordered pairs, in standard deviations, so that shrinking gains nothing.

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
    return (
        ORDER * ops.stop_gradient(unit) * ops.relu(excess + ops.stop_gradient(margin))
    )


def _flat(outputs: Any) -> list[Any]:
    return [
        ops.cast(t if len(t.shape) > 1 else t[:, None], "float32")
        for t in tree.flatten(outputs)
    ]
