import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import keras_constraints as kc

QUIET = {"verbose": 0, "batch_size": 16}


def trained(model=None, **arguments):
    x, y, relations = toys.problem()
    model = model or toys.model([kc.Equivalence(0.01), kc.Entailment()])
    model.fit(x, y, relations=relations, epochs=6, **QUIET, **arguments)
    return model, x, y, relations


def changed(before, layer):
    return [
        a.tobytes() != b.tobytes()
        for a, b in zip(before, layer.get_weights(), strict=True)
    ]


@pytest.mark.parametrize("from_scratch", [False, True])
def test_only_the_encoder_moves_and_it_nears_the_targets(from_scratch):
    encoder, _ = toys.parts()
    stack = [
        layers.BatchNormalization(),
        layers.Dropout(0.2),
        layers.Dense(3, "softmax"),
    ]
    head = keras.Sequential([keras.Input((toys.WIDTH,)), *stack])
    model = kc.ConstrainedModel(encoder, head, toys.every_constraint())
    model, x, y, relations = trained(toys.compiled(model))
    before = [part.get_weights() for part in (encoder, head, model.constraints[2])]
    with pytest.warns(UserWarning, match="rows still violate operations"):
        history = model.distill(
            x,
            y,
            relations=relations,
            from_scratch=from_scratch,
            keep_best=False,
            **QUIET,
        )
    assert all(changed(before[0], encoder))
    assert not any(changed(before[1], head) + changed(before[2], model.constraints[2]))
    assert len(head.trainable_weights) == 4
    assert history.history["loss"][-1] < history.history["loss"][0]
    assert (history.history["embedding_match_loss"][0] > 1) == from_scratch


def test_targets_are_the_joint_projection_saved_as_hdf5(tmp_path):
    model, x, _, relations = trained()
    expected = kc.project(model.encoder(x), relations)
    path = tmp_path / "new" / "targets.h5"
    model.distill(x, relations=relations, targets_path=path, epochs=1, **QUIET)
    with h5py.File(path) as file:
        np.testing.assert_allclose(file["targets"], expected, atol=1e-6)
        assert file.attrs["format_version"] == 1
    notes = tmp_path / "notes.txt"
    notes.write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        model.distill(x, relations=relations, targets_path=notes)
    assert notes.read_text() == "mine"


def test_identical_inputs_get_one_target(tmp_path):
    model, x, _, relations = trained()
    x[24] = x[28]
    model.distill(
        x, relations=relations, targets_path=tmp_path / "t.h5", epochs=1, **QUIET
    )
    with h5py.File(tmp_path / "t.h5") as file:
        assert len(np.unique(file["targets"][24:32], axis=0)) == 1


def test_converging_operations_reach_their_half_spaces(tmp_path, recwarn):
    constraints = [kc.Equivalence(), kc.Operations(0.001, converge=True)]
    model, x, _, relations = trained(toys.model(constraints))
    assert kc.audit(model, x, relations)["operations"].violation_rate > 0
    model.distill(
        x, relations=relations, targets_path=tmp_path / "t.h5", epochs=1, **QUIET
    )
    with h5py.File(tmp_path / "t.h5") as file:
        logits = file["targets"][:36] @ constraints[1].kernel + constraints[1].bias
    assert np.array_equal(logits >= 0, np.eye(2)[np.arange(36) // 4 % 2])
    assert not [w for w in recwarn if "still violate" in str(w.message)]


def test_a_worse_phase_2_is_undone_and_said_so():
    model, x, y, relations = trained()
    before = model.encoder.get_weights()
    harm = {"optimizer": "sgd", "from_scratch": True, "epochs": 1, **QUIET}
    harm.update(relations=relations, validation_data=(x, y))
    with pytest.warns(UserWarning, match="val_accuracy.*phase 1 weights are kept"):
        assert model.distill(x, **harm).kept == "phase 1"
    assert not any(changed(before, model.encoder))
    with pytest.warns(UserWarning, match="only because `keep_best=False`"):
        assert model.distill(x, keep_best=False, **harm).kept == "phase 2"
    assert all(changed(before, model.encoder))


def test_a_better_phase_2_is_kept_at_its_best_epoch(capsys):
    model, x, y, relations = trained()
    history = model.distill(
        x, y, relations=relations, validation_data=(x, y), monitor="val_loss", verbose=2
    )
    assert history.kept == "phase 2"
    assert "its weights are kept" in capsys.readouterr().out
    best = min(history.history["val_loss"])
    assert model.evaluate(x, y, verbose=0)[0] == pytest.approx(best, 1e-5)


def tied_model(own_layer):
    shared = [layers.Dense(toys.FEATURES), layers.BatchNormalization()]
    x = keras.Input((toys.FEATURES,))
    code = shared[1](shared[0](x))
    code = (
        layers.Dense(6, name="code")(code)
        if own_layer
        else layers.Identity(name="code")(code)
    )
    output = layers.Dense(3, "softmax")(shared[1](shared[0](code)))
    model = kc.ConstrainedModel.from_model(
        keras.Model(x, output), "code", [kc.Equivalence()]
    )
    return toys.compiled(model)


def test_weights_shared_with_the_head_stay_frozen(tmp_path):
    model, x, _, relations = trained(tied_model(own_layer=True))
    model.save(tmp_path / "tied.keras")
    loaded = keras.saving.load_model(tmp_path / "tied.keras")
    assert len(loaded.weights) == len(model.weights)
    before = loaded.head.get_weights(), loaded.encoder.get_weights()
    loaded.distill(x, relations=relations, epochs=1, **QUIET)
    assert not any(changed(before[0], loaded.head))
    assert sum(changed(before[1], loaded.encoder)) == 2
    with pytest.raises(ValueError, match="shared with the head"):
        tied_model(own_layer=False).distill(x, relations=relations)


def test_a_dataset_with_side_inputs_under_xla():
    x, y, relations = toys.problem()
    plain, images = toys.with_side_input()
    model = kc.ConstrainedModel.from_model(plain, "code", [kc.Equivalence()])
    toys.compiled(model, jit_compile=True, steps_per_execution=2)
    dataset = tf.data.Dataset.from_tensor_slices(((images, x), y)).batch(16)
    before = kc.audit(model, dataset, relations).within_class_share
    model.distill(dataset, relations=relations, epochs=40, verbose=0)
    assert kc.audit(model, dataset, relations).within_class_share < before


def steps_of(folder, tag):
    events = EventAccumulator(str(folder), {"tensors": 0}).Reload().Tensors(tag)
    return [e.step for e in events], [tf.make_ndarray(e.tensor_proto) for e in events]


def test_tensorboard_has_one_step_axis_across_both_phases(tmp_path):
    x, y, relations = toys.problem()
    board = keras.callbacks.TensorBoard(tmp_path, update_freq=1)
    shown = kc.EmbeddingProjector(
        tmp_path, x, [f"a\t{label}" for label in y], relations
    )
    saving = keras.callbacks.ModelCheckpoint(tmp_path / "latest.keras")
    both = {"validation_data": (x, y), "callbacks": [board, shown, saving]}
    model, *_ = trained(**both)
    first = model.history.history
    second = model.distill(
        x, relations=relations, epochs=2, keep_best=False, **both, **QUIET
    ).history

    for name in (
        "loss",
        "equivalence_violation",
        "entailment_violation",
        "embedding_spread",
    ):
        steps, values = steps_of(tmp_path / "train", f"epoch_{name}")
        assert steps == list(range(8))
        np.testing.assert_allclose(values, first[name] + second[name], 1e-6)
    assert steps_of(tmp_path / "train", "epoch_equivalence_loss")[0] == list(range(6))
    assert steps_of(tmp_path / "train", "epoch_embedding_match_loss")[0] == [6, 7]
    assert steps_of(tmp_path / "train", "batch_loss")[0] == list(range(1, 25))
    assert steps_of(tmp_path / "validation", "epoch_accuracy")[0] == list(range(8))
    by_step = steps_of(tmp_path / "validation", "evaluation_loss_vs_iterations")[0]
    assert by_step == list(range(3, 25, 3))

    config = (tmp_path / "projector_config.pbtxt").read_text()
    assert "phase_1.tsv" in config
    assert "phase_2.tsv" in config
    np.testing.assert_allclose(
        np.loadtxt(tmp_path / "phase_2.tsv"), model.encoder(x), atol=1e-5
    )
    lines = (tmp_path / "metadata.tsv").read_text().splitlines()
    assert (lines[0], lines[5]) == ("row\tgroup\tlabel", "4\t1\ta 1")
    assert toys.same_weights(keras.saving.load_model(tmp_path / "latest.keras"), model)


def test_the_papers_schedule_switches_after_three_epochs_without_a_gain():
    x, y, relations = toys.problem()
    first, second = toys.model().fit_and_distill(
        x, y, relations=relations, validation_data=toys.problem(1)[:2], **QUIET
    )
    accuracy = first.history["val_accuracy"]
    assert len(accuracy) == np.argmax(accuracy) + 4
    assert second.epoch[0] == len(accuracy)


def test_distill_without_a_matching_constraint_keeps_phase_1_and_says_so():
    x, _, relations = toys.problem()
    with pytest.warns(UserWarning, match="nothing to project"):
        assert toys.model([]).distill(x, relations=relations).kept == "phase 1"


def test_class_weights_scale_the_task_loss_of_phase_2():
    model, x, y, relations = trained()
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(16)
    weights = {0: 5.0, 1: 1.0, 2: 0.0}
    expected = model.evaluate(x, y, sample_weight=np.array([5.0, 1, 0])[y], verbose=0)
    for data in [(x, y), (dataset,)]:
        history = model.distill(
            *data,
            relations=relations,
            class_weight=weights,
            optimizer=keras.optimizers.SGD(0.0),
            epochs=1,
            **QUIET,
        )
        assert history.history["task_loss"] == pytest.approx([expected[0]], 1e-5)


def test_phase_1s_callbacks_go_on(tmp_path):
    x, y, relations = toys.problem()
    model, shapes = toys.model(), []

    class Predicts(keras.callbacks.Callback):
        def on_train_end(self, logs=None):
            shapes.append(self.model.predict(x, verbose=0).shape)

    first, second = model.fit_and_distill(
        x,
        y,
        relations=relations,
        validation_data=(x, y),
        epochs=2,
        callbacks=[
            keras.callbacks.LearningRateScheduler(lambda epoch: 0.01 / (1 + epoch)),
            keras.callbacks.CSVLogger(tmp_path / "log.csv"),
            Predicts(),
        ],
        distill_arguments={"epochs": 1},
        **QUIET,
    )
    assert second.history["learning_rate"] == pytest.approx([0.01 / 3])
    assert shapes == [(toys.ROWS, toys.CLASSES)] * 2
    for name, history in {"log.csv": first, "log-phase2.csv": second}.items():
        logged = np.genfromtxt(tmp_path / name, delimiter=",", names=True)
        np.testing.assert_allclose(logged["loss"], history.history["loss"])


def test_an_interrupted_phase_2_leaves_the_best_weights():
    model, x, y, relations = trained()
    before = model.encoder.get_weights()

    def interrupt(batch, logs):
        assert any(changed(before, model.encoder))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        model.distill(
            x,
            relations=relations,
            validation_data=(x, y),
            callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=interrupt)],
            **QUIET,
        )
    assert not any(changed(before, model.encoder))


def test_the_optimizer_follows_a_users_own_schedule_and_exclusions():
    class Falling(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 0.02 / (1 + tf.cast(step, "float32"))

    optimizer = keras.optimizers.AdamW(Falling())
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    model, x, _, relations = trained(toys.model(optimizer=optimizer))
    second = model.distill(x, relations=relations, epochs=1, **QUIET).model.optimizer
    assert second._learning_rate.warmup_target == pytest.approx(0.002)
    assert [*map(second._use_weight_decay, model.encoder.weights)] == [True, False]
    assert isinstance(optimizer._learning_rate, Falling)


@pytest.mark.parametrize("placeholder", [np.nan, -1])
def test_a_datasets_placeholders_are_never_read(placeholder):
    x, y, relations = toys.problem()
    labelled = np.arange(toys.ROWS) % 2 == 1
    labels = np.where(labelled, y, placeholder).astype("float32")
    dataset = tf.data.Dataset.from_tensor_slices((x, labels)).batch(16)
    model, common = toys.model(), {"relations": relations, "labelled": labelled}
    model.fit(dataset, verbose=0, **common)
    expected = model.evaluate(x[labelled], y[labelled], verbose=0)[0]
    still = keras.optimizers.SGD(0.0)
    common.update(optimizer=still, epochs=1, verbose=0)
    assert np.isfinite(model.distill(dataset, **common).history["loss"]).all()
    history = model.distill(dataset, teach=False, **common)
    assert history.history["task_loss"] == pytest.approx([expected], 1e-5)


def test_sequence_outputs_and_loss_weights():
    x, y, relations = toys.problem()
    code = keras.Input((toys.WIDTH,))
    tags = layers.Dense(3, "softmax", name="tags")(layers.RepeatVector(4)(code))
    huge = layers.Rescaling(1e4, name="huge")(layers.Dense(1)(code))
    model = kc.ConstrainedModel(
        toys.parts()[0], keras.Model(code, [tags, huge]), [kc.Equivalence()]
    )
    model.compile("adam", [toys.LOSS, "mse"], loss_weights=[1, 1e-9])
    labels = [np.tile(y[:, None], 4), np.zeros(toys.ROWS)]
    logs = model.distill(x, labels, relations=relations, epochs=1, **QUIET).history
    assert 0 < logs["output_match_loss"][0] < logs["task_loss"][0] < 5
