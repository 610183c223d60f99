"""The loss that trains modules and scorer together, and the accuracy."""

from typing import Any, Self

import keras
from keras import ops

from nmn.network.base import FORMAT_VERSION, Tensor, one_hot, register, without_version
from nmn.network.scorer import ANSWER, CHOSEN, LOG_PROBABILITY, chosen_answer


@register
class LayoutLoss(keras.losses.Loss):
    """The answer's cost L, with a gradient for the scorer whose reward is -L.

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
        costs = self._costs(targets, outcomes[..., ANSWER])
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

    def _costs(self, targets: Tensor, answers: Tensor) -> Tensor:
        if self.answers_sets:
            return ops.sum(ops.square(answers - targets[:, None]), axis=-1) / 2
        wanted = one_hot(_labels(targets), answers.shape[-1])
        return -ops.sum(wanted[:, None] * ops.log_softmax(answers), axis=-1)

    def get_config(self) -> dict[str, Any]:
        names = "answers_sets", "exact", "baseline", "entropy"
        own = {name: getattr(self, name) for name in names}
        return {**super().get_config(), **own, "format_version": FORMAT_VERSION}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**without_version(config))


def objective(
    answers_sets: bool, exact: bool, baseline: bool, entropy: float
) -> dict[str, Any]:
    """The arguments `loss` and `metrics` of `compile`."""
    accuracy = set_accuracy if answers_sets else label_accuracy
    return {
        "loss": LayoutLoss(answers_sets, exact, baseline, entropy),
        "metrics": [keras.metrics.MeanMetricWrapper(accuracy, name="accuracy")],
    }


@register
def set_accuracy(targets: Tensor, outcomes: Tensor) -> Tensor:
    """An entity without features scores exactly 0.5, which must not count."""
    return ops.all(ops.equal(chosen_answer(outcomes) > 0.5, targets > 0.5), axis=-1)


@register
def label_accuracy(targets: Tensor, outcomes: Tensor) -> Tensor:
    """A negative label, for an answer that training never saw, is always missed."""
    return ops.equal(ops.argmax(chosen_answer(outcomes), axis=-1), _labels(targets))


def _labels(targets: Tensor) -> Tensor:
    return ops.reshape(ops.cast(targets, "int32"), [-1])
