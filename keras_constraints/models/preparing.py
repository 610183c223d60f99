"""Readies a `ConstrainedModel` and its relations, for training or for pinning."""

import warnings
from typing import Any

import numpy as np
from keras import tree

from keras_constraints.backend.tensors import as_tensors, text_as_tensors
from keras_constraints.data import arrays, batches
from keras_constraints.data.training_data import Source
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations
from keras_constraints.models.step import Answered, compute_loss
from keras_constraints.relations.relations import Relations
from keras_constraints.relations.summary import giant_class_warnings
from keras_constraints.solvers.screening import screen, undecided

_SCREENING_BATCH_SIZE = 512


def prepare(
    model: Any,
    source: Source,
    relations: Relations,
    labelled: np.ndarray | None = None,
    is_trained: bool = True,
) -> tuple[Relations, list[Constraint]]:
    """Builds the model. Returns the screened relations, and the constraints on them.

    Screening drops the uncertain relations that labels and answers speak against.

    Args:
        labelled: A mask of the rows with a label. None if the model is not to train.
    """
    scope = model.get_workers().strategy.scope
    with scope():
        x, *labels = as_tensors(source.sample())
        outputs, step = model(x, detailed=True)
        if labelled is not None and labels and model.train_function is None:
            # Built inside the step, these would have it traced twice.
            compute_loss(model, answered := Answered(x, labels[0], outputs))
            model.compute_metrics(*answered)
    if relations.has_uncertain():
        x, y, *_ = *source.all_rows(), None
        # Related rows need not have related answers if their side inputs differ.
        answerer = model.batch_runner.answerer
        answer = None if step.side else answerer(x, _SCREENING_BATCH_SIZE)
        if answer and not is_trained:
            answer = undecided(answer)
        y = None if labelled is None else tree.flatten(y)[0]
        relations = screen(answer, relations, y, labelled).relations
    for text in giant_class_warnings(relations.classes):
        warnings.warn(text, stacklevel=5)
    kinds = relations.kinds()
    active = [layer for layer in model.constraints if layer.relation in kinds]
    for layer in (layer for layer in active if isinstance(layer, Operations)):
        if not layer.built and model.compiled and model.optimizer.built:
            raise ValueError(
                "Operations adds weights, but the optimizer has already been "
                "used without them. Call `compile` again first."
            )
        with scope():
            layer.build_for(relations, step.embeddings.shape[-1])
    return relations, active


def evaluation_data(model: Any, data: Any, batch_size: int | None) -> Any:
    """Returns held-out data in a form that Keras's `evaluate` takes."""
    if not isinstance(data, list | tuple):
        return data
    has_classes = model.model_inputs().has_classes
    if len(data) > 1 and arrays.lacks_labels(data[1], has_classes):
        data = [*map(arrays.as_arrays, data)]
        rows = np.flatnonzero(arrays.has_label(data[1], has_classes))
        data = [arrays.select(part, rows) for part in data]
    if not any(map(arrays.is_lazy, data[:2])):
        return (text_as_tensors(data[0]), *data[1:])
    own_rows = model.get_workers().own_rows
    return batches.as_dataset(data, batch_size, model.shares_side_inputs, own_rows)[0]
