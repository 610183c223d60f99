"""Makes the probabilities of every row obey rules between its labels."""

from typing import Any

import keras
from keras import ops

from keras_constraints.relations.label_graph import LabelGraph


@keras.saving.register_keras_serializable("keras_constraints")
class LabelRules(keras.Layer):
    """Makes multi-label probabilities obey rules between labels, for every input.

    Put it last in any model, after a sigmoid of shape (rows, labels). Its outputs have
    exactly `p[i] <= p[j]` for each entailment and `p[i] + p[j] <= 1` for each
    exclusion, so the decisions `p > 0.5` obey too. They are float32 under mixed
    precision. Rows that already obey stay as they are, and NaN stays NaN.

    Each label moves to the mean of the highest probability at or below it and the
    lowest at or above it. Labels that exclude each other then share their excess.
    Binary cross-entropy gives each input the gradient that it would have without the
    layer, since the exact one blames the wrong labels and trains a worse model.

    Args:
        entails: Pairs of labels: if the first applies, so does the second. Or a dict
            from each label to its parent.
        excludes: Pairs of labels that never apply together.
        labels: The name of each column, if the pairs are names and not columns.

    Example:
        >>> rules = LabelRules(entails=[("cat", "pet")], labels=["cat", "pet"])
        >>> rules(ops.array([[0.75, 0.25]])).numpy().tolist()
        [[0.5, 0.5]]
    """

    def __init__(
        self, entails: Any = (), excludes: Any = (), labels: Any = None, **kwargs: Any
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.graph = LabelGraph(entails, excludes, labels)
        self.input_spec = keras.InputSpec(ndim=2)
        self._precision = keras.backend.result_type(self.variable_dtype, "float32")

    def build(self, input_shape: tuple[int, int]) -> None:
        self.graph.check_width(input_shape[-1])
        self.input_spec = keras.InputSpec(ndim=2, axes={-1: input_shape[-1]})

    def compute_output_spec(self, inputs: Any) -> Any:
        return keras.KerasTensor(inputs.shape, self._precision)

    def call(self, inputs: Any) -> Any:
        given = ops.cast(inputs, self._precision)
        obeying = self.graph.enforce(ops.stop_gradient(given), ops)
        return _with_own_gradient(given, obeying)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.graph.arguments()}


@ops.custom_gradient
def _with_own_gradient(given: Any, obeying: Any) -> Any:
    """Returns `obeying`, with the gradient that cross-entropy would give `given`."""

    def gradient(*args: Any, upstream: Any = None) -> Any:
        upstream = args[0] if upstream is None else upstream
        # The sign tells the label: the gradient is -1 / p for yes, 1 / (1 - p) for no.
        new, old = (
            ops.clip(ops.where(upstream < 0, p, 1 - p), keras.config.epsilon(), 1)
            for p in (obeying, given)
        )
        return upstream * new / old, ops.zeros_like(obeying)

    return obeying, gradient
