"""Training, prediction and export. Each model is trained once, for several tests."""

import json
import shutil
import subprocess
import sys

import h5py
import numpy as np
import pytest

from gqa.command.main import main
from gqa.features import open_features
from gqa.training import task

SHORT = "--epochs 2 --steps-per-epoch 2 --batch-size 16"
NARROW = f"--width 8 --word-size 4 --optimizer adam --learning-rate 0.1 {SHORT}"

SERVE = """
import json, sys
for name in ("keras_constraints", "gqa"):
    sys.modules[name] = None
import numpy as np, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
serve = model.signatures["serving_default"]
inputs = {name: tf.constant(value) for name, value in np.load(sys.argv[2]).items()}
outputs = {name: value.numpy() for name, value in serve(**inputs).items()}
np.savez(sys.argv[3], **{**outputs, "answer": outputs["answer"].astype("S")})
"""


def run(*parts):
    """Strings are cut into words, and paths stay whole."""
    words = [w for p in parts for w in (p.split() if isinstance(p, str) else [str(p)])]
    assert main(words) == 0


def load(path):
    return json.loads(path.read_text())


@pytest.fixture(scope="module")
def full_size(tmp_path_factory):
    """Five training images, with features of GQA's own shape, in shards."""
    data = tmp_path_factory.mktemp("full-size") / "data"
    run("synth --images 5 --feature-size 2048 --regions 100 --spatial --out", data)
    run("prepare --min-operation-count 3", data, "--out", data / "prepared.h5")
    return data


@pytest.fixture(scope="module")
def paper_run(full_size):
    out, features = full_size.with_name("paper"), full_size / "objects"
    with pytest.MonkeyPatch.context() as patch:
        # As with the real features, every batch is read from the shards.
        patch.setattr(task, "_CACHE_BYTES", 0)
        # After so few steps, the check might keep the model without constraints.
        run(
            "train --no-check",
            full_size / "prepared.h5",
            SHORT,
            "--features",
            features,
            "--out",
            out,
        )
    return out


@pytest.fixture(scope="module")
def spatial_run(full_size):
    out, features = full_size.with_name("spatial"), full_size / "spatial"
    options = f"{NARROW} --method baseline --features"
    run("train", full_size / "prepared.h5", options, features, "--out", out)
    return out


@pytest.fixture
def predict(gqa, full_size, tmp_path):
    def command(*runs, features=full_size / "objects", out=tmp_path / "answers.json"):
        questions = full_size / "val_all_questions.json"
        sight = ["--features", features] if features else []
        return ["predict", *runs, "--questions", questions, *sight, "--out", out]

    return command


def test_a_given_weight_means_the_papers_and_is_needed_to_resume(
    gqa, full_size, tmp_path
):
    import keras

    data, out = full_size / "prepared.h5", tmp_path / "run"
    words = "train", data, *NARROW.split(), "--blind", "--method", "soft", "--out", out
    gqa.succeeds(*words, "--weight", "1")
    model = keras.saving.load_model(out / "model.keras")
    weights = [layer.get_config()["weight"] for layer in model.constraints]
    assert weights == [0.5, 0.1, 0.1]
    assert "pass --weight 1" in gqa.fails(*words, "--resume")
    gqa.succeeds(*words, "--resume", "--weight", "1")


def test_defaults_are_the_papers_but_for_automatic_weights(paper_run):
    import keras

    model = keras.saving.load_model(paper_run / "model.keras")
    shapes = {w.path: tuple(w.shape) for w in model.weights}
    assert shapes["words/embeddings"][1] == 300
    assert shapes["gru/gru_cell/recurrent_kernel"] == (512, 3 * 512)
    assert shapes["attention_regions/kernel"] == (2048, 2 * 512)
    assert [layer.get_config()["weight"] for layer in model.constraints] == [None] * 3
    assert not any(layer.project for layer in model.constraints)
    assert isinstance(model.optimizer, keras.optimizers.Adadelta)
    assert float(model.optimizer.learning_rate) == 1.0
    assert load(paper_run / "vocabulary.json")["regions"]["count"] == 36
    first, second = load(paper_run / "metrics.json")["phases"]
    assert (first["epochs"], second["epochs"]) == ([1], [2])
    assert "operations_weight" in first["history"]
    assert (paper_run / "report.html").exists() and any((paper_run / "logs").iterdir())


def test_the_head_matches_its_formulas():
    from gqa.network.butd import build_head, with_attention

    head, random = build_head(4, 6, 3), np.random.default_rng(0)
    head.set_weights([random.normal(size=w.shape) for w in head.weights])
    question, real = random.normal(size=4), random.normal(size=(3, 6))

    def dense(name, x):
        kernel, *bias = head.get_layer(name).get_weights()
        return x @ kernel + sum(bias)

    def gated(x):
        return np.tanh(x[..., :4]) / (1 + np.exp(-x[..., 4:]))

    unit = real / np.linalg.norm(real, axis=1, keepdims=True)
    hidden = dense("attention_regions", unit) + dense("attention_question", question)
    weights = np.exp(dense("attention_logits", gated(hidden)))[:, 0]
    weights /= weights.sum()
    joint = gated(dense("question", question)) * gated(dense("image", weights @ unit))
    expected = 1 / (1 + np.exp(-dense("scores", gated(dense("joint", joint)))))

    padded = np.vstack([real, np.zeros((2, 6))])
    scores, attention = with_attention(head)([question[None], padded[None]])
    np.testing.assert_allclose(scores[0], expected, atol=1e-5)
    np.testing.assert_allclose(attention[0], [*weights, 0, 0], atol=1e-5)


def test_word_vectors_have_unit_length_and_padding_changes_nothing():
    from gqa.network.butd import build_encoder

    encoder = build_encoder(5, 3, 4)
    short = encoder(np.array([[2, 3]]))
    words = encoder.get_layer("words").embeddings
    words.assign(words * np.arange(1.0, 6.0, dtype="float32")[:, None])
    np.testing.assert_allclose(encoder(np.array([[2, 3, 0, 0]])), short, atol=1e-6)


def test_the_loss_sums_over_answers_and_an_unseen_answer_matches_none():
    from gqa.network.objective import summed_binary_crossentropy

    scores = np.array([[0.8, 0.5]] * 2, "float32")
    losses = summed_binary_crossentropy(np.array([0, -1]), scores)
    np.testing.assert_allclose(losses, -np.log([0.8 * 0.5, 0.2 * 0.5]), rtol=1e-5)


def test_the_export_answers_without_this_project(paper_run, full_size, tmp_path):
    with h5py.File(full_size / "prepared.h5") as file:
        keys = file["test/ids"].asstr()[:6]
    records = [load(full_size / "testdev_all_questions.json")[key] for key in keys]
    texts = [record["question"] for record in records]
    texts += ["", "café 猫 " * 20]
    with open_features(full_size / "objects") as features:
        regions = features.read([records[0]["imageId"]] * len(texts), 100)
    regions[-1, 2:] = 0
    inputs, outputs = tmp_path / "in.npz", tmp_path / "out.npz"
    np.savez(inputs, question=[text.encode() for text in texts], regions=regions)
    command = [sys.executable, "-c", SERVE, paper_run / "saved_model", inputs, outputs]
    subprocess.run(command, check=True, cwd=tmp_path)

    with np.load(outputs) as served, np.load(paper_run / "outputs.npz") as trained:
        scores, attention = served["scores"], served["attention"]
        np.testing.assert_allclose(scores[:6], trained["test"][:6], rtol=0, atol=1e-6)
        answers = np.array(load(paper_run / "vocabulary.json")["answers"], "S")
        assert served["answer"].tolist() == answers[scores.argmax(-1)].tolist()
    np.testing.assert_allclose(attention.sum(-1), 1, atol=1e-5)
    assert attention.shape[1] == 36
    assert not attention[-1, 2:].any()


def test_an_export_made_beside_a_gpu_serves_on_a_cpu(
    spatial_run, tmp_path, monkeypatch
):
    import keras
    import tensorflow as tf

    from gqa.network import serving
    from gqa.vocabulary import read_vocabulary

    model = keras.saving.load_model(spatial_run / "model.keras", compile=False)
    recurrent = sys.modules["keras.src.backend.tensorflow.rnn"]
    monkeypatch.setattr(recurrent, "_is_gpu_available", lambda: True)
    serving.export(model, read_vocabulary(spatial_run), tmp_path)
    served = tf.saved_model.load(str(tmp_path))
    monkeypatch.undo()
    texts = ["Is the dog red?", "What is it?"]
    regions = np.random.default_rng(0).random((2, 49, 2048), "float32")
    expected = model((read_vocabulary(spatial_run).encode(texts), regions))
    assert not np.allclose(*expected, rtol=1e-3)
    scores = served.serve(texts, regions)["scores"]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


@pytest.fixture(scope="module")
def exported(spatial_run):
    import tensorflow as tf

    return tf.saved_model.load(str(spatial_run / "saved_model"))


def test_the_export_pools_a_group(exported):
    texts = ["Is the dog red?", "What is it?", "Which side?", "Is it blue?"]
    regions = np.random.default_rng(0).random((4, 49, 2048), "float32")
    alone = exported.serve(texts, regions)
    pooled = exported.serve_groups(texts, regions, ["a", "", "a", ""])
    expected = alone["scores"].numpy()
    expected[[0, 2]] = expected[[0, 2]].mean(axis=0)
    np.testing.assert_allclose(pooled["scores"], expected, rtol=1e-5)
    assert not np.allclose(alone["scores"], expected, rtol=1e-5)
    assert pooled["answer"][0] == pooled["answer"][2]
    np.testing.assert_array_equal(pooled["attention"], alone["attention"])


def test_the_export_reads_words_as_training_does(spatial_run, exported):
    from gqa.network.fast import Ensemble
    from gqa.network.networks import load_run
    from gqa.vocabulary import read_vocabulary

    texts = ["Is the dog red?", "\t IS,  the-Dog\nRED !", "is the café\u00a0猫 É", ""]
    texts += ["the " * 13 + "dog red", "the " * 13 + "red dog"]
    regions = np.random.default_rng(0).random((1, 49, 2048), "float32")
    tokens = read_vocabulary(spatial_run).encode(texts)
    index = np.zeros(len(texts), "int32")
    expected, _ = Ensemble([load_run(spatial_run)])(tokens, regions, index)
    scores = exported.serve(texts, regions.repeat(len(texts), axis=0))["scores"]
    np.testing.assert_allclose(scores, expected, rtol=1e-5)
    np.testing.assert_allclose(scores[0], scores[1], rtol=1e-5)
    assert not np.allclose(scores[-1], scores[-2], rtol=1e-4)


def test_attention_maps_follow_the_official_layout(
    gqa, predict, spatial_run, exported, full_size, tmp_path
):
    path = tmp_path / "attentions.json"
    words = predict(spatial_run, features=full_size / "spatial")
    gqa.succeeds(*words, "--attentions", path)
    balanced = load(full_size / "val_balanced_questions.json")
    maps = {item["questionId"]: item["attention"] for item in load(path)}
    assert maps.keys() == balanced.keys()

    key, record = balanced.popitem()
    place = load(full_size / "spatial/gqa_spatial_info.json")[record["imageId"]]
    with h5py.File(full_size / f"spatial/gqa_spatial_{place['file']}.h5") as file:
        grid = file["features"][place["idx"]]
    by_column = [grid[:, y, x] for x in range(7) for y in range(7)]
    served = exported.serve([record["question"]], np.array([by_column]))["attention"]
    assert np.ptp(maps[key]) > 1e-4
    np.testing.assert_allclose(np.ravel(maps[key]), served[0], atol=1e-5)


def test_an_ensemble_averages_scores(spatial_run, tmp_path):
    import keras

    from gqa.network.fast import Ensemble
    from gqa.network.networks import load_run

    model = keras.saving.load_model(spatial_run / "model.keras", compile=False)
    tokens = np.array([[2, 3, 4], [5, 0, 0]], "int32")
    regions = np.random.default_rng(0).random((1, 49, 2048), "float32")
    inputs = tokens, regions.repeat(2, axis=0)
    first = model(inputs)
    model.set_weights([1.5 * weights for weights in model.get_weights()])
    model.save(tmp_path / "model.keras")
    ensemble = Ensemble([load_run(spatial_run), load_run(tmp_path)])
    scores, _ = ensemble(tokens, regions, np.zeros(2, "int32"))
    np.testing.assert_allclose(scores, (first + model(inputs)) / 2, rtol=1e-4)


def test_a_run_folders_code_is_not_executed(gqa, predict, paper_run, tmp_path):
    import keras

    marker = tmp_path / "marker"
    name = str(marker)
    planted = keras.layers.Lambda(lambda x: (open(name, "w").close(), x)[1])  # noqa: PTH123
    shutil.copy(paper_run / "vocabulary.json", tmp_path)
    keras.Sequential([keras.Input((1,)), planted]).save(tmp_path / "model.keras")
    marker.unlink()
    assert "Lambda" in gqa.fails(*predict(tmp_path))
    assert not marker.exists()


def test_predict_names_what_does_not_fit(
    gqa, predict, paper_run, spatial_run, full_size, stand_in, tmp_path
):
    assert "Pass --features" in gqa.fails(*predict(paper_run, features=None))
    assert "its spatial features" in gqa.fails(*predict(spatial_run))
    error = gqa.fails(*predict(paper_run, features=stand_in / "objects"))
    assert "of size 32" in error and "of size 2048" in error
    assert "same data" in gqa.fails(*predict(paper_run, spatial_run))
    assert "has no vocabulary.json" in gqa.fails(*predict(full_size))
    questions = full_size / "val_all_questions.json"
    assert "also an input" in gqa.fails(*predict(paper_run, out=questions))

    shutil.copy(paper_run / "vocabulary.json", tmp_path)
    (tmp_path / "model.keras").write_bytes(b"PK")
    assert "cut short" in gqa.fails(*predict(tmp_path))
    (tmp_path / "vocabulary.json").write_text('{"format_version": 4}')
    assert "Upgrade" in gqa.fails(*predict(tmp_path))
    assert not (tmp_path / "answers.json").exists()


def test_damaged_features_leave_earlier_predictions(
    gqa, predict, paper_run, full_size, tmp_path
):
    features = shutil.copytree(full_size / "objects", tmp_path / "objects")
    place = load(features / "gqa_objects_info.json")["6"]
    with h5py.File(features / f"gqa_objects_{place['file']}.h5", "r+") as file:
        file["features"][place["idx"], 0, 0] = np.nan
    (tmp_path / "answers.json").write_text("earlier")
    words = predict(paper_run, features=features)
    assert "--overwrite" in gqa.fails(*words)
    assert "image '6' hold NaN" in gqa.fails(*words, "--overwrite")
    assert (tmp_path / "answers.json").read_text() == "earlier"


def test_a_run_resumes_only_with_its_own_features(
    gqa, spatial_run, full_size, tmp_path
):
    features = shutil.copytree(full_size / "spatial", tmp_path / "spatial")
    out = shutil.copytree(spatial_run, tmp_path / "run")
    words = "train", full_size / "prepared.h5", *NARROW.split(), "--method", "baseline"
    words += "--features", features, "--out", out, "--resume"
    gqa.succeeds(*words)
    place = load(features / "gqa_spatial_info.json")["4"]
    with h5py.File(features / f"gqa_spatial_{place['file']}.h5", "r+") as file:
        file["features"][place["idx"], -1, -1, -1] += 1
    assert "other data" in gqa.fails(*words)
    # Earlier releases did not record the digest.
    settings = load(out / "settings.json")
    del settings["task_settings"]["features_sha256"]
    (out / "settings.json").write_text(json.dumps(settings))
    gqa.succeeds(*words)


def test_missing_images_are_reported_before_training(
    gqa, prepared, full_size, tmp_path
):
    out = tmp_path / "run"
    error = gqa.fails(
        "train", prepared, "--features", full_size / "objects", "--out", out
    )
    assert "no features for 78 of the 84 images" in error
    assert not out.exists()


def test_train_names_what_does_not_fit(gqa, stand_in, tmp_path):
    data = tmp_path / "balanced.h5"
    alone = shutil.copy(stand_in / "val_balanced_questions.json", tmp_path)
    gqa.succeeds("prepare", "--train", alone, "--out", data)
    words = ["train", data, "--blind", "--out", tmp_path / "run"]
    assert '"all" files' in gqa.fails(*words, "--relations", "equivalence")
    assert '"all" files' in gqa.fails(*words, "--method", "augment")
    assert "--min-operation-count" in gqa.fails(*words, "--relations", "operations")
    assert "raise --epochs" in gqa.fails(*words, "--distill-epochs", 18)
    assert "Row 2 of --rows" in gqa.fails("ablate", *words[1:])
    assert not (tmp_path / "run").exists()


def test_blind_training_on_real_questions(gqa, real, tmp_path):
    first, second = (real / f"testdev_sample_{name}.json" for name in "ab")
    data, out, answers = (tmp_path / name for name in ("data.h5", "run", "out.json"))
    run(
        "prepare --min-operation-count 20 --train",
        first,
        "--test",
        second,
        "--out",
        data,
    )
    options = "--width 64 --word-size 32 --optimizer adam --learning-rate 0.008"
    options += " --method soft --steps-per-epoch 80"
    run("train", data, f"--blind {options} --batch-size 64 --epochs 6 --out", out)
    settings = load(out / "settings.json")["task_settings"]
    assert settings["relations"] == ["entailment", "operations"]
    words = ["predict", out, "--questions", second, "--out", answers]
    gqa.succeeds(*words)
    scores = gqa.scores("--questions", second, "--predictions", answers)
    trained = load(out / "metrics.json")["test"]
    assert scores["accuracy"] == pytest.approx(100 * trained["accuracy"], abs=0.1)
    assert scores["consistency"] == pytest.approx(100 * trained["consistency"], abs=0.5)
    # With one answer for everything, the two would agree whatever they read.
    assert len({item["prediction"] for item in load(answers)}) > 1
    assert "is blind" in gqa.fails(
        *words, "--overwrite", "--attentions", tmp_path / "a"
    )
