"""Runs the paper's phase 2: distils the projected embeddings into the encoder.

`PhaseTwo.run` projects the embeddings of all rows, has a `Distiller` fit the encoder to
them under a frozen head, and keeps the weights of the better phase.
"""

import warnings
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import callbacks as stock
from keras.optimizers.schedules import CosineDecay, LearningRateSchedule

from keras_constraints import keras_internals
from keras_constraints.backend.tensors import as_tensors
from keras_constraints.backend.trainer import TrainingCount
from keras_constraints.callbacks.keep_best import KeepBest, resolve_monitor
from keras_constraints.data import arrays, batches
from keras_constraints.data.source import ArraySource
from keras_constraints.data.training_data import is_dataset, open_source
from keras_constraints.layers.joint_projection import project_jointly
from keras_constraints.models import targets, teacher
from keras_constraints.models.collapse import CollapseCheck
from keras_constraints.models.distiller import LABEL_WEIGHTS, ROWS, TARGETS, Distiller
from keras_constraints.models.phase import CountTraining, Phase, describe_objective
from keras_constraints.relations.fingerprints import fingerprint
from keras_constraints.relations.relations import EQUIVALENT

FINE_TUNING_RATE_SHARE = 0.1
_ENCODING_BATCH_SIZE = 512


class PhaseTwo(Phase):
    """Runs one call of `ConstrainedModel.distill`."""

    number, action = 2, "distill"

    def run(self) -> stock.History:
        """Trains, and keeps the better phase's weights."""
        model, args = self.model, self.args
        self._check_arguments()
        self.open_data(shuffle=True)
        data, is_uncertain = self.data, self.data.relations.has_uncertain()
        self.plan.visited = np.ones_like(data.labelled)
        self.prepare()
        x, y, *_ = *data.source.sample(), None
        teach, check = self._will_teach(x, y), None
        if not (teach or self.view or self.active or is_uncertain):
            return self._decline()
        if y is None and not args.output_weight and arrays.is_lazy(data.x):
            # The head is never run, so its large side inputs need not be read.
            x = arrays.without_lazy_columns(data.x, keep=data.source.encoder_inputs)
            data.source = open_source(x, data.relations, model.model_inputs())
        elif args.keep_best:
            check = CollapseCheck(model, data)

        with self.workers.strategy.scope():
            weights = args.embedding_weight, args.output_weight
            distiller = Distiller(model, self.active, *weights, all(data.labelled))
        keeper = None if self.loop["validation_data"] is None else self._add_keeper()
        start, harm = model.encoder.get_weights(), None
        try:
            history = self._distill(distiller, teach)
        finally:
            # An error or Ctrl-C must not leave a worse model either.
            if keeper and args.keep_best:
                keeper.restore()
            if check and (harm := check.harm(is_validated=keeper is not None)):
                model.encoder.set_weights(start)
        history.kept = "phase 1" if harm else "phase 2"
        if harm:
            warnings.warn(f"{harm}, so the phase 1 weights are kept.", stacklevel=3)
        elif keeper:
            history.kept = keeper.conclude(args.keep_best, args.verbose != 0)
        if check:
            check.warn_of_one_answer(history.kept)
        return history

    def _distill(self, distiller: Distiller, teach: bool) -> stock.History:
        """Computes the targets, and trains on them."""
        model, args, data, workers = self.model, self.args, self.data, self.workers
        path = args.targets_path
        if self.checkpoint and path is None:
            path = self.checkpoint.directory / "targets.h5"
        variables = [w for part in (model.encoder, *self.active) for w in part.weights]
        # A digest spells out each shape, which stored ones have in TensorFlow's form.
        origin = {"encoder": fingerprint([tf.constant(v.numpy()) for v in variables])}
        pull = None if distiller.is_automatic else distiller.embedding_weight
        settings = {"epochs": args.epochs, "teach": teach, "views": args.views}
        settings["loss weights"] = [pull, distiller.output_weight, args.from_scratch]
        self.agree_on(describe_objective(model) | origin | settings)
        # A dataset may give other rows on each pass, so its targets are never reused.
        if self.checkpoint and isinstance(data.source, ArraySource):
            origin["data"] = fingerprint(data.source.identity(), data.relations)

        self._continue_logs()
        labelled, classes = data.labelled, data.relations.classes
        self.extras[ROWS] = np.arange(len(labelled))
        # The task loss is a mean over the labelled rows, however few they are.
        self.extras[LABEL_WEIGHTS] = (labelled / labelled.mean()).astype("float32")
        if teach:
            with workers.strategy.scope():
                distiller.taught = teacher.Teacher(self, labelled).taught
            reached = np.bincount(classes, labelled)[classes] > 0
            self.add_constant(batches.UNLABELLED, 1 - reached.mean())
        with targets.open_targets(path, workers, origin, self._project) as projected:
            self.extras[TARGETS] = projected
            feed = self.make_feed(also_draw=[EQUIVALENT] if teach else [])
            share = 1.0 if args.from_scratch or teach else FINE_TUNING_RATE_SHARE
            steps = args.epochs * feed.epochs.steps
            with workers.strategy.scope():
                distiller.compile(
                    args.optimizer or self._fresh_optimizer(share, steps),
                    run_eagerly=model.run_eagerly,
                    steps_per_execution=model.steps_per_execution,
                    jit_compile=model.jit_compile,
                )
                if args.from_scratch:
                    distiller.reinitialize()
            return self.train(distiller, feed)

    def _project(self) -> tuple[np.ndarray, np.ndarray]:
        """Projects all rows' embeddings. Returns the points, and each row's point."""
        inputs = self.data.source.encoder_inputs
        size = self.plan.batch_size or _ENCODING_BATCH_SIZE
        embeddings = self.model.batch_runner.embeddings(inputs, size)
        identical = arrays.identical_rows(inputs)
        return project_jointly(embeddings, self.data.relations, self.active, identical)

    def _check_arguments(self) -> None:
        args = self.args
        is_weighted = args.class_weight or args.sample_weight is not None
        if args.y is None and is_weighted and not is_dataset(args.x):
            raise ValueError("Sample and class weights weight the task loss. Pass `y`.")
        if any(isinstance(c, stock.BackupAndRestore) for c in self.callbacks):
            raise ValueError(
                "`BackupAndRestore` cannot tell the two phases apart, and would "
                'restore one into the other. Pass `kc.Checkpoint("checkpoint")` to '
                "both instead."
            )

    def _will_teach(self, x: Any, y: Any) -> bool:
        """Decides whether rows get pseudo-labels, given a sample of the data."""
        model, wanted = self.model, self.args.teach
        has_use = self.view or not self.data.labelled.all()
        if wanted is False or not has_use or (y is None and not wanted):
            return False
        outputs = model(as_tensors(x))
        if teacher.can_teach(model.describe_outputs(outputs), outputs, y):
            return wanted or not model.input_layout.side
        if wanted:
            raise ValueError(
                "`teach=True` needs `y`, and one output of shape (rows, columns) with "
                "labels of that shape or class numbers. Pass `teach=False`."
            )
        return False

    def _decline(self) -> stock.History:
        """Returns the history of a phase 2 that has nothing to do."""
        warnings.warn(
            "Phase 2 has no row to teach and nothing to project, as no constraint "
            f"reads any of {self.data.relations!r}. So the phase 1 weights are kept.",
            stacklevel=4,
        )
        history = stock.History()
        history.set_model(self.model)
        history.epoch, history.kept = [], "phase 1"
        return history

    def _add_keeper(self) -> KeepBest:
        """Adds a callback whose score to beat is that of the present weights."""
        model, args, held_out = self.model, self.args, self.loop["validation_data"]
        x, y, weights = keras.utils.unpack_x_y_sample_weight(held_out)
        size = None if y is None else args.validation_batch_size or self.plan.batch_size
        logs = model.evaluate(
            x, y, size, 0, weights, args.validation_steps, return_dict=True
        )
        monitor, mode = resolve_monitor(model.metrics, logs, args.monitor, args.mode)
        before = float(np.mean(logs[monitor.removeprefix("val_")]))
        keeper = KeepBest(model.encoder, monitor, mode, before)
        self.callbacks.insert(0, keeper)
        return keeper

    def _continue_logs(self) -> None:
        """Makes the epochs, and the callbacks' logs, go on from phase 1's."""
        count = self.model.training_count
        epochs, steps = count.epochs, count.steps
        self.loop.update(initial_epoch=epochs, epochs=epochs + self.args.epochs)

        def set_steps(logs: Any) -> None:
            # TensorBoard counts batches from 0 in each `fit`.
            for callback in self.callbacks:
                if isinstance(callback, stock.TensorBoard):
                    keras_internals.set_tensorboard_step(callback, steps)

        def own_file(logger: Any) -> Any:
            if isinstance(logger, stock.CSVLogger) and logger.model is self.model:
                # Phase 2 has other columns, so it needs another file.
                path = Path(logger.filename)
                path = path.with_stem(f"{path.stem}-phase2")
                return stock.CSVLogger(path, logger.sep, logger.append)
            return logger

        last = stock.LambdaCallback(on_train_begin=set_steps)
        self.callbacks = [CountTraining(self), *map(own_file, self.callbacks), last]

    def _fresh_optimizer(self, share: float, steps: int) -> keras.Optimizer:
        """Copies phase 1's optimizer, to decay from a `share` of its peak rate."""
        original = keras_internals.inner_optimizer(self.model.optimizer)
        if hasattr(original, "optimizers"):
            raise ValueError(
                f"Phase 2 cannot copy a {type(original).__name__}, which is tied to "
                "phase 1's weights. Pass another, as in "
                "`optimizer=keras.optimizers.Adam()`."
            )
        rate = _peak_rate(original, self.model.training_count)
        config = keras_internals.config_at_rate(original, rate)
        config["learning_rate"] = peak = share * config["learning_rate"]
        # These set the rate, which Keras forbids under a schedule.
        setters = stock.LearningRateScheduler, stock.ReduceLROnPlateau
        if not any(isinstance(callback, setters) for callback in self.callbacks):
            # A fresh optimizer's first large steps would undo phase 1's fine work.
            warmup = max(steps // 20, 1)
            decay = max(steps - warmup, 1)
            config["learning_rate"] = CosineDecay(
                peak / warmup, decay, warmup_target=peak, warmup_steps=warmup
            )
        fresh = type(original).from_config(config)
        keras_internals.copy_decay_exclusions(original, fresh)
        return fresh


def _peak_rate(optimizer: keras.Optimizer, trained: TrainingCount) -> float:
    """Returns the highest learning rate so far."""
    rate = keras_internals.learning_rate(optimizer)
    # A schedule counts batches, even those whose gradients are only accumulated.
    steps = int(keras_internals.step_counter(optimizer).numpy())
    if not isinstance(rate, LearningRateSchedule):
        now = float(keras.ops.convert_to_numpy(optimizer.learning_rate))
        return max(now, trained.peak_rate) if steps else now
    seen = np.geomspace(1, steps + 1, 50) - 1
    dtype = optimizer.iterations.dtype
    return max(float(rate(keras.ops.cast(step, dtype))) for step in seen)
