"""A table as a `Task`: its splits, its labels, and how it is trained and scored."""

import hashlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import keras_constraints as kc
from keras_constraints.classification.classifier import chosen_labels
from keras_constraints.classification.solver import can_solve
from keras_constraints.experiments import Method, Split, Task, folders
from keras_constraints.lazy import SparseArray, row_slices
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.tables import Table
from keras_constraints.tables.splitting import split_rows, training_labels
from keras_constraints.tables.table import TEST, TRAIN, VALIDATION

NAME = "table"
WEIGHT, EPOCHS = 0.1, 12
# As shares of the equivalence weight.
ENTAILMENT_SHARE, OPERATIONS_SHARE = 0.1, 0.1
LEARNING_RATE, OWN_ENCODER_LEARNING_RATE = 0.01, 0.002
FINE_TUNING_LEARNING_RATE, FINE_TUNING_EPOCHS = 5e-5, 4
MIN_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH = 20, 1000
# In the first column, for a row with a label that training never saw.
UNSEEN = 0.5


def table_task(
    table: Table,
    vectors: np.ndarray | None = None,
    encoder_path: Path | None = None,
    *,
    pretrained: ModelFiles | None = None,
    fine_tune: bool = False,
    solve: bool = False,
    epochs: int | None = None,
    learning_rate: float | None = None,
    separator: str = "|",
    reading: dict[str, Any] | None = None,
) -> Task:
    """Makes the task of classifying a table's texts, or the `vectors` in their place.

    Args:
        encoder_path: A `.keras` file. It or `pretrained` replaces the default encoder.
        solve: Whether a head on fixed vectors may be solved, without gradient steps.
        reading: How the table was read, for `predict` to read others alike.
    """
    rows = split_rows(table)
    names = training_labels(table, rows)
    x = np.array(table.texts, object) if vectors is None else vectors
    features = None
    if pretrained and not fine_tune:
        from keras_constraints.classification.features import TextFeatures

        features = TextFeatures(x[rows[TRAIN]].tolist(), pretrained)
        x = features.vectors(table.texts)
    solves = solve and not encoder_path and x.ndim == 2
    solves = solves and can_solve(len(rows[TRAIN]), x.shape[1], len(names))
    y, multi_label = encode_labels(table, names), table.multi_label
    splits = {
        name: Split(
            x[some],
            y.select(some) if multi_label else y[some],
            table.relations_among(some, names),
            table.labelled[some],
            texts=[table.texts[row] for row in some],
            ids=[table.ids[row] for row in some],
        )
        for name, some in rows.items()
        if table.labelled[some].any()
    }
    train, units = splits[TRAIN], 1.0
    if vectors is not None:
        from keras_constraints.classification.scaling import column_scaling

        units = column_scaling(train.x, train.y, train.scored)[1]
    rate = OWN_ENCODER_LEARNING_RATE if encoder_path else LEARNING_RATE
    rate = learning_rate or (FINE_TUNING_LEARNING_RATE if fine_tune else rate)
    epochs = epochs or (FINE_TUNING_EPOCHS if fine_tune else EPOCHS)
    batch_size = 32 if len(rows[TRAIN]) <= 32 * MAX_STEPS_PER_EPOCH else 128
    steps = -(-len(rows[TRAIN]) // batch_size)

    def build() -> tuple[Any, Any]:
        from keras_constraints.classification import encoders

        if pretrained and fine_tune:
            from keras_constraints.classification.fine_tuning import (
                build_for_fine_tuning,
            )

            return build_for_fine_tuning(pretrained, train, len(names), multi_label)
        if encoder_path:
            encoder = encoders.saved_encoder(encoder_path, x)
        elif x.ndim == 1:
            encoder = encoders.text_encoder(train.x)
        else:
            encoder = encoders.vector_encoder(train.x, units)
        encoder = encoders.normalizing(encoder) if x.ndim == 1 else encoder
        return encoder, encoders.head(encoder.output.shape[1], len(names), multi_label)

    def compile_model(model: Any, steps: int) -> None:
        import keras

        from keras_constraints.classification.optimizer import FusedAdam

        schedule = keras.optimizers.schedules.CosineDecay(rate, steps)
        if multi_label:
            loss, accuracy = "binary_crossentropy", kc.RoundedAccuracy()
        else:
            plain = keras.losses.SparseCategoricalCrossentropy
            loss = (kc.SmoothedCrossentropy if teaches else plain)(ignore_class=-1)
            accuracy = keras.metrics.SparseCategoricalAccuracy("accuracy")
        model.compile(FusedAdam(schedule), loss, metrics=[accuracy], jit_compile=False)

    def constraints(weight: float, project: bool) -> list[Any]:
        # The loss of several labels is their mean, so each one pulls that much less.
        weight /= len(names) if multi_label else 1
        return [
            kc.Equivalence(weight, project=project),
            kc.Entailment(ENTAILMENT_SHARE * weight, project=project),
            kc.Operations(OPERATIONS_SHARE * weight, project=project),
        ]

    def export(model: Any, folder: Path) -> None:
        from keras_constraints.classification.serving import export_classifier
        from keras_constraints.classification.trials import compile_for_saving

        if features:
            # Training needed only the vectors, but what is kept takes raw strings.
            model = features.in_front_of(model)
            compile_for_saving(compile_model, model)
            model.save(folder / folders.MODEL)
        joined_by = separator if multi_label else None
        path = folder / folders.SAVED_MODEL
        export_classifier(model, path, names, joined_by, table.none_label)

    def make_trial(task: Task, method: Method, *arguments: Any) -> Any:
        from keras_constraints.classification.trials import SolvedTrial, TableTrial

        if solves and is_solved(method):
            options = {"own_width": features and features.own_width, "units": units}
            return SolvedTrial(task, method, *arguments, **options)
        return TableTrial(task, method, *arguments)

    yes, at_least_one = table.find_yes(names, multi_label), table.none_label is None
    decide: Any = None
    measure: Any = None if yes is None else partial(f1_of_yes, yes=names.index(yes))
    if multi_label:
        decide = partial(chosen_labels, at_least_one=at_least_one)
        measure = partial(f1_of_sets, at_least_one=at_least_one)
    # To tell which rows to believe, phase 2 needs a loss that keeps the model modest.
    teaches = not table.labelled[rows[TRAIN]].all()
    encoder: dict[str, Any] = {"encoder": encoder_path and encoder_path.name}
    if pretrained:
        encoder = {"encoder": pretrained.name, "encoder_sha256": pretrained.digest}
        encoder["fine_tune"] = fine_tune
    return Task(
        name=NAME,
        train=train,
        validation=splits[VALIDATION],
        test=splits.get(TEST),
        build=build,
        compile=compile_model,
        constraints=constraints,
        weight=WEIGHT,
        epochs=epochs,
        distill_epochs=max(epochs // (3 if teaches else 6), 1),
        # With these encoders, teaching in phase 2 alone validates better.
        sampling="paper",
        batch_size=batch_size,
        steps_per_epoch=min(max(steps, MIN_STEPS_PER_EPOCH), MAX_STEPS_PER_EPOCH),
        prediction_batch_size=256,
        decide=decide,
        measure=measure,
        label_names=names,
        export=export,
        _computed_inputs=features is not None,
        _make_trial=make_trial,
        settings={
            "table": table.path.name,
            "reading": reading or {},
            "labels": names,
            "multi_label": multi_label,
            "vector_width": None if vectors is None else vectors.shape[1],
            "yes_label": table.yes_label,
            "none_label": table.none_label,
            **encoder,
            "learning_rate": rate,
            "solved": solves,
            "inputs_sha256": _fingerprint(table, vectors, encoder_path),
        },
    )


def is_solved(method: Method) -> bool:
    """Whether the solver can do the method. Moving embeddings takes gradient steps."""
    return method.phase_2 == "full" or not (method.constrain or method.augment)


def _fingerprint(table: Table, vectors: np.ndarray | None, encoder: Path | None) -> str:
    digest = hashlib.sha256(json.dumps([table.texts, table.operations]).encode())
    if vectors is not None:
        digest.update(vectors.data)
    if encoder and encoder.is_file():
        digest.update(encoder.read_bytes())
    return digest.hexdigest()


def encode_labels(table: Table, names: list[str]) -> Any:
    """The targets. A label not in `names` gets a value that no prediction equals."""
    columns = {name: column for column, name in enumerate(names)}
    if not table.multi_label:
        numbers = [columns.get(own[0], -1) if own else -1 for own in table.labels]
        return np.array(numbers)
    cells: dict[tuple[int, int], float] = {}
    for row, own in enumerate(table.labels):
        cells |= {(row, columns[name]): 1.0 for name in own if name in columns}
        if any(name not in columns and name != table.none_label for name in own):
            cells[row, 0] = UNSEEN
    places, shape = tuple(np.array([*cells]).T), (len(table), len(names))
    matrix = sparse.csr_array(([*cells.values()], places), shape, "float32")
    return SparseArray(matrix, "float16")


def f1_of_yes(scores: np.ndarray, split: Split, yes: int) -> dict[str, float | None]:
    said, true = scores.argmax(-1)[split.scored] == yes, split.y[split.scored] == yes
    total = said.sum() + true.sum()
    return {"f1": float(2 * (said & true).sum() / total) if total else None}


def f1_of_sets(
    scores: np.ndarray, split: Split, at_least_one: bool
) -> dict[str, float | None]:
    """Micro F1, and macro F1 over the labels that some row has or gets."""
    rows, unseen = split.scored, 0
    hits, totals = np.zeros((2, scores.shape[1]))
    for part in row_slices((len(rows), scores.shape[1])):
        said, y = chosen_labels(scores[rows[part]], at_least_one), split.y[rows[part]]
        hits += (said & (y == 1)).sum(axis=0)
        totals += said.sum(axis=0) + (y == 1).sum(axis=0)
        unseen += int((y == UNSEEN).sum())
    if not totals.any():
        return {"f1_micro": None, "f1_macro": None}
    return {
        "f1_micro": float(2 * hits.sum() / (totals.sum() + unseen)),
        "f1_macro": float(np.mean(2 * hits[totals > 0] / totals[totals > 0])),
    }
