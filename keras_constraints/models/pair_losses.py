"""The loss terms that relations put on rows which may have no label.

Nothing holds such rows apart, so a plain distance between them would be least if all
were alike. Each term here either also pushes rows apart, or is bounded.
"""

from collections.abc import Callable
from typing import Any

from keras import ops, tree

from keras_constraints.core.answers import REGRESSION
from keras_constraints.core.relations import ENTAILS, EQUIVALENT
from keras_constraints.core.teaching import CONFIDENCE_POWER
from keras_constraints.data import batches
from keras_constraints.layers.equivalence import Equivalence
from keras_constraints.models import automatic_weights, loss_terms, partners
from keras_constraints.models.automatic_weights import TaskLosses
from keras_constraints.models.outputs import Output

# Multiples of the blind loss, so that the scale of the user's loss does not matter.
CONTRAST, CONSISTENCY, BALANCE, ORDER = 0.14, 1.4, 1.4, 1.0
TEMPERATURE = 0.3


def terms_and_weights(
    model: Any,
    batch: dict[str, Any],
    encoded: partners.Constrained,
    side: list[Any],
    losses: TaskLosses,
    progress: Any = None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A step's terms on outputs, and its automatic weights, each by its name in logs.

    In `encoded`, an automatic `Equivalence` gets the contrastive penalty.

    Args:
        progress: The share of phase 1's warm-up that has passed. None in phase 2.
    """
    blind = ops.abs(losses.blind)
    weights = automatic_weights.constraint_weights(losses, encoded)
    equivalent, ordered = map(encoded.partners.get, (EQUIVALENT, ENTAILS))
    for place, (layer, _) in enumerate(encoded.unweighted):
        if type(layer) is Equivalence and layer.relation == EQUIVALENT and equivalent:
            penalties = _contrast(
                encoded.embeddings, equivalent, batch[batches.CLASSES]
            )
            encoded.unweighted[place] = layer, penalties
            weights[automatic_weights.log_name(layer)] = CONTRAST * blind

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
                values = gaps(output, *ends, blind, pairs["reverse"])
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


def _contrast(embeddings: Any, pairs: dict[str, Any], classes: Any) -> Any:
    """InfoNCE for each row: its partner must be nearer than those of other groups."""
    ends = [ops.cast(end, "float32") for end in (embeddings, pairs["partners"])]
    centre = ops.mean(ends[0] + ends[1], axis=0) / 2
    first, second = (
        end * ops.rsqrt(ops.sum(ops.square(end), axis=-1, keepdims=True) + 1e-12)
        for end in (ends[0] - centre, ends[1] - centre)
    )
    own = ops.sum(first * second, axis=-1) / TEMPERATURE
    # Cosines are bounded, so the exponentials cannot overflow.
    others = ops.exp(ops.matmul(first, ops.transpose(second)) / TEMPERATURE)
    others = ops.where(classes[:, None] == classes[None], 0.0, others)
    across, down = (ops.log(ops.exp(own) + ops.sum(others, axis)) for axis in (0, 1))
    return ops.where(pairs["present"], (across + down) / 2 - own, 0.0)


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


def _disorder(output: Output, a: Any, b: Any, blind: Any, reverse: Any) -> Any:
    """The loss of moving the first of an ordered pair down to the second."""
    reverse = ops.reshape(reverse, (-1, *[1] * (len(a.shape) - 1)))
    excess = ops.relu(ops.where(reverse, b - a, a - b))
    return ORDER * output.divergence(excess, ops.zeros_like(excess))


def _flat(outputs: Any) -> list[Any]:
    return [
        ops.cast(t if len(t.shape) > 1 else t[:, None], "float32")
        for t in tree.flatten(outputs)
    ]
