"""The network for photographs, on generated pictures and stand-in image networks."""

import json

import keras
import numpy as np
import pytest
from PIL import Image

from gqa.command.main import main as gqa
from gqa.features.extracted import FeatureWriter
from gqa.features.store import BackboneId
from nmn import Answerer, World
from nmn.command.main import main
from nmn.layouts.candidates import Question
from nmn.layouts.layout import describe, find
from nmn.network.model import build_model, run_candidates
from nmn.network.objective import LayoutLoss, label_accuracy
from nmn.network.scorer import Choice
from nmn.training.recipe import Recipe
from nmn.training.vocabulary import collect_vocabulary
from nmn.world import stack_worlds

COLOURS, THINGS = ["red", "green", "blue"], ["ball", "cube"]
BACKBONE = BackboneId("stand-in", "0" * 64)


def scene(random):
    """Four cells. A ball and a cube each fill one, and each has a colour."""
    grid, places = random.normal(0, 0.05, (4, 5)), random.permutation(4)[:2]
    colours = random.integers(3, size=2)
    grid[places, colours] = grid[places, [3, 4]] = 1
    return grid, [COLOURS[colour] for colour in colours], places


def write_store(path, backbone, grids):
    store = FeatureWriter(path, backbone, replace=True)
    store.add((f"{n}.jpg", None, grid.reshape(2, 2, 5)) for n, grid in enumerate(grids))
    store.close()


def test_training_on_vqa_files_and_asking_about_a_new_photograph(
    command, parser, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    grids, colours, _ = zip(*(scene(random) for _ in range(200)), strict=True)
    write_store(tmp_path / "features", BACKBONE, grids)
    questions, annotations = [], []
    for image, own in enumerate(colours):
        for thing, colour in zip(THINGS, own, strict=True):
            ids = {"question_id": len(questions), "image_id": image}
            questions.append({**ids, "question": f"What color is the {thing}?"})
            # Three votes earn 0.9 by the official metric.
            votes = [colour] * 3 + [f"{len(questions)} {n}" for n in range(7)]
            answers = [{"answer": vote} for vote in votes]
            annotations.append(
                {**ids, "answers": answers, "multiple_choice_answer": colour}
            )
    (tmp_path / "q.json").write_text(json.dumps({"questions": questions}))
    (tmp_path / "a.json").write_text(json.dumps({"annotations": annotations}))
    assert not gqa(["prepare", "--train", "q.json", "a.json", "--out=data.h5"])
    capsys.readouterr()

    scores = command.json("gqa", "data.h5", "--features=features", "--out=run")
    assert scores["accuracy"] == pytest.approx(0.9)
    assert scores["wrong_images"]["accuracy"] < 0.5

    grid, (_, colour), (_, place) = scene(random)

    class StandIn:
        def recorded(record):
            assert record == BACKBONE
            return StandIn

        def grid(path):
            return grid

    monkeypatch.setattr("nmn.asking.worlds.Backbone", StandIn)
    Image.new("RGB", (60, 40), "red").save("new.JPG")
    ask = "ask", "What color is the cube?", "--run=run", "--world"
    reply = command.json(*ask, "new.JPG", "--picture=attention.png")
    assert reply["answer"] == colour
    assert np.argmax(reply["attentions"]["find[cube]"]) == place
    drawn = np.asarray(Image.open("attention.png").convert("RGB"))
    reds = drawn[(drawn[..., 1:] < 5).all(axis=-1) & (drawn[..., 0] > 20), 0]
    weights = np.array(reply["attentions"]["find[cube]"])
    assert reds.max() > 250 and weights.min() < 0.6 * weights.max()
    assert reds.min() <= 255 * (0.16 + 0.85 * weights.min() / weights.max())

    refused = "What color is the thing other than the cube?"
    assert not main(["ask", refused, *ask[2:], "new.JPG", "--picture=none.png"])
    out, err = capsys.readouterr()
    assert '"other than"' in out and "none.png is not written" in err
    assert not (tmp_path / "none.png").exists()

    write_store(tmp_path / "others", BackboneId("other", "1" * 64), grids[:1])
    assert "holds others" in command.fails(*ask, "others", "--image-id=0")
    assert "Drop --image-id" in command.fails(*ask, "new.JPG", "--image-id=0")


def test_blips_features_bring_word_vectors_and_words_that_prepare_drops(
    command, parser, tmp_path, monkeypatch, capsys
):
    pytest.importorskip("safetensors")
    from huggingface_hub import constants
    from tiny_blip import make_blip

    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    rows, late = ["image,question,answer"], "it is " * 8
    for number, colour in enumerate(COLOURS * 20):
        Image.new("RGB", (32, 32), colour).save(f"photos/{number}.png")
        rows += [f"{number},{late}what colour is the wall?,{colour}"]
    (tmp_path / "table.csv").write_text("\n".join(rows))
    blip = make_blip(tmp_path / "blip")
    assert not gqa(["extract", "photos", "--out=features", f"--backbone={blip}"])
    assert not gqa(["prepare", "table.csv", "--out=data.h5"])
    capsys.readouterr()

    flags = "--features=features", "--out=run", "--width=16"
    assert command.json("gqa", "data.h5", *flags)["accuracy"] == 1
    executor = Answerer.load("run").model.get_layer("executor")
    lengths = np.linalg.norm(executor.directions.table, axis=1)
    # Training leaves the directions alone, and an unknown word has none.
    np.testing.assert_allclose(lengths, np.arange(len(lengths)) > 0, atol=1e-5)

    Image.new("RGB", (50, 40), "blue").save("new.png")
    ask = "ask", "What colour is the wall?", "--run=run", "--world=new.png"
    reply = command.json(*ask)
    assert reply["answer"] == "blue" and "find[wall]" in reply["layout"]


def test_untrained_pretrained_words_find_their_cells_and_name_the_answer():
    words = [*THINGS, *COLOURS]
    layouts = [describe("colour", find(thing)) for thing in THINGS]
    questions = [Question(("colour",), (layout,)) for layout in layouts]
    vocabulary = collect_vocabulary(questions, "vqa", COLOURS)
    # Sixteen cells, of which the ball is red and the cube blue. Each word has a
    # column, and the last is not the words'.
    random = np.random.default_rng(0)
    cells = random.normal(size=(500, 6)) * [1, 2, 3, 1, 2, 3]
    grid = np.zeros((16, 6))
    grid[3, [0, 2]], grid[8, [1, 4]] = (4, 12), (8, 8)
    vectors = [[text == word for word in words] for text in vocabulary.spellings]
    x = vocabulary.encode_questions(questions) | stack_worlds([World(grid)] * 2)
    keras.utils.set_random_seed(0)
    recipe = Recipe("vqa", "fixed", passthrough=True)
    model = build_model(recipe, vocabulary, x, cells, np.float32([vectors] * 3))
    for row, (place, colour) in enumerate([(3, "red"), (8, "blue")]):
        one = {name: array[row : row + 1] for name, array in x.items()}
        [logits], _, [attention] = run_candidates(model, one)
        assert np.flatnonzero(attention > 0.5).tolist() == [place]
        assert COLOURS[logits.argmax()] == colour


def test_each_answer_counts_with_its_credit():
    outcomes = Choice()(np.log(np.float32([[[0.2, 0.5, 0.3]]])))
    targets = np.float32([[[0, 1.0], [1, 0.3], [-1, 0]]])
    assert float(label_accuracy(targets, outcomes)[0]) == pytest.approx(0.3)
    loss = float(LayoutLoss(False, exact=True)(targets, outcomes))
    assert loss == pytest.approx(-np.log(0.2) - 0.3 * np.log(0.5))
