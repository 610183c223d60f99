"""Runs phase 2: makes its targets, teacher and optimizer, and judges its result."""

import dataclasses
import os
import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import tree
from keras.callbacks import BackupAndRestore, CSVLogger, TensorBoard

from keras_constraints import keras_internals
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.callbacks.checkpoint import TARGETS_FILE
from keras_constraints.callbacks.keep_best import KeepBest
from keras_constraints.callbacks.training_count import CountTraining
from keras_constraints.data import arrays, batches, targets_file
from keras_constraints.data.array_source import ArraySource
from keras_constraints.data.partner_feed import PartnerFeed, View
from keras_constraints.data.source import Plan
from keras_constraints.data.training_data import TrainingData, open_source
from keras_constraints.layers.joint_projection import project_jointly
from keras_constraints.models import preparing
from keras_constraints.models.collapse import CollapseCheck
from keras_constraints.models.distiller import LABEL_WEIGHTS, ROWS, TARGETS, Distiller
from keras_constraints.models.phase import Phase
from keras_constraints.models.phase_two_optimizer import optimizer_like
from keras_constraints.models.targets import open_targets
from keras_constraints.models.teacher import Teacher, will_teach
from keras_constraints.models.views import as_view
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.relations.relations import EQUIVALENT

FINE_TUNING_RATE_SHARE = 0.1
_ENCODING_BATCH_SIZE = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """The arguments of `ConstrainedModel.distill` that are not about the data."""

    epochs: int
    optimizer: Any
    embedding_weight: float | None
    output_weight: float
    teach: bool | None
    views: Any
    from_scratch: bool
    keep_best: bool
    monitor: str | None
    mode: str
    targets_path: str | os.PathLike[str] | None


def distill(
    model: Any,
    phase: Phase,
    data: TrainingData,
    plan: Plan,
    options: Options,
    stock: dict[str, Any],
) -> keras.callbacks.History:
    """Trains, and keeps the better phase's weights. `stock` is for Keras's `fit`."""
    if any(isinstance(callback, BackupAndRestore) for callback in phase.callbacks):
        raise ValueError(
            "`BackupAndRestore` cannot tell the two phases apart, and would restore "
            'one into the other. Pass `kc.Checkpoint("checkpoint")` to both instead.'
        )
    stated = data.relations
    width = model._build_on(data.source, for_training=True)
    data = preparing.screened(model.batch_runner, data, is_trained=True)
    active = model._activate(data.relations, width)
    view = as_view(options.views, data.source.encoder_inputs, model._numpy_function)
    x, y, _ = keras.utils.unpack_x_y_sample_weight(data.source.sample.read())
    teach = options.teach is not False and bool(view or not data.labelled.all())
    if teach := teach and (y is not None or bool(options.teach)):
        outputs, has_side = model(as_tensors(x)), bool(model.input_layout.side)
        teach = will_teach(
            options.teach, has_side, model.describe_outputs(outputs), outputs, y
        )
    if not (teach or view or active or stated.has_uncertain()):
        return _decline(model, data)
    check = None
    if y is None and not options.output_weight and arrays.is_lazy(data.x):
        # The head is never run, so its large side inputs need not be read.
        x = arrays.without_lazy_columns(data.x, keep=data.source.encoder_inputs)
        source = open_source(x, data.relations, model.model_inputs())
        data = dataclasses.replace(data, source=source)
    elif options.keep_best:
        check = CollapseCheck(model.batch_runner, data)

    with phase.workers.strategy.scope():
        weights = options.embedding_weight, options.output_weight
        distiller = Distiller(model, active, *weights, bool(data.labelled.all()))
    keeper = None
    if stock["validation_data"] is not None:
        keeper = _keeper(model, plan, options, stock)
        phase.callbacks.insert(0, keeper)
    start, harm = model.encoder.get_weights(), None
    try:
        history = _train(distiller, phase, data, plan, options, teach, view, stock)
    finally:
        # An error or Ctrl-C must not leave a worse model either.
        if keeper and options.keep_best:
            keeper.restore()
        if check and (harm := check.harm(is_validated=keeper is not None)):
            model.encoder.set_weights(start)
    if harm:
        warnings.warn(f"{harm}, so the phase 1 weights are kept.", stacklevel=3)
        history.kept = "phase 1"
    elif keeper:
        history.kept = keeper.conclude(options.keep_best, stock["verbose"] != 0)
    else:
        history.kept = "phase 2"
    if check:
        check.warn_of_one_answer(history.kept)
    return history


def _decline(model: Any, data: TrainingData) -> keras.callbacks.History:
    """The result of a phase 2 that has nothing to do."""
    warnings.warn(
        "Phase 2 has no row to teach and nothing to project, as no constraint reads "
        f"any of {data.relations!r}. So the phase 1 weights are kept.",
        stacklevel=4,
    )
    history = keras.callbacks.History()
    history.set_model(model)
    history.epoch, history.kept = [], "phase 1"
    return history


def _keeper(model: Any, plan: Plan, options: Options, stock: Any) -> KeepBest:
    """A callback whose score to beat is that of the present weights."""
    x, y, weights = keras.utils.unpack_x_y_sample_weight(stock["validation_data"])
    size = None if y is None else stock["validation_batch_size"] or plan.batch_size
    steps = stock["validation_steps"]
    logs = model.evaluate(x, y, size, 0, weights, steps, return_dict=True)
    criterion = options.monitor, options.mode
    return KeepBest.from_scores(model.encoder, model.metrics, logs, *criterion)


def _train(
    distiller: Distiller,
    phase: Phase,
    data: TrainingData,
    plan: Plan,
    options: Options,
    teach: bool,
    view: View | None,
    stock: dict[str, Any],
) -> keras.callbacks.History:
    """Computes the targets, and trains on them."""
    model, active, workers = distiller.student, distiller.active, phase.workers
    source, relations, path = data.source, data.relations, options.targets_path
    if phase.checkpoint and path is None:
        path = phase.checkpoint.directory / TARGETS_FILE
    if path is not None:
        workers.on_chief(lambda: targets_file.check_replaceable(path))
    variables = tree.flatten([model.encoder.weights, [c.weights for c in active]])
    # A digest spells out each shape, which stored ones have in TensorFlow's form.
    origin = {"encoder": fingerprint([tf.constant(v.numpy()) for v in variables])}
    settings = {
        **origin,
        "epochs": options.epochs,
        "loss weights": [*distiller.given_weights(), options.from_scratch],
        "teach": teach,
        "views": options.views,
    }
    plan = phase.agree_on(plan, data, {**model._objective(), **settings})
    # A dataset may give other rows on each pass, so its targets are never reused.
    if phase.checkpoint and isinstance(source, ArraySource):
        origin["data"] = fingerprint(source.identity(), relations)

    def project() -> tuple[np.ndarray, np.ndarray]:
        inputs, size = source.encoder_inputs, plan.batch_size or _ENCODING_BATCH_SIZE
        embeddings = model.batch_runner.embeddings(inputs, size)
        identical = arrays.identical_rows(inputs)
        return project_jointly(embeddings, relations, active, identical)

    callbacks = _continue_logs(model, phase.callbacks)
    # The task loss is a mean over the labelled rows, however few they are.
    label_weights = (data.labelled / data.labelled.mean()).astype("float32")
    extras: dict[str, Any]
    extras = {ROWS: np.arange(relations.num_rows), LABEL_WEIGHTS: label_weights}
    constants: dict[str, Any] = {}
    if teach:
        with workers.strategy.scope():
            teacher = Teacher(model.batch_runner, data, phase)
        distiller.taught = teacher.taught
        # It adds to an epoch's logs, so it comes before all that read them.
        callbacks.insert(0, teacher)
        extras[batches.TRUST] = teacher.trust
        reached = np.bincount(relations.classes, data.labelled)[relations.classes] > 0
        constants[batches.UNLABELLED] = 1 - reached.mean()
        if teacher.num_classes and not model.input_layout.side:
            constants[batches.SHARES] = teacher.label_shares()
    with open_targets(path, workers, origin, project) as targets:
        feed = PartnerFeed(
            data,
            plan,
            workers.own_rows,
            active,
            share=model._shares_side_inputs,
            also_draw=[EQUIVALENT] if teach else [],
            view=view,
            extras={**extras, TARGETS: targets},
            constants=constants,
        )
        share = 1.0 if options.from_scratch or teach else FINE_TUNING_RATE_SHARE
        steps = options.epochs * feed.epochs.steps
        with workers.strategy.scope():
            distiller.compile(
                options.optimizer
                or optimizer_like(
                    model.optimizer, model._trained, share, steps, callbacks
                ),
                run_eagerly=model.run_eagerly,
                steps_per_execution=model.steps_per_execution,
                jit_compile=model.jit_compile,
            )
            if options.from_scratch:
                distiller.reinitialize()
        done = model._trained.epochs
        return phase.run(
            distiller, feed, callbacks, done, done + options.epochs, **stock
        )


def _continue_logs(model: Any, callbacks: list[Any]) -> list[Any]:
    """The callbacks, such that their logs go on from phase 1's."""
    earlier_steps = model._trained.steps

    def set_steps(logs: Any) -> None:
        # TensorBoard counts batches from 0 in each `fit`.
        for callback in callbacks:
            if isinstance(callback, TensorBoard):
                keras_internals.set_tensorboard_step(callback, earlier_steps)

    def own_file(logger: Any) -> Any:
        if not isinstance(logger, CSVLogger) or logger.model is not model:
            return logger
        # Phase 2 has other columns, so it needs another file.
        path = Path(logger.filename)
        return CSVLogger(
            path.with_stem(f"{path.stem}-phase2"), logger.sep, logger.append
        )

    return [
        CountTraining(model._trained, earlier_steps),
        *map(own_file, callbacks),
        keras.callbacks.LambdaCallback(on_train_begin=set_steps),
    ]
