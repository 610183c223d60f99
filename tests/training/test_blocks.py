"""The block planner, and the library's loop for a model without constraints."""

import keras
import numpy as np
import pytest
import toys

import keras_constraints as kc
from keras_constraints.experiments import plan_blocks


@pytest.mark.parametrize(
    ("steps", "limits", "expected"),
    [
        (240, {}, (240, 80)),
        (101, {}, (101, 1)),
        (101, {"min_steps": 26}, (101, 100)),
        (101, {"round_up": True}, (102, 51)),
        (240, {"batch_bytes": 10, "max_bytes": 75}, (240, 6)),
        (240, {"batch_bytes": 100, "max_bytes": 75, "round_up": True}, (240, 1)),
    ],
)
def test_blocks_divide_the_epoch_within_their_limits(steps, limits, expected):
    assert plan_blocks(steps, **limits) == expected


def fit(wrap, epochs, callbacks=(), **compile_arguments):
    keras.utils.set_random_seed(0)
    x, y = np.random.default_rng(0).normal(size=(2, 24, 3)).astype("float32")
    network = keras.Sequential(
        [keras.Input((3,)), keras.layers.Dropout(0.3), keras.layers.Dense(3)]
    )
    model = wrap(network)
    model.compile(
        keras.optimizers.Adam(0.1), "mse", metrics=["mae"], **compile_arguments
    )
    history = model.fit(
        x,
        y,
        batch_size=4,
        epochs=epochs,
        shuffle=False,
        validation_data=(x, -y),
        callbacks=list(callbacks),
        verbose=0,
    )
    return history.history, network.get_weights()


def test_a_wrapped_model_trains_as_under_keras_and_resumes(tmp_path):
    expected, weights = fit(lambda network: network, 4)
    for epochs in 2, 4:
        history, found = fit(
            kc.UnconstrainedModel,
            epochs,
            [kc.Checkpoint(tmp_path)],
            steps_per_execution=3,
        )
    assert (tmp_path / "phase-1.npz").exists()
    assert history == {k: pytest.approx(v, rel=1e-5) for k, v in expected.items()}
    for one, other in zip(found, weights, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5)


def test_grouped_rows_borrow_side_inputs_in_a_block_of_fixed_shape():
    (x, y, relations), (network, images) = toys.problem(), toys.with_side_input()
    model = kc.ConstrainedModel.from_model(network, "code", agreement_weight=1)
    toys.compiled(model, steps_per_execution=3)
    groups = np.arange(toys.ROWS) // 3
    history = model.fit(
        (images, x), y, 16, relations=relations, batch_by=groups, verbose=0
    )
    assert history.history["agreement_loss"][0] > 0
