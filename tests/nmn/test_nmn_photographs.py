"""The network for photographs, on generated pictures and a stand-in image network."""

import json

import numpy as np
import pytest
from PIL import Image

from gqa.command.main import main as gqa
from gqa.features.extracted import FeatureWriter
from gqa.features.store import BackboneId
from nmn.command.main import main
from nmn.network.objective import LayoutLoss, label_accuracy
from nmn.network.scorer import Choice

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


def test_each_answer_counts_with_its_credit():
    outcomes = Choice()(np.log(np.float32([[[0.2, 0.5, 0.3]]])))
    targets = np.float32([[[0, 1.0], [1, 0.3], [-1, 0]]])
    assert float(label_accuracy(targets, outcomes)[0]) == pytest.approx(0.3)
    loss = float(LayoutLoss(False, exact=True)(targets, outcomes))
    assert loss == pytest.approx(-np.log(0.2) - 0.3 * np.log(0.5))
