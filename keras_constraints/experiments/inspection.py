"""What a report shows of a model's answers and embeddings, as JSON values."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.manifold import TSNE

from keras_constraints.auditing.audit import audit, embed
from keras_constraints.auditing.callbacks import whole_groups
from keras_constraints.data import arrays, batches
from keras_constraints.experiments.mistakes import MAX_TEXT_LENGTH, label_names
from keras_constraints.experiments.outputs_file import ScratchArray
from keras_constraints.experiments.task import DECISIONS, Split, Task
from keras_constraints.lazy import in_slices
from keras_constraints.models.constrained_model import ConstrainedModel
from keras_constraints.models.outputs import BINARY, CATEGORICAL
from keras_constraints.relations import graphs
from keras_constraints.solvers.answers import BATCH_VALUES, REGRESSION
from keras_constraints.solvers.reconciling import reconcile_noisy

AUDITED_ROWS, MAP_ROWS, MAP_ROWS_PER_GROUP = 10_000, 400, 5


def decision(model: ConstrainedModel, task: Task) -> str:
    """Which of DECISIONS the compiled loss, or else the labels, imply."""
    split = task.validation
    sample, y = _sample(model, split), next(in_slices(split.y, split.scored))
    output, is_wide = model.describe_outputs(sample)[0], sample.size > 1
    if output.kind != REGRESSION and split.labelled is None and y.min() < 0:
        raise ValueError(
            f"`validation.y` holds {y.min()}, which is no class. Give the Split a "
            "`labelled` mask that is False for such rows."
        )
    if sample.size > y[0].size or (is_wide and output.kind == CATEGORICAL):
        return "argmax"
    if output.kind == BINARY:
        return "logit" if output.from_logits else "probability"
    if np.isin(y, (0, 1)).all():
        return "argmax" if is_wide and (y.sum(axis=-1) == 1).all() else "probability"
    if np.isin(y, (-1, 1)).all():
        return "logit"
    if (y % 1).any() and not (task.decide or task.correct):
        raise ValueError(
            f"The labels hold fractions such as {y[y % 1 > 0][0]:g}, so it is unclear "
            "which outputs are right. Give the Task a `correct` function, such as "
            "lambda outputs, y: abs(outputs.ravel() - y.ravel()) < 0.5."
        )
    return "round"


def _sample(model: ConstrainedModel, split: Split) -> np.ndarray:
    """The outputs on one row."""
    x = arrays.select(arrays.as_arrays(split.x), np.arange(1))
    return model.batch_runner.predict(x, 1)


def audit_split(model: ConstrainedModel, task: Task, split: Split) -> dict[str, Any]:
    """Audits the split, or if it is large, a sample of whole components."""
    relations = split.relations
    rows = whole_groups(relations.components(), AUDITED_ROWS)
    found = audit(
        model,
        arrays.select(arrays.as_arrays(split.x), rows),
        relations.subset(rows),
        decide=task.decide or DECISIONS[decision(model, task)],
        batch_size=task.prediction_batch_size,
    )
    result = dataclasses.asdict(found)
    for finding in [*result["findings"].values(), *result["rules"].values()]:
        finding["worst"] = [
            {"rows": [_describe(split, rows[i]) for i in case], "violation": size}
            for case, size in finding["worst"]
        ]
    return result


def predict(
    model: ConstrainedModel, task: Task, split: Split, folder: Path
) -> ScratchArray:
    """The outputs on all rows of a split, in a temporary file in `folder`."""
    x, size = arrays.as_arrays(split.x), task.prediction_batch_size
    sample = _sample(model, split)
    # Keras's `predict` reads lazy rows ahead, but has the model traced once more.
    is_lazy = arrays.is_lazy(x)
    run = partial(model.predict, verbose=0) if is_lazy else model.batch_runner.predict
    shape = len(split.y), *sample.shape[1:]
    outputs = ScratchArray(shape, sample.dtype, folder)
    outputs.decision = decision(model, task)
    order = batches.sharing_order(x)
    order = np.arange(len(outputs)) if order is None else order
    num_batches = BATCH_VALUES // (sample.size * size) + 1
    for rows in arrays.in_batches(order, num_batches * size):
        outputs[rows] = run(arrays.select(x, rows), size)
    return outputs


def reconciled(
    model: ConstrainedModel, outputs: ScratchArray, split: Split
) -> ScratchArray:
    sample = outputs[:1]
    output = model.describe_outputs(sample)[0]
    result = ScratchArray(outputs.shape, outputs.dtype, outputs.folder)
    result.decision = outputs.decision
    for rows, among in split.relations.in_batches(BATCH_VALUES // sample.size + 1):
        result[rows] = output.reconciled(outputs[rows], among, reconcile_noisy)
    return result


def shown_labels(task: Task, split: Split) -> Any:
    """What the projector shows as each row's label; None if they have no short form."""
    if task.label_names is None and split.y.ndim > 1:
        return None
    labels = np.full(len(split.y), "none", object)
    parts = in_slices(split.y, split.scored)
    labels[split.scored] = [", ".join(n) for y in parts for n in label_names(task, y)]
    return labels


def embedding_map(model: ConstrainedModel, split: Split) -> dict[str, Any]:
    """t-SNE points of a few rows from each of many classes, and lines among them."""
    classes = split.relations.classes
    order = np.argsort(classes, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    few = order[ranks < MAP_ROWS_PER_GROUP]
    grouped = few[np.bincount(classes)[classes[few]] > 1]
    few = grouped if len(grouped) >= MAP_ROWS else few
    rows = few[whole_groups(classes[few], MAP_ROWS)]
    inputs = model.model_inputs().encoder_input(arrays.as_arrays(split.x))
    embeddings = embed(model, arrays.select(inputs, rows), MAP_ROWS)
    if len(rows) < MAP_ROWS_PER_GROUP or not np.ptp(embeddings, axis=0).any():
        return {"points": [], "lines": []}
    start = "pca" if embeddings.shape[1] > 1 else "random"
    perplexity = min(30, len(rows) / 4)
    layout = TSNE(perplexity=perplexity, init=start, max_iter=400, random_state=0)
    lines = graphs.distinct_pairs(graphs.star_pairs(classes[rows]))
    points = layout.fit_transform(embeddings).astype(float).round(2)
    return {"points": points.tolist(), "lines": lines.tolist()}


def _describe(split: Split, row: int) -> str:
    if split.texts is None:
        return f"row {row if split.ids is None else split.ids[row]}"
    name = "" if split.ids is None else f"{split.ids[row]}: "
    return (name + split.texts[row])[:MAX_TEXT_LENGTH]
