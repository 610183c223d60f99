"""BLIP, with and without training, on a tiny random model of its architecture."""

import csv
import json
import shutil
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from gqa.api import Answerer, Backbone, open_features, read_prepared
from gqa.command.main import main
from gqa.training import relations
from tests.pretrained.conftest import tiny_bert  # noqa: F401

pytest.importorskip("safetensors")
import tiny_blip

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 40), "blue": (30, 40, 220)}
PARAPHRASES = "What colour is it?", "Name the colour"


@pytest.fixture(scope="module")
def project(tmp_path_factory, tiny_bert):  # noqa: F811
    from huggingface_hub import constants

    folder, random = tmp_path_factory.mktemp("blip"), np.random.default_rng(0)
    blip, rows = tiny_blip.make_blip(folder / "blip"), []
    (folder / "photos").mkdir()
    tiny_blip.picture().save(folder / "photos/noise.png")
    for number in range(30):
        name, colour = list(COLOURS.items())[number % 3]
        pixels = (colour + random.integers(-20, 20, (32, 32, 3))).astype("uint8")
        Image.fromarray(pixels).save(folder / f"photos/{number}.png")
        # One group joins all images, whose answers differ.
        rows += [[number, text, name, "colour", "query"] for text in PARAPHRASES]
        rows.append([number, "Скажи да", "да", "", "say"])
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as stream:
        header = "image", "question", "answer", "group", "operations"
        csv.writer(stream).writerows([header, *rows])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_ASSETS_CACHE", str(folder / "assets"))
        for step in (
            "extract {0}/photos --out {0}/features --backbone {1}",
            "prepare {0}/table.csv --out {0}/data.h5 --min-operation-count 5",
            "train {0}/data.h5 --features {0}/features --out {0}/run --epochs 3 "
            "--no-check --steps-per-epoch 40 --width 32 --learning-rate 0.002 "
            "--encoder {2}",
        ):
            words = (word.format(folder, blip, tiny_bert) for word in step.split())
            assert main([*words]) == 0
        yield folder


@pytest.fixture(scope="module")
def untrained(project):
    return Answerer(project / "blip")


@pytest.fixture(scope="module")
def served(project):
    import tensorflow as tf

    return tf.saved_model.load(str(project / "run/saved_model"))


def predict(gqa, project, model, table, *flags):
    out = table.with_name("answers.json")
    files = "--features", project / "features", "--questions", table, "--out", out
    gqa.succeeds("predict", model, *files, "--overwrite", *flags)
    rows = sorted(json.loads(out.read_bytes()), key=lambda row: int(row["questionId"]))
    return [row["prediction"] for row in rows]


# Three questions run eagerly, and nine in a graph.
@pytest.mark.parametrize("repeats", [1, 3])
def test_the_answers_and_scores_are_those_of_transformers(project, untrained, repeats):
    expected = json.loads(tiny_blip.REFERENCE.read_text())["answers"]
    assert len({len(a.split()) for one in expected.values() for a, _ in one}) > 2
    questions = [*expected] * repeats
    replies = untrained.ask(project / "photos/noise.png", questions)
    for question, reply in zip(questions, replies, strict=True):
        texts, logs = zip(*sorted(expected[question], key=lambda a: -a[1]), strict=True)
        answers, scores = zip(reply[:2], *reply.runners_up, strict=True)
        squeezed = [text.replace("##", "").replace(" ", "") for text in texts]
        assert [answer.replace(" ", "") for answer in answers] == squeezed
        np.testing.assert_allclose(np.log(scores), logs, atol=1e-3)
        assert reply.attention.shape == (4, 4)
        assert reply.attention.sum() == pytest.approx(1)


def test_pieces_are_joined_as_people_write(project):
    blip = Backbone(str(project / "blip")).blip
    pieces = ["t", "-", "s", "##h", ",", "red", "?"]
    tokens = np.array([[*map(tiny_blip.PIECES.index, pieces), -1]])
    assert blip.spell(tokens).numpy() == [b"t-sh, red?"]


def test_ask_takes_several_questions(gqa, project, untrained, tmp_path):
    photo, drawn = project / "photos/noise.png", tmp_path / "seen.png"
    words = "ask", project / "blip", photo, *PARAPHRASES, "--attention", drawn
    lines = gqa.succeeds(*words, "--json", "--top", 2).out.splitlines()
    for line, reply in zip(lines, untrained.ask(photo, PARAPHRASES), strict=True):
        assert json.loads(line)["answer"] == reply.answer
        assert len(json.loads(line)["runners_up"]) == 1
    assert {path.name for path in tmp_path.glob("*.png")} == {
        "seen-1.png",
        "seen-2.png",
    }
    assert "exists" in gqa.fails(*words)
    with pytest.raises(ValueError, match="a list"):
        untrained.ask(photo, "What colour is it?")
    with pytest.warns(UserWarning, match="knows no word"):
        untrained.ask(photo, ["Какой цвет?"])


def test_predict_needs_no_training_and_resumes(
    gqa, project, untrained, tmp_path, monkeypatch
):
    table, texts = tmp_path / "table.csv", ["Is it red?", "What is the name?"]
    rows = [(image, text) for text in texts for image in ("noise", "0", "1")]
    table.write_text("\n".join(map(",".join, [("image", "question"), *rows])))
    asked = [untrained.ask(project / f"photos/{i}.png", [t])[0] for i, t in rows]
    assert len({reply.score for reply in asked}) == len(rows)
    expected = [reply.answer for reply in asked]
    assert predict(gqa, project, project / "blip", table) == expected
    monkeypatch.delattr("gqa.photographs.answering.Blip.read")
    assert predict(gqa, project, project / "blip", table) == expected


def test_training_learns_to_look_and_predict_repeats_it(gqa, project, tmp_path):
    metrics = json.loads((project / "run/metrics.json").read_text())
    assert metrics["test"]["accuracy"] == metrics["test"]["agreement"] == 1
    assert len(metrics["phases"]) == 2
    table = shutil.copy(project / "table.csv", tmp_path / "table.csv")
    answers = predict(gqa, project, project / "run", table, "--reconcile")
    assert answers[:6] == ["red", "red", "да", "green", "green", "да"]


@pytest.mark.filterwarnings("ignore:The model knows no word")
def test_training_starts_from_blips_answers_and_can_give_new_ones(project, untrained):
    import keras

    from gqa.training.recipes import BlipRecipe
    from gqa.training.task import make_task

    data = read_prepared(project / "data.h5")
    test = data.splits["test"]
    photos = (project / f"photos/{data.images[image]}.png" for image in test.images)
    own = [
        untrained.ask(p, [t])[0].answer for p, t in zip(photos, test.texts, strict=True)
    ]
    assert not {*own} & {*data.answers}
    # All labels but the first become BLIP's own answers, which training lacks.
    test.answers[1:], test.answer_texts[1:] = -1, own[1:]
    with open_features(project / "features") as features:
        task = make_task(data, features, BlipRecipe(), ["equivalence"])
    (encoder, head), (x, *side) = task.build(), task.test.x
    side = map(keras.ops.convert_to_tensor, side)
    chosen = keras.ops.argmax(head([encoder(x), *side]), -1).numpy()
    assert (chosen == len(data.answers)).all()
    assert (chosen == task.test.y).tolist() == [False] + [True] * (len(own) - 1)


def test_too_few_labels_leave_blip_as_it_is(project, tmp_path, monkeypatch):
    from gqa.training.recipes import BlipRecipe
    from gqa.training.task import make_task
    from keras_constraints import experiments

    data, recipe = read_prepared(project / "data.h5"), BlipRecipe(epochs=2)
    assert recipe.least_steps(100, 48) == 0 < recipe.least_steps(100, 5)
    # This random BLIP is never right.
    monkeypatch.setattr(BlipRecipe, "least_steps", lambda *_: 0)
    with open_features(project / "features") as features:
        with pytest.warns(UserWarning, match="left as they are"):
            task = make_task(data, features, recipe, ["equivalence"])
        method = replace(experiments.METHODS["full"], check=False)
        experiments.run(task, tmp_path / "run", method, verbose=False)
    scores = np.load(tmp_path / "run/outputs.npz")["test"]
    prior = np.exp(0.7 * task.test.x[0][-1])
    np.testing.assert_allclose(scores, prior / prior.sum(1, keepdims=True), rtol=1e-4)


def test_only_questions_about_one_image_stay_related(project):
    rows = read_prepared(project / "data.h5").splits["train"]
    first, second = rows.images[relations.within_images(rows).equivalent].T
    assert (first == second).all() and {*first} == {*rows.images}
    assert len({*rows.images[rows.equivalent[:, 0]]}) > 1


def test_a_pictures_repeated_answer_counts_once():
    from gqa.network.correction import row_weights

    images, answers = np.repeat(np.arange(10), 4), np.tile([0, 0, 1, 1], 10)
    answers[:2] = 2
    np.testing.assert_allclose(row_weights(images, answers)[:4], [0.5, 0.5, 1, 1])


@pytest.mark.filterwarnings("ignore:The model knows no word")
def test_the_export_answers_as_ask_does(project, served, untrained):
    photos = [project / f"photos/{name}.png" for name in ("1", "noise", "1")]
    texts = "NAME the colour!", "Is it", "Скажи да"
    result = served.serve(texts, [photo.read_bytes() for photo in photos])
    answerer = Answerer(project / "run")
    for row, (photo, text) in enumerate(zip(photos, texts, strict=True)):
        [reply] = answerer.ask(photo, [text])
        assert result["answer"].numpy()[row].decode() == reply.answer
        assert np.max(result["scores"][row]) == pytest.approx(reply.score, abs=0.02)
        weights = reply.attention.ravel()
        np.testing.assert_allclose(result["attention"][row], weights, atol=0.01)
        [own] = untrained.ask(photo, [text])
        proposed = [own.answer, *dict(own.runners_up)]
        new = next(answer for answer in proposed if answer not in COLOURS)
        assert result["own_answer"].numpy()[row].decode() == new
    assert result["answer"][0] == b"green"


def test_a_group_is_served_one_answer(project, served):
    inputs = (
        ["Name the colour", "Скажи да", "Скажи да"],
        [(project / "photos/0.png").read_bytes()] * 3,
    )
    alone, result = served.serve(*inputs), served.serve_groups(*inputs, ["a", "a", ""])
    assert result["answer"][0] == result["answer"][1]
    mean = np.mean(alone["scores"][:2, :-1], 0)
    np.testing.assert_allclose(result["scores"][0, :-1], mean, atol=1e-6)
    np.testing.assert_allclose(result["scores"][2], alone["scores"][2], atol=1e-6)
    assert result["own_answer"][2] == alone["own_answer"][2]


def test_own_answers_are_compared_by_their_text():
    import tensorflow as tf

    from gqa.network.networks import by_text

    own, scores = [["cat"], ["dog"], ["cat"]], [[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]]
    texts, spread = by_text(tf.constant(own), tf.constant(scores))
    assert texts.numpy().tolist() == [b"cat", b"dog"]
    np.testing.assert_allclose(spread, [[0.1, 0.9, 0], [0.2, 0, 0.8], [0.3, 0.7, 0]])


def test_damaged_states_are_refused_and_extracted_again(gqa, project, tmp_path):
    store = shutil.copy(project / "features", tmp_path / "features")
    with sqlite3.connect(store) as link:
        link.execute("UPDATE states SET crc = 0 WHERE path = '3.png'")
    link.close()
    with open_features(store) as features, pytest.raises(ValueError, match="damaged"):
        features.read_states(["3"])
    assert "Wrote 1 " in gqa.succeeds("extract", project / "photos", "--out", store).out


def test_other_models_are_refused(gqa, project, tmp_path):
    other, table = (
        tiny_blip.make_blip(tmp_path / "other", seed=1),
        project / "table.csv",
    )
    files = "--features", project / "features", "--questions", table
    assert "same network" in gqa.fails(
        "predict", other, *files, "--out", tmp_path / "a"
    )
    config = other / "config.json"
    config.write_text(config.read_text().replace("QuestionAnswering", "Captioning"))
    assert "not supported" in gqa.fails("ask", other, project / "photos/0.png", "Is it")
    words = "train", project / "data.h5", "--blind", "--model", "blip"
    assert "made with BLIP" in gqa.fails(*words, "--out", tmp_path / "run")
