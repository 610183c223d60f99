"""The loss that trains modules and scorer together, and the accuracy."""

from typing import Any

import keras
from keras import ops

from nmn.network.base import IMPOSSIBLE, Stored, Tensor, one_hot, register
from nmn.network.scorer import ANSWER, CHOSEN, LOG_PROBABILITY, chosen_answer
from nmn.training.vocabulary import NO_AND_YES


@register
class LayoutLoss(Stored, keras.losses.Loss):
    """Computes the answer's cost L, with a gradient for a scorer rewarded by -L.

    L is -log p(y | z, w): the cross-entropy of a label, or half the squared error of
    a set, which is that of a Gaussian up to a constant.

    Args:
        exact: If True, the expectation of L over all candidates. Otherwise L of the
            sampled one, with the REINFORCE gradient.
        baseline: Whether REINFORCE subtracts the mean cost of the batch's other
            questions. That does not depend on this sample, so it adds no bias.
        entropy: The weight of a bonus for the entropy of p(z | x).
    """

    def __init__(
        self,
        answers_sets: bool,
        exact: bool = False,
        baseline: bool = False,
        entropy: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.answers_sets, self.exact = answers_sets, exact
        self.baseline, self.entropy = baseline, entropy

    def call(self, targets: Tensor, outcomes: Tensor) -> Tensor:
        costs = self._costs(ops.convert_to_tensor(targets), outcomes[..., ANSWER])
        log_p = outcomes[..., LOG_PROBABILITY]
        bonus = -self.entropy * ops.sum(ops.exp(log_p) * log_p, axis=-1)
        if self.exact:
            return ops.sum(ops.exp(log_p) * costs, axis=-1) - bonus
        chosen = outcomes[..., CHOSEN]
        cost, log_p = ops.sum(chosen * costs, -1), ops.sum(chosen * log_p, -1)
        excess = cost
        if self.baseline:
            others = ops.cast(ops.maximum(ops.shape(cost)[0] - 1, 1), cost.dtype)
            excess = cost - (ops.sum(cost) - cost) / others
        # This term's value is 0, so the logged loss stays the cost.
        score_function = ops.stop_gradient(excess) * (log_p - ops.stop_gradient(log_p))
        return cost + score_function - bonus

    def with_accuracy(self) -> dict[str, Any]:
        """Returns the arguments `loss` and `metrics` of `compile`."""
        accuracy = set_accuracy if self.answers_sets else label_accuracy
        metric = keras.metrics.MeanMetricWrapper(accuracy, name="accuracy")
        return {"loss": self, "metrics": [metric]}

    def _costs(self, targets: Tensor, answers: Tensor) -> Tensor:
        if self.answers_sets:
            return ops.sum(ops.square(answers - targets[:, None]), axis=-1) / 2
        wanted = label_credits(targets, answers.shape[-1])
        return -ops.sum(wanted[:, None] * ops.log_softmax(answers), axis=-1)


@register
class GuidedLoss(LayoutLoss):
    """Trains the modules on the full layout, and the scorer on exact answers.

    The scorer's loss is minus the log of the probability that it picks a layout whose
    set is exactly right. The squared error is a poor reward: it prefers a layout that
    is unsure of every entity, and so answers nothing, to one that is mostly right.
    """

    def call(self, targets: Tensor, outcomes: Tensor) -> Tensor:
        targets = ops.convert_to_tensor(targets)
        answers, log_p = outcomes[..., ANSWER], outcomes[..., LOG_PROBABILITY]
        right = ops.all(ops.equal(answers > 0.5, targets[:, None] > 0.5), axis=-1)
        right = ops.logical_and(right, log_p > IMPOSSIBLE / 2)
        log_right = ops.logsumexp(ops.where(right, log_p, IMPOSSIBLE), axis=-1)
        missed = ops.where(ops.any(right, axis=-1), -log_right, 0.0)
        bonus = -self.entropy * ops.sum(ops.exp(log_p) * log_p, axis=-1)
        # The full layout is the first that gives the right kind of answer.
        labels = len(NO_AND_YES)
        given, asked = (ops.sum(x[..., :labels], -1) > 0.5 for x in (answers, targets))
        suits = ops.equal(given, asked[:, None])
        first = ops.argmax(ops.cast(suits, "int32"), axis=-1)
        full = one_hot(first, ops.shape(answers)[1])
        return ops.sum(full * self._costs(targets, answers), axis=-1) + missed - bonus


@register
def set_accuracy(targets: Tensor, outcomes: Tensor) -> Tensor:
    """Tells whether the set is exact. A score of 0.5, as for no features, is out."""
    return ops.all(ops.equal(chosen_answer(outcomes) > 0.5, targets > 0.5), axis=-1)


@register
def label_accuracy(targets: Tensor, outcomes: Tensor) -> Tensor:
    """Returns the answer's credit, which is 0 for a negative (unseen) label."""
    logits = chosen_answer(outcomes)
    given = one_hot(ops.argmax(logits, axis=-1), logits.shape[-1])
    return ops.sum(given * label_credits(targets, logits.shape[-1]), axis=-1)


def label_credits(targets: Tensor, num_labels: int) -> Tensor:
    """Returns each label's credit, from labels or rows of a label and its credit."""
    if len(targets.shape) < 3:
        return one_hot(ops.reshape(ops.cast(targets, "int32"), [-1]), num_labels)
    labels = one_hot(ops.cast(targets[..., 0], "int32"), num_labels)
    return ops.sum(labels * targets[..., 1:], axis=1)
