"""Going on from `epoch.npz`. tests/released/067ddd7 has one that a release wrote."""

import json
from dataclasses import replace

import keras
import numpy as np
import pytest

from nmn import World
from nmn.layouts.candidates import Question
from nmn.layouts.layout import exists, find
from nmn.training.examples import Examples
from nmn.training.recipe import EPOCHS, Recipe
from nmn.training.trainer import Trainer
from nmn.training.vocabulary import collect_vocabulary
from nmn.world import stack_worlds

STORED_EPOCHS = 3


def test_a_stored_epoch_goes_on_as_an_unbroken_training(tmp_path, monkeypatch):
    questions = [Question(("x",), (exists(find("x")), exists(find("y"))))] * 7
    vocabulary, random = (
        collect_vocabulary(questions, "truth"),
        np.random.default_rng(0),
    )
    x = vocabulary.encode_questions(questions)
    x |= stack_worlds([World(random.normal(size=(2, 3))) for _ in questions])
    train = Examples(x, np.int32([0, 1, 1, 0, 1, 1, 1]), np.arange(7))
    # With the opposite targets, an early epoch is the best.
    validation = replace(train, targets=1 - train.targets)
    recipe = Recipe("sigmoid", width=4, batch_size=3, steps=2 * EPOCHS)
    trainer, ended, stop, stored = Trainer(recipe, vocabulary, train), [], [], {}
    end_epoch = keras.callbacks.EarlyStopping.on_epoch_end

    def watch(best, epoch, logs):
        end_epoch(best, epoch, logs)
        ended.append(epoch)
        if epoch + 1 == STORED_EPOCHS:
            variables = *best.model.variables, *best.model.optimizer.variables
            arrays = [variable.numpy() for variable in variables]
            stored.update(arrays=[*arrays, *best.best_weights], best=best.best)
        if epoch in stop:
            raise KeyboardInterrupt

    def fit(checkpoint):
        ended.clear()
        history = trainer.fit(train, 0, validation, checkpoint=checkpoint)
        return history, trainer.network.get_weights()

    def store(name, **changes):
        history = {k: values[:STORED_EPOCHS] for k, values in unbroken[0].items()}
        state = {"format_version": 1, "epochs_done": STORED_EPOCHS, "history": history}
        state = json.dumps(state | {"best": stored["best"]} | changes)
        (folder := tmp_path / name).mkdir()
        np.savez(folder / "epoch.npz", *stored["arrays"], state=state)
        return folder

    monkeypatch.setattr(keras.callbacks.EarlyStopping, "on_epoch_end", watch)
    unbroken = fit(None)
    assert np.argmax(unbroken[0]["val_accuracy"]) < STORED_EPOCHS
    np.testing.assert_equal(fit(store("once")), unbroken)
    assert ended == [*range(STORED_EPOCHS, EPOCHS)]

    # After another interruption, the library's newer file counts.
    stop.append(6)
    with pytest.raises(KeyboardInterrupt):
        fit(folder := store("twice"))
    stop.clear()
    np.testing.assert_equal(fit(folder), unbroken)
    assert ended == [*range(6, EPOCHS)]

    with pytest.raises(ValueError, match="Upgrade"):
        fit(store("newer", format_version=2))
    path = store("cut") / "epoch.npz"
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="cut short or damaged"):
        fit(path.parent)
