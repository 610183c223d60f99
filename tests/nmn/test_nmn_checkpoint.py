import keras
import numpy as np
import pytest

from nmn.training.checkpoint import FILE_NAME, EpochCheckpoint


def fit(folder, epochs):
    """Validation has the opposite targets, so the first epoch is the best."""
    model = keras.Sequential(
        [keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")]
    )
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.optimizer.build(model.trainable_variables)
    best = keras.callbacks.EarlyStopping(patience=9, restore_best_weights=True)
    saver, x = EpochCheckpoint(folder, best), np.ones((1, 1))
    model.fit(
        x,
        x,
        validation_data=(x, -x),
        initial_epoch=saver.epochs_done,
        epochs=epochs,
        callbacks=[best, saver],
        verbose=0,
    )
    return saver.history, model.get_weights()


def test_the_history_and_the_best_epoch_outlast_an_interruption(tmp_path):
    expected = fit(tmp_path / "unbroken", 4)
    fit(tmp_path, 2)
    np.testing.assert_equal(fit(tmp_path, 4), expected)
    np.testing.assert_allclose(np.concatenate(expected[1], None), 0.1, rtol=1e-4)

    path = tmp_path / FILE_NAME
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="cut short or damaged"):
        fit(tmp_path, 4)
