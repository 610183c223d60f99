import dataclasses
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

from arith import data, study
from arith.__main__ import build_parser
from arith.model import build_parts, make_model
from arith.task import make_task
from keras_constraints import experiments


def apply(text, value):
    for operation in text.split():
        value = (
            value * int(operation[1:])
            if operation[0] == "*"
            else value + int(operation)
        )
    return value


def test_the_counts_of_sequences_and_classes():
    sequences = data.all_sequences()
    assert len(np.unique(sequences.tokens, axis=0)) == 38 + 38**2 + 38**3 == 56_354
    assert sequences.classes.max() + 1 == 5669
    assert data.MAX_EXAMPLES == 56_354 * 19 - 40_000


def test_targets_and_classes_against_applying_the_operations():
    train = data.make_splits(3000)[0]
    results = map(apply, train.texts, train.x["digit"].tolist())
    assert list(results) == train.y.ravel().tolist()
    functions = [(apply(text, 0), apply(text, 1)) for text in train.texts]
    pairs = set(zip(functions, train.relations.classes, strict=True))
    assert len(pairs) == len(set(functions)) == train.relations.classes.max() + 1


def test_splits_are_disjoint_and_relations_stay_in_training():
    splits = data.make_splits(50_000, annotated=0.5)
    instances = [set(zip(s.texts, s.x["digit"], strict=True)) for s in splits]
    assert len(set.union(*instances)) == 90_000
    train, _, test = splits
    assert train.relations.num_rows == 50_000
    assert 0.4 < train.relations.summary().coverage["equivalent"] < 0.5
    seen = set(train.texts)
    assert test.subsets["unseen"].tolist() == [text not in seen for text in test.texts]
    assert data.make_splits(10)[2].texts == test.texts


def test_the_quick_encoder_has_the_stock_layers_values_and_gradients():
    model = make_model(*build_parts(1.0))
    random = np.random.default_rng(0)
    model.set_weights([random.normal(0, 0.2, w.shape) for w in model.get_weights()])
    tokens, results = data.all_sequences().tokens[::500], []
    for encode in model.encoder, model.call_encoder:
        with tf.GradientTape() as tape:
            embeddings = encode(tokens)
        gradients = tape.gradient(embeddings, model.encoder.trainable_weights)
        results.append([embeddings, *map(tf.convert_to_tensor, gradients)])
    for stock, quick in zip(*results, strict=True):
        np.testing.assert_allclose(quick, stock, rtol=1e-4, atol=1e-4)


def test_the_papers_recipe():
    task = make_task(100, recipe_name="paper")
    model = keras.Sequential()
    task.compile(model, 10)
    assert isinstance(model.optimizer, keras.optimizers.Adadelta)
    assert (float(model.optimizer.learning_rate), model.loss, task.batch_size) == (
        1,
        "mse",
        64,
    )


@pytest.mark.parametrize(
    "option", ["--examples=0", "--examples=2000000", "--annotated=2", "--steps=0"]
)
def test_a_number_out_of_range_is_a_usage_error(option, capsys):
    with pytest.raises(SystemExit, match="2"):
        experiments.run_command(build_parser(), ["train", option])
    assert f"argument {option.split('=')[0]}: give " in capsys.readouterr().err


def test_a_short_study_tunes_once_and_tabulates_every_cell(
    tmp_path, capsys, monkeypatch
):
    """It runs in this process, and one real comparison stands for all."""
    compare, asked, done = experiments.compare, {}, []

    def compare_once(task, folder, methods, seeds, weights):
        asked[folder.name] = methods, weights
        if not done:
            task = dataclasses.replace(task, epochs=3, export=lambda *arguments: None)
            done.append(compare(task, folder, ["soft"], seeds, weights=weights[:1]))
        return {"methods": dict.fromkeys(methods, done[0]["methods"]["soft"])}

    def pool(*arguments, **options):
        return ThreadPoolExecutor(1)

    monkeypatch.setattr(experiments, "compare", compare_once)
    monkeypatch.setattr(study, "ProcessPoolExecutor", pool)
    monkeypatch.setattr(study.os, "environ", dict(study.os.environ))
    monkeypatch.setattr("arith.task.xla_is_allowed", lambda: False)
    monkeypatch.setattr(data, "HELD_OUT", 100)
    words = (
        "study --examples 500 100 --annotated 0.5 --seeds 1 --steps 20 --weights 3 9"
    )
    words = [*words.split(), "--methods", "baseline", "soft", "--out", str(tmp_path)]
    assert experiments.run_command(build_parser(), words) == 0

    both, tuned = ("baseline", "soft"), {"baseline": [3], "soft": [3]}
    assert asked == {
        "examples-500-annotated-1.0-steps-20": (both, [3, 9]),
        "examples-500-annotated-1.0-full-length": (both, {"soft": [3, 9]}),
        "examples-100-annotated-1.0-steps-20": (both, tuned),
        "examples-500-annotated-0.5-steps-20": (("soft",), tuned),
    }
    (metrics,) = tmp_path.glob("*/soft/*/metrics.json")
    cell = f"{100 * json.loads(metrics.read_text())['test']['accuracy']:.1f}"
    printed = capsys.readouterr().out
    assert "| method | 100 | 500 | 500, 50% annotated |" in printed
    assert f"| soft | {cell} | {cell} | {cell} |" in printed
    assert "At full length, on unseen sequences:" in printed
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_a_small_study(tmp_path, awkward_name, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    out = tmp_path / awkward_name
    options = "--examples 500 --annotated --seeds 1 --steps 20 --grid-only"
    command = [sys.executable, "-m", "arith", "study", *options.split()]
    command += ["--methods", "baseline", "soft", "--weights", "3", "--out", out]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    (metrics,) = out.glob("*/soft/*/metrics.json")
    accuracy = json.loads(metrics.read_text())["test"]["accuracy"]
    assert f"| soft | {100 * accuracy:.1f} |" in done.stdout
    assert (out / "figure.png").read_bytes().startswith(b"\x89PNG")
