"""Does what both phases do around Keras's loop: data, workers and checkpoints."""

import contextlib
import inspect
import json
import random
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
from keras import ops, tree
from keras.callbacks import CSVLogger, History, ModelCheckpoint, TensorBoard

from keras_constraints import keras_internals
from keras_constraints.backend.trainer import BaseTrainer
from keras_constraints.callbacks.checkpoint import Checkpoint, PhaseCheckpoint
from keras_constraints.callbacks.finite_loss import FiniteLoss
from keras_constraints.data.partner_feed import PartnerFeed, View
from keras_constraints.data.source import Plan
from keras_constraints.data.training_data import TrainingData, is_dataset
from keras_constraints.layers.constraint import Constraint
from keras_constraints.models import preparing
from keras_constraints.models.views import as_view
from keras_constraints.relations.fingerprints import fingerprint


class Phase:
    """Runs one call of `fit` or `distill`.

    Attributes:
        args: The call's arguments, by name.
        loop: Those for Keras's loop.
        checkpoint: The `Checkpoint` among the user's callbacks, or None.
        callbacks: The others, to which a phase adds its own.
        active: The model's constraints that have relations to read.
        extras: Further entries for each batch, as arrays with one value a row.
    """

    number, action = 1, "fit"

    def __init__(self, model: Any, arguments: dict[str, Any]) -> None:
        model.check_can_train(self.action)
        self.model, self.workers = model, model.get_workers()
        self.args = SimpleNamespace(**arguments)
        self.loop = self.pick("epochs", "initial_epoch", "verbose", "validation_freq")
        self.loop |= self.pick("validation_steps", "validation_batch_size")
        callbacks = tree.flatten(self.args.callbacks or [])
        found = [c for c in callbacks if isinstance(c, Checkpoint)]
        if len(found) > 1:
            raise ValueError(f"`callbacks` holds {len(found)} checkpoints. Pass one.")
        self.checkpoint = next(iter(found), None)
        self.callbacks = [c for c in callbacks if c not in found]
        self.active: list[Constraint] = []
        self.view: View | None = None
        self.extras: dict[str, Any] = {}
        self._saver: PhaseCheckpoint | None = None

    def pick(self, *names: str) -> dict[str, Any]:
        """Returns those of the named arguments that the call has."""
        return {k: v for k, v in vars(self.args).items() if k in names}

    def open_data(self, shuffle: bool) -> None:
        """Sets `data`, and a `plan` to visit its labelled rows."""
        args, given = self.args, self.pick("x", "y", "relations", "labelled")
        given |= self.pick("sample_weight", "class_weight", "batch_by")
        if args.validation_data is None:
            given |= self.pick("validation_split")
        self.data = data = TrainingData(self.model.model_inputs(), **given)
        size = args.batch_size or data.batch_size
        batching = size, args.steps_per_epoch, self.model.steps_per_execution
        self.plan = Plan(data.labelled, *batching, shuffle, args.seed, data.batch_by)
        self.validate_on(data.held_out or args.validation_data, size)

    def validate_on(self, data: Any, batch_size: int | None) -> None:
        size = self.loop.get("validation_batch_size") or batch_size
        self.loop["validation_data"] = preparing.evaluation_data(self.model, data, size)

    def prepare(self) -> None:
        """Builds the model, screens the relations, and sets `active` and `view`."""
        model, data, is_trained = self.model, self.data, self.number > 1
        data.relations, self.active = preparing.prepare(
            model, data.source, data.relations, data.labelled, is_trained
        )
        self.view = as_view(self.args.views, data.source.encoder_inputs, model)

    def agree_on(self, settings: dict[str, Any]) -> None:
        """Gives the plan a seed: the same on all workers, and as before a restart.

        Args:
            settings: What else decides the result, by the names that errors use.
        """
        plan, data, workers = self.plan, self.data, self.workers
        given = None if plan.seed is None else int(plan.seed)
        plan.seed = seed = random.getrandbits(32) if given is None else given
        if not (self.checkpoint or workers.has_peers):
            return
        groups = () if plan.batch_by is None else plan.batch_by
        identity = data.source.identity()
        digest = fingerprint(identity, data.relations, plan.visited, groups)
        batching = [plan.batch_size, plan.steps_per_epoch, plan.steps_per_block]
        if not workers.all_agree(f"{digest} {batching}"):
            raise ValueError(
                "The workers differ in their data, relations or batch size. Give each "
                "all of the rows; it will read only its own share."
            )
        plan.seed = seed = workers.on_chief(lambda: seed)
        if self.checkpoint:
            own = {"data or relations": digest, "batches": [*batching, plan.shuffle]}
            text = json.dumps({**own, "seed": given, **settings}, default=_as_json)
            self._saver = PhaseCheckpoint(
                self.checkpoint, self.number, self.model, json.loads(text), seed
            )
            plan.seed = self._saver.seed

    def add_constant(self, name: str, value: Any) -> None:
        """Adds an entry to each batch that has the same numbers for every row."""
        shape = len(self.data.labelled), *np.shape(value)
        self.extras[name] = np.broadcast_to(np.asarray(value, "float32"), shape)

    def make_feed(self, **options: Any) -> PartnerFeed:
        share, own_rows = self.model.shares_side_inputs, self.workers.own_rows
        options.update(share=share, view=self.view, extras=self.extras)
        return PartnerFeed(self.data, self.plan, own_rows, self.active, **options)

    def loop_callbacks(self, x: Any) -> list[Any]:
        """Adds the stop at a NaN, and leaves the writing of files to the chief."""
        callbacks = self.callbacks
        if not any(isinstance(c, keras.callbacks.TerminateOnNaN) for c in callbacks):
            callbacks = [FiniteLoss(x), *callbacks]
        return [c for c in callbacks if self.workers.is_chief or not _writes_files(c)]

    def train(self, trainer: BaseTrainer, feed: PartnerFeed) -> History:
        """Trains on the feed, from where the checkpoint stands if there is one."""
        loop, saver = self.loop, self._saver
        # Variables made during the first step would have it traced twice.
        if not trainer.optimizer.built:
            with self.workers.strategy.scope():
                trainer.optimizer.build(trainer.trainable_weights)
        size = None if is_dataset(loop["validation_data"]) else feed.epochs.batch_size
        loop["validation_batch_size"] = loop.get("validation_batch_size") or size
        if not saver:
            return trainer.fit_feed(feed, 0, self.loop_callbacks(self.data.x), **loop)
        if not any(isinstance(c, History) for c in self.callbacks):
            self.callbacks.append(History())
        epochs = loop["initial_epoch"], loop["epochs"]
        loop["initial_epoch"] = saver.attach(trainer, self.callbacks, *epochs)
        callbacks = [*self.loop_callbacks(self.data.x), saver]
        with contextlib.closing(saver):
            return trainer.fit_feed(feed, saver.calls_done, callbacks, **loop)


class CountTraining(keras.callbacks.Callback):
    """Keeps the model's `training_count`, so that phase 2 goes on from phase 1."""

    def __init__(self, phase: Phase) -> None:
        super().__init__()
        self._count, self._is_first = phase.model.training_count, phase.number == 1
        self._earlier_steps = 0 if self._is_first else self._count.steps

    def on_train_begin(self, logs: Any = None) -> None:
        if self._is_first and not self._steps():
            self._count.peak_rate = 0.0

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        count = self._count
        count.epochs, count.steps = epoch + 1, self._earlier_steps + self._steps()
        if self._is_first:
            # A callback that sets the rate leaves no other trace of it.
            rate = getattr(self.model.optimizer, "learning_rate", 0.0)
            count.peak_rate = max(count.peak_rate, float(ops.convert_to_numpy(rate)))

    def _steps(self) -> int:
        return int(ops.convert_to_numpy(self.model.optimizer.iterations))


def describe_objective(model: Any) -> dict[str, Any]:
    """Describes a model's loss as checkpoint settings, whose keys are in the file."""
    compiled, layers = keras_internals.compile_arguments(model), list(model.constraints)
    losses = tree.flatten(compiled["loss"])
    weights = [[c.metric_prefix, c.weight, c.project] for c in layers]
    return {
        "constraints": [weights, model.agreement_weight],
        "automatic weights": [c.metric_prefix for c in layers if c.is_automatic],
        "constraints' arguments": layers,
        "loss": [loss if isinstance(loss, str) else _name(loss) for loss in losses],
        "loss arguments": [losses, compiled["loss_weights"], model.output_loss],
    }


def _writes_files(callback: Any) -> bool:
    is_stock_writer = isinstance(callback, TensorBoard | ModelCheckpoint | CSVLogger)
    return is_stock_writer or hasattr(callback, "writes_files")


def _name(value: Any) -> str:
    return getattr(value, "__name__", type(value).__name__)


def _as_json(value: Any) -> Any:
    """Writes arrays by their values, functions by name, objects by their settings."""
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value).tolist()
    if hasattr(value, "__name__") or not isinstance(value, keras.Layer | keras.Loss):
        return _name(value)
    # A user's subclass may have no `get_config`, but keeps its arguments by name.
    inits = [base.__init__ for base in type(value).__mro__]  # type: ignore[misc]
    names = {name for init in inits for name in inspect.signature(init).parameters}
    settings = {name: getattr(value, name, None) for name in names}
    if isinstance(value, keras.Loss):
        settings = {**value.get_config(), **settings}
    # A name or a tolerance does not change what is learned.
    kept = {k: v for k, v in settings.items() if k not in ("name", "tolerance")}
    return [type(value).__name__, kept]
