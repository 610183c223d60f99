import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers

import keras_constraints as kc

QUIET = {"verbose": 0, "batch_size": 16}


def fitted(data, y=None, relations=None, model=None, **arguments):
    model = model or toys.model()
    model.fit(
        data, y, relations=relations, **{**QUIET, "epochs": 2, "seed": 1, **arguments}
    )
    return model


@pytest.mark.parametrize("relations", [None, kc.Relations(toys.ROWS)])
def test_without_relations_it_trains_exactly_as_the_plain_model(relations):
    x, y, _ = toys.problem()
    plain = toys.compiled(keras.Sequential(toys.parts()))
    keras.utils.set_random_seed(3)
    expected = plain.fit(x, y, epochs=2, **QUIET).history
    model = toys.model(toys.every_constraint())
    keras.utils.set_random_seed(3)
    assert model.fit(x, y, relations=relations, epochs=2, **QUIET).history == expected
    assert toys.same_weights(model, plain)


@pytest.mark.parametrize("automatic", [False, True])
def test_every_loss_term_and_violation_rate_is_in_the_history(automatic):
    x, y, relations = toys.problem()
    encoder, head = toys.parts(kernel_regularizer="l2", activity_regularizer="l1")
    constraints = toys.every_constraint() if automatic else toys.fixed_constraints()
    model = kc.ConstrainedModel(encoder, head, constraints, agreement_weight=1)
    fitted(x, y, relations, toys.compiled(model), validation_data=(x, y), epochs=8)
    history = model.history.history
    names = ["equivalence", "entailment", "operations"]
    terms = [f"{name}_loss" for name in ["task", "regularizer", "agreement", *names]]
    assert set(history) == {
        *terms,
        *(f"{name}_violation" for name in names),
        *(f"{name}_weight" for name in names if automatic),
        *("loss", "accuracy", "embedding_spread", "val_loss", "val_accuracy"),
    }
    np.testing.assert_allclose(
        np.sum([history[t] for t in terms], 0), history["loss"], 1e-5
    )
    if automatic:
        # These weights start at 0, and grow as the model learns.
        assert all(history[term][-1] > 0 for term in terms)
    else:
        assert all(history[term][0] > 0 for term in terms)
        assert history["equivalence_loss"][-1] < history["equivalence_loss"][0] / 2
    assert len(model.evaluate(x, y, verbose=0)) == 2


def test_one_step_matches_the_papers_objective():
    x, y, _ = toys.problem()
    model = toys.model([kc.Equivalence(0.5)])
    codes = model.encoder(x).numpy()
    partners = codes[np.arange(toys.ROWS) ^ 1]
    scores = model.head((codes + partners) / 2).numpy()
    task = -np.log(scores[np.arange(toys.ROWS), y]).mean()
    expected = task + 0.5 * np.square(codes - partners).sum(1).mean()
    relations = kc.Relations(toys.ROWS, groups=np.arange(toys.ROWS) // 2)
    fitted(x, y, relations, model, epochs=1, batch_size=toys.ROWS)
    assert model.history.history["loss"][0] == pytest.approx(expected, 1e-5)


def test_a_seed_makes_a_run_repeatable():
    data = toys.problem()
    assert toys.same_weights(fitted(*data, seed=None), fitted(*data, seed=None))
    assert not toys.same_weights(fitted(*data, seed=1), fitted(*data, seed=2))


def test_partners_are_drawn_afresh_each_epoch():
    model = toys.model(optimizer=keras.optimizers.SGD(0.0))
    fitted(*toys.problem(), model, epochs=4, shuffle=False)
    assert len(set(model.history.history["equivalence_loss"])) == 4


@functools.cache
def fitted_in_mode(batch_size, **arguments):
    x, y, _ = toys.problem()
    tags = [["a"], ["b"], None] * 16
    relations = kc.Relations(48, np.arange(48) // 2, entails=[(0, 9)], operations=tags)
    model = toys.model(toys.every_constraint(), **arguments)
    return fitted(x, y, relations, model, batch_size=batch_size)


# Each further shape of batch or block is traced or compiled again, so XLA gets one.
@pytest.mark.parametrize(
    ("batch_size", "arguments"),
    [
        (10, {"steps_per_execution": 3}),
        (10, {"steps_per_execution": 64, "run_eagerly": True}),
        (16, {"steps_per_execution": 3, "jit_compile": True}),
        (16, {"jit_compile": True}),
    ],
    ids=str,
)
def test_execution_modes_give_the_same_weights(batch_size, arguments):
    models = fitted_in_mode(batch_size), fitted_in_mode(batch_size, **arguments)
    assert int(models[1].optimizer.iterations) == 2 * -(-toys.ROWS // batch_size)
    assert toys.same_weights(*models, 1e-4)
    assert models[0].history.history.keys() == models[1].history.history.keys()


@pytest.mark.parametrize(
    ("constraints", "falling"),
    [(toys.fixed_constraints, "loss"), (toys.every_constraint, "task_loss")],
)
def test_mixed_precision_scales_the_loss_and_learns(
    mixed_float16, constraints, falling
):
    x, y, relations = toys.problem()
    model = toys.model(constraints(), optimizer=keras.optimizers.SGD(0.3))
    assert isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer)
    losses = fitted(x, y, relations, model, epochs=10).history.history[falling]
    assert losses[-1] < 0.6 * losses[0]
    matches = model.distill(x, relations=relations, **QUIET).history[
        "embedding_match_loss"
    ]
    assert matches[-1] < matches[0]


def test_class_weights_equal_the_matching_sample_weights():
    data = toys.problem()
    by_class = fitted(*data, class_weight={0: 5.0})
    by_row = fitted(*data, sample_weight=np.where(data[1] == 0, 5.0, 1.0))
    assert toys.same_weights(by_class, by_row)
    assert not toys.same_weights(by_class, fitted(*data), 1e-4)


def test_class_weights_on_a_dataset_in_blocks():
    x, y, relations = toys.problem()
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).batch(16)
    model, weights = toys.model(steps_per_execution=2), {0: 5.0, 1: 1.0, 2: 1.0}
    fitted(dataset, None, relations, model, class_weight=weights)
    blocks = toys.model(steps_per_execution=2)
    fitted(x, y, relations, blocks, class_weight=weights, shuffle=False)
    assert toys.same_weights(model, blocks, 1e-6)


def test_unlabelled_rows_are_partners_and_their_labels_are_never_read():
    x, y, relations = toys.problem()
    labelled = np.arange(toys.ROWS) % 4 == 0
    first = fitted(x, y, relations, labelled=labelled)
    blanks = [
        int(label) if keep else None for label, keep in zip(y, labelled, strict=True)
    ]
    assert toys.same_weights(first, fitted(x, blanks, relations, labelled=labelled))
    moved = np.where(labelled[:, None], x, 0)
    assert not toys.same_weights(
        first, fitted(moved, y, relations, labelled=labelled), 1e-4
    )


def test_validation_split_keeps_held_out_rows_from_being_partners():
    x, y, relations = toys.problem()
    x[30:] = np.nan
    history = fitted(x, y, relations, validation_split=0.375).history.history
    assert np.isfinite(history["equivalence_loss"]).all()
    assert "val_loss" in history


def test_augment_trains_on_classmates_inputs():
    x, y, relations = toys.problem()
    only = {"labelled": np.arange(toys.ROWS) % 4 == 0, "sampling": "paper"}
    plain = fitted(x, y, relations, toys.model([]), **only)
    augmented = fitted(x, y, relations, toys.model([]), augment=True, **only)
    assert not toys.same_weights(plain, augmented, 1e-4)
    copies = np.repeat(x[::4], 4, axis=0)
    assert toys.same_weights(
        plain, fitted(copies, y, relations, toys.model([]), augment=True, **only)
    )


def test_steps_per_epoch_may_exceed_the_data():
    model = fitted(*toys.problem(), steps_per_epoch=7)
    assert int(model.optimizer.iterations) == 14


def test_raw_strings_in_lists_and_arrays():
    model, texts, y, relations = toys.text_problem()
    fitted(texts, y, relations, model, epochs=30, validation_data=(np.array(texts), y))
    assert model.predict(texts, verbose=0).argmax(1).tolist() == y.tolist()


def test_from_model_shares_weights_and_routes_side_inputs():
    x, y, relations = toys.problem()
    trained = []
    for pack in (lambda images: (images, x), lambda images: {"x": x, "image": images}):
        plain, images = toys.with_side_input()
        before = plain([images, x]).numpy()
        model = toys.compiled(
            kc.ConstrainedModel.from_model(plain, "code", [kc.Equivalence()])
        )
        fitted(pack(images), y, relations, model)
        after = model.predict(pack(images), verbose=0)
        np.testing.assert_allclose(plain([images, x]), after, 1e-5)
        assert not np.allclose(before, after)
        trained.append(model)
    assert toys.same_weights(*trained)


def test_a_lazy_side_input_is_read_by_batch_and_never_for_partners():
    x, y, relations = toys.problem()
    images, reads = toys.with_side_input()[1], []

    def fetch(rows):
        reads.append(len(rows))
        return images[rows]

    results = []
    for side in (images, kc.LazyArray(images.shape, "float32", fetch)):
        plain, inputs = toys.with_side_input()[0], (side, x)
        model = kc.ConstrainedModel.from_model(plain, "code", [kc.Equivalence()])
        fitted(inputs, y, relations, toys.compiled(model), validation_split=0.25)
        held_out = {"validation_data": (inputs, y), "keep_best": False, **QUIET}
        model.distill(inputs, relations=relations, epochs=1, seed=0, **held_out)
        found = kc.audit(model, inputs, relations, batch_size=16)["equivalent"]
        scores = model.predict(inputs, **QUIET).ravel()
        results.append([*scores, *model.evaluate(inputs, y, **QUIET), found.agreement])
    np.testing.assert_allclose(*results, atol=1e-6)
    assert max(reads) == 16
    reads.clear()
    model.distill(inputs, relations=relations, output_weight=0, epochs=1, **QUIET)
    assert max(reads) == 1


def test_several_inputs_and_outputs():
    x, y, relations = toys.problem()
    left, right = keras.Input((2,), name="left"), keras.Input((4,), name="right")
    encoder = keras.Model(
        [left, right], layers.Dense(5)(layers.Concatenate()([left, right]))
    )
    code = keras.Input((5,))
    kind, size = layers.Dense(3, "softmax", name="kind"), layers.Dense(1, name="size")
    head = keras.Model(code, [kind(code), size(code)])
    model = kc.ConstrainedModel(encoder, head, [kc.Equivalence()], agreement_weight=1)
    model.compile(
        "adam", {"kind": toys.LOSS, "size": "mse"}, metrics={"kind": "accuracy"}
    )
    inputs, labels = {"left": x[:, :2], "right": x[:, 2:]}, {"kind": y, "size": x[:, 0]}
    logs = fitted(
        inputs, labels, relations, model, sample_weight=np.ones(48)
    ).history.history
    np.testing.assert_allclose(
        np.add(logs["kind_loss"], logs["size_loss"]), logs["task_loss"], 1e-5
    )
    assert "kind_accuracy" in logs
    history = model.distill(
        inputs,
        labels,
        relations=relations,
        validation_data=(inputs, labels),
        epochs=1,
        keep_best=False,
        verbose=0,
    )
    assert history.history["output_match_loss"][0] > 0


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    "labelled", [None, np.arange(toys.ROWS) % 3 > 0], ids=["all", "some"]
)
def test_a_dataset_trains_as_its_arrays_do(numbered, labelled):
    x, y, relations = toys.problem()
    dataset = tf.data.Dataset.from_tensor_slices((x, y))
    dataset = (dataset.enumerate() if numbered else dataset).batch(16)
    streamed = fitted(dataset, None, relations, labelled=labelled)
    assert toys.same_weights(
        streamed, fitted(x, y, relations, labelled=labelled, shuffle=False)
    )


def test_a_shuffled_dataset_must_number_its_rows():
    x, y, relations = toys.problem()
    copies = tf.data.Dataset.from_tensor_slices((np.repeat(x[::4], 4, axis=0), y))
    noisy = tf.data.Dataset.from_generator(
        lambda: zip(x + np.random.normal(size=x.shape), y, strict=True),
        output_signature=copies.element_spec,
    )
    for moved in [copies.shuffle(48), copies.shuffle(48).cache(), noisy]:
        with pytest.raises(ValueError, match=r"enumerate\(\)"):
            fitted(moved.batch(16), None, relations)
    endless = copies.enumerate().shuffle(48).batch(16).repeat()
    model = toys.model(steps_per_execution=2)
    fitted(
        endless,
        None,
        relations,
        model,
        steps_per_epoch=5,
        class_weight={0: 2.0, 2: 1.0},
    )
    # Classmates are copies here, so a wrong partner would show as a distance.
    assert max(model.history.history["equivalence_loss"]) < 1e-10
    assert int(model.optimizer.iterations) == 10


def test_a_users_own_relation():
    class Apart(kc.Constraint):
        relation = "contradicts"

        def penalty(self, first, second):
            return keras.ops.relu(
                4 - keras.ops.sum(keras.ops.square(first - second), -1)
            )

    x, y, _ = toys.problem()
    relations = kc.Relations(toys.ROWS, pairs={"contradicts": [(0, 1), (4, 5)]})
    model = toys.model([Apart(20.0)])
    before = kc.audit(model, x, relations)["contradicts"].mean_violation
    fitted(x, y, relations, model, epochs=15)
    assert kc.audit(model, x, relations)["contradicts"].mean_violation < before / 2
    assert "apart_violation" in model.history.history


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"relations": kc.Relations(7, equivalent=[(0, 1)])},
            "describes 7 rows.*has 48",
        ),
        ({"relations": [(0, 1)]}, "must be a `Relations`"),
        ({"labelled": [0, 5]}, "`labelled` has 2 entries"),
        ({"labelled": np.arange(48)}, "not row numbers"),
        ({"labelled": np.zeros(48, bool)}, "False for every row"),
        ({"y": np.zeros(40)}, "same number of rows"),
        ({"y": np.where(np.arange(48)[:, None] == 9, np.nan, [1, 0])}, "row 9 is"),
        ({"x": iter([])}, "arrays or a dataset"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arguments_are_named(change, message):
    arguments = dict(zip(["x", "y", "relations"], toys.problem(), strict=True))
    with pytest.raises((ValueError, TypeError), match=message):
        toys.model().fit(**{**arguments, **change}, verbose=0)


def test_relations_that_nothing_reads_are_pointed_out():
    x, y, _ = toys.problem()
    with pytest.warns(UserWarning, match="No constraint reads"):
        fitted(x, y, kc.Relations(toys.ROWS, entails=[(0, 1)]), epochs=1)


def test_from_model_names_the_layers_it_has():
    with pytest.raises(ValueError, match=r"no layer 'cod'.*'code'"):
        kc.ConstrainedModel.from_model(toys.with_side_input()[0], "cod")


def test_batch_by_brings_rows_with_one_id_together():
    x, y, _ = toys.problem()
    ids, batches = np.arange(toys.ROWS) % 6, []
    lazy = kc.LazyArray(x.shape, x.dtype, lambda rows: batches.append(rows) or x[rows])
    toys.model().fit(lazy, y, 16, epochs=2, batch_by=ids, verbose=0)
    epochs = np.reshape([rows for rows in batches if len(rows) == 16], (2, 3, 16))
    for epoch in epochs:
        assert sorted(epoch.ravel()) == list(range(toys.ROWS))
        assert [len(set(ids[rows])) for rows in epoch] == [2, 2, 2]
    assert (ids[epochs[0]] != ids[epochs[1]]).any()
