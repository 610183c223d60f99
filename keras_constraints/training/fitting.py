"""Phase 1: checks the arguments of `fit`, and sets up its paired pipeline."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_constraints.core import validation
from keras_constraints.core.relations import EQUIVALENT, Relations, check_relations
from keras_constraints.core.summary import giant_class_warnings
from keras_constraints.layers.constraint import Constraint
from keras_constraints.layers.operations import Operations
from keras_constraints.training import arrays, batches, shortcuts
from keras_constraints.training.checkpoint import take_checkpoint
from keras_constraints.training.feed import PairedFeed
from keras_constraints.training.settling import resolve_seed, settle
from keras_constraints.training.sources import Plan, Source, open_source

if TYPE_CHECKING:
    from keras_constraints.training.model import ConstrainedModel

_STREAMS = (
    tf.data.Dataset,
    tf.distribute.DistributedDataset,
    keras.utils.PyDataset,
    Iterator,
)


def fit(
    model: "ConstrainedModel",
    x: Any,
    y: Any,
    relations: Relations | None,
    labelled: Any,
    augment: bool,
    seed: int | None,
    batch_by: Any,
    callbacks: Any,
    **stock: Any,
) -> keras.callbacks.History:
    model._assert_compile_called("fit")
    check_not_pinned(model, "fit")
    model._check_distributable()
    team = model._team()
    checkpoint, callbacks = take_checkpoint(tree.flatten(callbacks or []))
    callbacks = [count_progress(model, model), *callbacks]
    validation_size = stock["validation_batch_size"] or stock["batch_size"]
    stock["validation_data"] = validation_arrays(
        model, stock["validation_data"], validation_size
    )
    if relations is not None:
        check_relations(relations)
    plain = labelled is None and seed is None and not (relations and relations._kinds())
    # Keras's own shuffling can be neither resumed nor repeated on another worker.
    repeatable = checkpoint or (team.has_peers and not isinstance(x, _STREAMS))
    if plain and not (repeatable or batch_by is not None or arrays.is_lazy(x)):
        x = arrays.text_as_tensors(x)
        return model._fit_batches(x, y, callbacks=callbacks, **stock)

    relations = relations or Relations(_count_rows(x, labelled))
    visited = labelled_mask(labelled, relations.num_rows)
    groups = batch_groups(batch_by, relations.num_rows)
    data = x, y, stock.pop("sample_weight")
    split, class_weight = stock.pop("validation_split"), stock.pop("class_weight")
    if isinstance(x, tf.data.Dataset):
        if split and stock["validation_data"] is None:
            raise ValueError(
                "A dataset cannot be split. Pass `validation_data` instead."
            )
        stock["class_weight"] = class_weight
    else:
        data = labelled_arrays(data, relations, visited, class_weight)
        if split and stock["validation_data"] is None:
            kept, held_out = _split_rows(visited, split)
            weights = None if class_weight else data[2]
            held_out_data = (
                arrays.select(part, held_out) for part in (*data[:2], weights)
            )
            stock["validation_data"] = validation_arrays(
                model, tuple(held_out_data), validation_size
            )
            data = tuple(arrays.select(part, kept) for part in data)
            relations, visited = relations.subset(kept), visited[kept]
            groups = arrays.select(groups, kept)

    source = open_source(*data, relations, model._encoder_input, visited)
    active = prepare(model, source, relations)
    if model.constraints and relations._kinds() and not active:
        warnings.warn(
            f"No constraint reads any of {relations!r}, so they have no effect. "
            "Add the matching constraint.",
            stacklevel=3,
        )
    plan = Plan(
        visited,
        stock.pop("batch_size"),
        stock.pop("steps_per_epoch"),
        model.steps_per_execution,
        bool(stock.pop("shuffle")),
        resolve_seed(seed),
        groups,
    )
    settings = {"seed": seed, "augment": augment}
    plan, progress = settle(model, 1, checkpoint, source, relations, plan, settings)
    also_draw = [EQUIVALENT] if model.agreement_weight else []
    feed = PairedFeed(
        source,
        relations,
        active,
        plan,
        team,
        share=model._shortcut is not None,
        also_draw=also_draw,
        augment=augment,
    )
    return model._fit_feed(feed, progress, callbacks=callbacks, **stock)


def batch_groups(batch_by: Any, num_rows: int) -> np.ndarray | None:
    if batch_by is None:
        return None
    codes = validation.as_codes("batch_by", batch_by, num_rows)
    # A row without an id is a group of its own.
    return np.where(codes < 0, num_rows + np.arange(num_rows), codes)


def prepare(
    model: "ConstrainedModel", source: Source, relations: Relations
) -> list[Constraint]:
    """Builds the model, and returns the constraints that have relations to read."""
    for text in giant_class_warnings(relations.classes):
        warnings.warn(text, stacklevel=4)
    kinds = relations._kinds()
    active = [layer for layer in model.constraints if layer.relation in kinds]
    with model.distribute_strategy.scope():
        x, *labels = arrays.as_tensors(source.sample.read())
        forward = model(x, detailed=True)
        width = forward.embeddings.shape[-1]
        if labels and model.compiled:
            # Built inside the step, these would have it traced twice.
            for part in (model._compile_loss, model._compile_metrics):
                if part is not None and not part.built:
                    run: Any = getattr(part, "update_state", part)
                    run(labels[0], forward.outputs)
        for layer in active:
            if isinstance(layer, Operations):
                _build_half_spaces(model, layer, width, relations)
    return active


def require_active(
    model: "ConstrainedModel", source: Source, relations: Relations
) -> list[Constraint]:
    active = prepare(model, source, relations)
    if not active:
        raise ValueError(
            f"There is nothing to project: no constraint reads any of {relations!r}. "
            "Give the model the matching constraints."
        )
    return active


def check_not_pinned(model: "ConstrainedModel", action: str) -> None:
    if any(
        getattr(layer, "_pins_rows", False) for layer in model.encoder._flatten_layers()
    ):
        raise ValueError(
            f"A pinned model is for inference only. Call `{action}` on the model that "
            "it came from, and pin last."
        )


def count_progress(
    model: "ConstrainedModel", trainer: keras.Model, earlier_steps: int = 0
) -> keras.callbacks.Callback:
    def record(epoch: int, logs: Any) -> None:
        model._epochs_trained = epoch + 1
        model._steps_trained = earlier_steps + int(trainer.optimizer.iterations.numpy())

    return keras.callbacks.LambdaCallback(on_epoch_end=record)


def labelled_mask(labelled: Any, num_rows: int) -> np.ndarray:
    if labelled is None:
        return np.ones(num_rows, bool)
    mask = validation.as_mask("labelled", labelled, num_rows)
    if not mask.any():
        raise ValueError(
            "`labelled` is False for every row. Mark the rows with a label."
        )
    return mask


def validation_arrays(
    model: "ConstrainedModel", data: Any, batch_size: int | None
) -> Any:
    if not isinstance(data, list | tuple):
        return data
    if not arrays.is_lazy(data[0]):
        return (arrays.text_as_tensors(data[0]), *data[1:])
    share = model._shortcut is not None
    if share and (order := shortcuts.sharing_order(data[0])) is not None:
        data = [arrays.select(arrays.as_arrays(part), order) for part in data]
    return batches.streamed(tuple(data), batch_size, share, model._team())


def _numeric_labels(y: Any, visited: np.ndarray) -> Any:
    """Overwrites the placeholders of unlabelled rows, which may be None or NaN."""

    def fill(labels: np.ndarray) -> np.ndarray:
        filled = labels[np.where(visited, np.arange(len(visited)), visited.argmax())]
        filled = np.array(filled.tolist()) if filled.dtype == object else filled
        if filled.dtype.kind not in "biuf" or np.isnan(filled).any():
            row = next(
                (i for i, v in enumerate(filled.tolist()) if validation.is_missing(v)),
                0,
            )
            raise ValueError(
                f"`y` must hold numbers, but row {row} is {labels[row]!r:.60}. "
                "Encode the labels, and mark rows that have none with `labelled=`."
            )
        return filled

    return tree.map_structure(fill, y)


def _count_rows(x: Any, labelled: Any) -> int:
    if labelled is not None:
        return len(labelled)
    if isinstance(x, tf.data.Dataset):
        raise ValueError(
            "`seed`, `batch_by` and `Checkpoint` need numbered rows, and a dataset "
            "has none. Pass `relations=Relations(num_rows)`, or arrays."
        )
    return arrays.count_rows(x=arrays.as_arrays(x))


def labelled_arrays(
    data: tuple[Any, Any, Any],
    relations: Relations,
    visited: np.ndarray,
    class_weight: Any = None,
) -> tuple[Any, Any, Any]:
    x, y, sample_weight = map(arrays.as_arrays, data)
    check_relations(relations, arrays.count_rows(x=x, y=y, sample_weight=sample_weight))
    if y is None:
        return x, y, sample_weight
    y = _numeric_labels(y, visited)
    if not class_weight:
        return x, y, sample_weight
    if sample_weight is not None or tree.is_nested(y):
        raise ValueError(
            "`class_weight` needs a single output and no `sample_weight`. Fold the "
            "class weights into `sample_weight` instead."
        )
    columns = y.reshape(len(y), -1)
    classes = columns.argmax(axis=1) if columns.shape[1] > 1 else columns[:, 0].round()
    weights = [class_weight.get(int(label), 1.0) for label in classes]
    return x, y, np.array(weights, "float32")


def _split_rows(visited: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """Holds out the last labelled rows. They serve as no one's partners."""
    labelled = np.flatnonzero(visited)
    count = int(len(labelled) * (1 - share))
    if not 0 < count < len(labelled):
        raise ValueError(
            f"`validation_split={share}` of {len(labelled)} labelled rows leaves one "
            "side empty. Choose another share between 0 and 1."
        )
    return np.setdiff1d(np.arange(len(visited)), labelled[count:]), labelled[count:]


def _build_half_spaces(
    model: "ConstrainedModel", layer: Operations, width: int, relations: Relations
) -> None:
    if not layer.built:
        if model.compiled and model.optimizer.built:
            raise ValueError(
                "Operations adds weights, but the optimizer has already been used "
                "without them. Call `compile` again first."
            )
        layer.names = layer.names or relations.operation_names
        layer(tf.zeros((1, width)))
    if not set(layer.names or ()) & set(relations.operation_names):
        raise ValueError(
            f"Operations knows {layer.names!r:.80}, and `relations` names none of "
            f"them: {relations.operation_names!r:.80}. Use the same names, or a new "
            "layer."
        )
