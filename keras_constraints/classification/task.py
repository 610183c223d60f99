"""A table as a `Task`: its splits, its labels, its recipe and its settings."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from keras_constraints.classification.decisions import UNSEEN
from keras_constraints.classification.preprocessing import WIDTH
from keras_constraints.classification.solver import can_solve
from keras_constraints.experiments import Split, Task, start_tensorflow
from keras_constraints.lazy import SparseArray
from keras_constraints.pretrained.files import ModelFiles
from keras_constraints.storage import digest
from keras_constraints.tables import Table
from keras_constraints.tables.splitting import split_rows, training_labels
from keras_constraints.tables.table import TEST, TRAIN, VALIDATION

NAME = "table"
WEIGHT, EPOCHS = 0.1, 12
LEARNING_RATE, OWN_ENCODER_LEARNING_RATE = 0.01, 0.002
FINE_TUNING_LEARNING_RATE, FINE_TUNING_EPOCHS = 5e-5, 4
MIN_STEPS_PER_EPOCH, MAX_STEPS_PER_EPOCH = 20, 1000


def table_task(
    table: Table,
    vectors: np.ndarray | None = None,
    encoder_path: Path | None = None,
    *,
    pretrained: ModelFiles | None = None,
    fine_tune: bool = False,
    solve: bool = False,
    keep_validation: bool = False,
    epochs: int | None = None,
    learning_rate: float | None = None,
    separator: str = "|",
    reading: dict[str, Any] | None = None,
) -> Task:
    """Makes the task of classifying a table's texts, or the `vectors` in their place.

    Args:
        encoder_path: A `.keras` file. It or `pretrained` replaces the default encoder.
        solve: Whether to use the solver where it can do without gradient steps.
        keep_validation: Whether the solver, which holds out folds of its own, must
            leave the validation rows out even if the table did not name them.
        reading: How the table was read, for `predict` to read others alike.
    """
    rows = split_rows(table)
    names = training_labels(table, rows)
    multi_label = table.multi_label
    x = np.array(table.texts, object) if vectors is None else vectors
    width = WIDTH if vectors is None else vectors.shape[1]
    solve = solve and not (encoder_path or fine_tune)
    solve = solve and can_solve(len(rows[TRAIN]), width, len(names))
    named = table.split is not None and table.labelled[table.split == VALIDATION].any()
    if refits := solve and not (named or keep_validation):
        rows[TRAIN] = np.union1d(rows[TRAIN], rows[VALIDATION])
    y = encode_labels(table, names)
    graph = table.label_rules.graph(names) if multi_label else None
    splits = {
        name: Split(
            x[some],
            y.select(some) if multi_label else y[some],
            table.relations_among(some, names).with_label_graph(graph),
            table.labelled[some],
            texts=[table.texts[row] for row in some],
            ids=[table.ids[row] for row in some],
        )
        for name, some in rows.items()
        if table.labelled[some].any()
    }
    yes = table.find_yes(names, multi_label)

    # Only now, so that a table that will not do is refused at once.
    start_tensorflow()
    from keras_constraints.classification.features import TextFeatures
    from keras_constraints.classification.recipe import Recipe

    features = None
    if (pretrained and not fine_tune) or (solve and vectors is None):
        features = TextFeatures(splits[TRAIN].x.tolist(), pretrained)
        x = features.vectors(table.texts)
        splits = {name: replace(one, x=x[rows[name]]) for name, one in splits.items()}
    train, num_rows = splits[TRAIN], len(rows[TRAIN])
    rate = OWN_ENCODER_LEARNING_RATE if encoder_path else LEARNING_RATE
    rate = learning_rate or (FINE_TUNING_LEARNING_RATE if fine_tune else rate)
    recipe = Recipe(
        train=train,
        validation=splits[VALIDATION],
        in_validation=np.isin(rows[TRAIN], rows[VALIDATION]),
        names=names,
        multi_label=multi_label,
        at_least_one=table.none_label is None,
        graph=graph,
        separator=separator if multi_label else None,
        none_label=table.none_label,
        encoder=pretrained if fine_tune else encoder_path,
        features=features,
        yes=yes,
        learning_rate=rate,
        solves=solve,
    )
    optional: dict[str, Any] = {"encoder": encoder_path and encoder_path.name}
    if pretrained:
        optional = {"encoder": pretrained.name, "encoder_sha256": pretrained.digest}
        optional["fine_tune"] = fine_tune
    if graph:
        optional["label_rules"] = graph.arguments()
    if refits:
        optional["trained_on_validation"] = True
    inputs: list[Any] = [json.dumps([table.texts, table.operations]).encode(), vectors]
    inputs.append(encoder_path if encoder_path and encoder_path.is_file() else None)
    epochs = epochs or (FINE_TUNING_EPOCHS if fine_tune else EPOCHS)
    batch_size = 32 if num_rows <= 32 * MAX_STEPS_PER_EPOCH else 128
    steps = -(-num_rows // batch_size)
    return Task(
        name=NAME,
        train=train,
        validation=splits[VALIDATION],
        test=splits.get(TEST),
        build=recipe.build,
        compile=recipe.compile,
        constraints=recipe.constraints,
        make_learner=recipe.make_learner,
        export=recipe.export,
        weight=WEIGHT,
        epochs=epochs,
        distill_epochs=max(epochs // (3 if train.has_unlabelled else 6), 1),
        # With these encoders, teaching in phase 2 alone validates better.
        sampling="paper",
        batch_size=batch_size,
        steps_per_epoch=min(max(steps, MIN_STEPS_PER_EPOCH), MAX_STEPS_PER_EPOCH),
        prediction_batch_size=256,
        label_names=names,
        digest_inputs=features is None,
        decide=recipe.decide if multi_label else None,
        confidence=recipe.confidence,
        measure=recipe.measure,
        choose_thresholds=recipe.choose_thresholds if multi_label else None,
        settings={
            "table": table.path.name,
            "reading": reading or {},
            "labels": names,
            "multi_label": multi_label,
            "vector_width": None if vectors is None else vectors.shape[1],
            "yes_label": table.yes_label,
            "none_label": table.none_label,
            **optional,
            "learning_rate": rate,
            "solved": solve,
            "inputs_sha256": digest(part for part in inputs if part is not None),
        },
    )


def encode_labels(table: Table, names: list[str]) -> Any:
    """Returns the targets. A label not in `names` equals no prediction."""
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
