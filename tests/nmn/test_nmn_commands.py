"""The commands, from files to an answer."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import keras
import numpy as np
import pytest
from PIL import Image

from gqa.command.main import main as gqa
from nmn.asking import knowledge_base
from nmn.command.main import main
from nmn.tasks import scenes
from nmn.tasks import shapes as shapes_task
from nmn.training.recipe import EPOCHS
from nmn.training.trainer import Trainer

SLOW = pytest.mark.slow
QUERIES = {
    "is a circle red": "(is circle red)",
    "is a red shape above a blue shape": "(is red (above blue))",
}


@pytest.fixture
def shapes(tmp_path):
    """Generated, in the form of the real files."""
    folder, random = tmp_path / "shapes", np.random.default_rng(5)
    folder.mkdir()
    for split, count in {"train.large": 1000, "val": 20, "test": 50}.items():
        queries = list(map(scenes.read_query, QUERIES.values()))
        drawn = [scenes.draw_scenes(query, count, random) for query in queries]
        answers = np.concatenate(list(map(scenes.Scenes.answer, drawn, queries)))
        for ending, lines in {
            "query_str.txt": np.repeat([*QUERIES], count),
            "query": np.repeat([*QUERIES.values()], count),
            "output": np.where(answers, "true", "false"),
        }.items():
            (folder / f"{split}.{ending}").write_text("\n".join(lines))
        if split != "train.large":
            images = np.concatenate([scenes.render(own, random) for own in drawn])
            np.save(folder / f"{split}.input.npy", images[..., ::-1])
    return folder


def test_help_does_not_import_tensorflow():
    command = [sys.executable, "-X", "importtime", "-m", "nmn", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "geoqa" in done.stdout
    assert "nmn.command.ask" in imported
    assert not imported & {"tensorflow", "keras", "spacy"}


@pytest.mark.parametrize(
    ("modules", "steps"),
    [("logic", None), ("linear", 200), pytest.param("linear", None, marks=SLOW)],
)
def test_ask_answers_a_nested_question_about_the_shipped_world(
    command, parser, monkeypatch, modules, steps
):
    if steps:
        recipe = replace(knowledge_base.PAPER_RECIPE, steps=steps, learning_rate=8.0)
        monkeypatch.setattr(knowledge_base, "PAPER_RECIPE", recipe)
    question = "Which harbours are on islands that face Brenna?"
    out = command.prints("ask", question, "--modules", modules)
    answer, _, chosen, *rest = out.splitlines()
    assert answer == "answer: Port Ellin, Saltby"
    assert "relate[on](and(find[island], relate[face](lookup[brenna])))" in chosen
    assert "    Brenna 1.00" in rest


def test_ask_refuses_in_text_and_json(command, parser):
    ask = "ask", "Which island has the most towns?"
    assert 'not understood, because of "most"' in command.prints(*ask)
    reply = command.json(*ask)
    assert (reply["answer"], reply["not_understood"]) == (None, ["most"])


def test_ask_names_the_option_that_holds_or_the_reason_for_a_refusal(command, parser):
    out = command.prints("ask", "Is Aldney east or west of Corsay?")
    assert out.splitlines()[0] == "answer: west"
    assert "It is ambiguous" in command.prints("ask", "Are there four towns?")


def test_geoqa_pools_its_folds_and_starts_each_afresh(command, parser, environments):
    # Two folds now see the same data, so only weights carried over could differ.
    questions = (environments / "a/training.txt").read_bytes()
    (environments / "b/training.txt").write_bytes(questions)
    # A small third fold tells pooling from a mean of folds.
    shutil.copytree(environments / "a", environments / "c")
    (environments / "c/training.txt").write_text("Is Tolby a town?;Tolby\n")
    run = environments.parent / "run"
    flags = "--features=full", "--quantified", "--layouts=rule", "--steps=60"
    scores = command.json("geoqa", environments, *flags, "--out", run)
    first, second, third = scores["folds"].values()
    assert first == second
    assert 0 < first["correct"] < first["questions"] == 27
    assert scores["accuracy"] == (2 * first["correct"] + third["correct"]) / 55
    assert json.loads((run / "metrics.json").read_text())["test"] == scores

    where = "--run", run, "--world", environments / "a"
    assert "Name one with --world" in command.fails("ask", "What?", *where[:2])
    reply = command.json("ask", "Isn't Tolby a volcano?", *where)
    assert (reply["answer"], reply["not_understood"]) == (None, ["isn't", "volcano"])

    # The first release did not refuse. Its runs do now.
    stored = json.loads((run / "network.json").read_text())
    assert "refuses" not in stored
    reply = command.json("ask", "Is Tolby a volcano?", *where)
    assert (reply["answer"], reply["not_understood"]) == (None, ["volcano"])
    reply = command.json("ask", "Is Tolby a town?", *where)
    assert reply["layout"] == "exists(and(lookup[tolby], find[town]))"
    assert reply["answer"] in ("yes", "no")
    assert reply["entities"][np.argmax(reply["attentions"]["lookup[tolby]"])] == "Tolby"

    assert "already holds a run" in command.fails("geoqa", environments, "--out", run)
    (run / "network.json").write_text(json.dumps({**stored, "format_version": 2}))
    assert "Upgrade" in command.fails("ask", "What is there?", *where)


# Only the longer run is compiled by XLA.
@pytest.mark.parametrize("steps", [150, pytest.param(500, marks=SLOW)])
def test_shapes_learns_and_ask_draws_its_attention(
    command, parser, shapes, tmp_path, monkeypatch, steps
):
    if steps < 500:
        recipe = replace(shapes_task.RECIPE, learning_rate=0.03, batch_size=32)
        monkeypatch.setattr(shapes_task, "RECIPE", recipe)
    run, picture = tmp_path / "run", tmp_path / "attention.png"
    flags = "--layouts=fixed", f"--steps={steps}", "--out", run
    assert command.json("shapes", shapes, *flags)["accuracy"] > 0.95
    assert list(run.glob("logs/validation/events.*"))

    image = np.zeros((30, 30, 3), "uint8")
    image[2:8, 12:18, 0] = image[12:18, 12:18, 2] = 255
    Image.fromarray(image).convert("RGBA").save(tmp_path / "scene.png")
    ask = "ask", "Is a red shape above a blue shape? $^$", "--run", run, "--world"
    reply = command.json(*ask, tmp_path / "scene.png", "--picture", picture)
    assert reply["answer"] == "yes"
    assert np.argmax(reply["attentions"]["find[blue]"]) == 4
    assert np.argmax(reply["attentions"]["relate[above](find[blue])"]) == 1
    drawn = np.asarray(Image.open(picture).convert("RGB"))
    assert (drawn == [255, 0, 0]).all(axis=-1).any()

    white = Image.fromarray(np.where(image.any(2, keepdims=True), image, 255))
    white.resize((200, 200)).save(tmp_path / "white.jpg")
    assert command.json(*ask, tmp_path / "white.jpg")["answer"] == "yes"
    assert "Give a square" in command.fails(*ask, picture)
    assert "from 0 to 99" in command.fails(*ask, shapes / "test.input.npy")
    assert "new file" in command.fails(*ask, picture, "--picture", picture)


def interrupt_at(monkeypatch, count):
    """Stops training as its `count`th epoch begins. Returns the epochs begun."""
    begun = []

    def on_epoch_begin(self, epoch, logs=None):
        begun.append(epoch)
        if len(begun) == count:
            raise KeyboardInterrupt

    monkeypatch.setattr(
        keras.callbacks.TerminateOnNaN, "on_epoch_begin", on_epoch_begin
    )
    return begun


# One trains an unconstrained model, and the other a constrained one.
@pytest.mark.parametrize("flag", ["--layouts=reinforce", "--relations=equivalence"])
@pytest.mark.usefixtures("like_windows")
def test_a_resumed_run_ends_as_an_unbroken_one(
    command, parser, environments, tmp_path, monkeypatch, flag, awkward_name
):
    def save_weights(folder, model, vocabulary, layouts):
        np.savez(folder / "weights.npz", *model.get_weights())

    def results():
        with np.load(run / "weights.npz") as weights:
            return json.loads((run / "metrics.json").read_text()), dict(weights)

    def shared_trainer(*arguments):
        trainers[:] = trainers or [Trainer(*arguments)]
        return trainers[0]

    # Tracing and exporting are slow. A trainer starts each `fit` from new weights.
    trainers = []
    monkeypatch.setattr("nmn.training.running.Trainer", shared_trainer)
    monkeypatch.setattr("nmn.training.folders.write_network", save_weights)
    run, stop = tmp_path / awkward_name, EPOCHS + 3
    words = "geoqa", environments, flag, f"--steps={EPOCHS}", "--out", run
    unbroken = interrupt_at(monkeypatch, None)
    scores, expected = command.json(*words), results()
    (run / "logs/notes.txt").write_text("mine")

    begun = interrupt_at(monkeypatch, stop)
    assert main([*map(str, words), "--overwrite", "--json"]) == 130
    assert command.json(*words, "--resume") == scores
    assert begun == unbroken[:stop] + unbroken[stop - 1 :]
    np.testing.assert_equal(results(), expected)

    assert command.json(*words, "--resume") == scores
    assert len(begun) == len(unbroken) + 1
    assert "settings (seed)" in command.fails(*words, "--resume", "--seed=1")
    assert f"{100 * scores['accuracy']:.1f}" in (run / "report.html").read_text("utf-8")
    assert list(run.glob("logs/train/events.*"))
    assert (run / "logs/notes.txt").exists()
    assert not (run / "checkpoint").exists()


def test_gqa_trains_with_relations(command, parser, tmp_path, capsys):
    data, prepared, run = (tmp_path / name for name in ("data", "data.h5", "run"))
    gqa(["synth", f"--out={data}", "--images=10"])
    gqa(["prepare", str(data), f"--out={prepared}", "--min-operation-count=2"])
    capsys.readouterr()
    flags = "--features", data / "objects", "--width=8", "--steps=40", "--out", run
    flags += "--relations", "equivalence", "entailment", "operations"
    scores = command.json("gqa", prepared, *flags)
    metrics = json.loads((run / "metrics.json").read_text())
    history = metrics["history"]
    assert metrics["test"]["accuracy"] == scores["accuracy"]
    assert scores["validation"]["accuracy"] == pytest.approx(
        max(history["val_accuracy"])
    )
    assert history["task_loss"][-1] < history["task_loss"][0]
    assert all(history[f"{name}_loss"][0] > 0 for name in flags[-3:])

    image = next(iter(json.loads((data / "objects/gqa_objects_info.json").read_text())))
    ask = "ask", "How is the weather?", "--run", run, "--world", data / "objects"
    reply = command.json(*ask, "--image-id", image, "--picture", tmp_path / "a.png")
    assert sum(reply["candidates"].values()) == pytest.approx(1)
    assert len(reply["attentions"]["find[weather]"]) == len(reply["entities"])
    assert (tmp_path / "a.png").exists()
    assert f"such as {image}" in command.fails(*ask, "--image-id", "none")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ask", "?"], "has no words"),
        (["ask", "What?", "--picture=a.png"], "--picture needs --run"),
        (["ask", "What?", "--world=a.png"], "not a knowledge base's folder"),
        (["ask", "What?", "--run=."], "Pass the folder of a finished run"),
        (["geoqa", "environments/a"], "two or more environments"),
        (["geoqa", "environments", "--candidates=sps"], "training.sps does not exist"),
        (["geoqa", ".", "--layouts=fixed", "--entropy=1"], "needs a layout scorer"),
        (["geoqa", ".", "--layouts=fixed", "--relations=equivalence"], "encoder"),
        (["geoqa", ".", "--weight=1"], "without --relations"),
        (["geoqa", ".", "--out=environments/a/world.txt/run"], "cannot be made"),
        (["geoqa", ".", "--out=environments"], "is not a"),
        (["geoqa", ".", "--resume"], "Add --out"),
        (["shapes", "."], "Pass the folder of SHAPES"),
        (["gqa", "a.h5", "--features=."], "a.h5 does not exist"),
    ],
)
def test_bad_arguments(command, environments, monkeypatch, words, message):
    monkeypatch.chdir(environments.parent)
    assert message in command.fails(*words)


def test_ask_names_the_file_that_a_world_lacks(command, parser, environments):
    message = command.fails("ask", "What?", f"--world={environments}")
    assert "locations.txt does not exist" in message


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("val.output", "true\nmaybe", "val.output, line 2: 'maybe' is not an answer"),
        ("val.output", "true", "val.output has 1 rows for 40 questions"),
        ("val.input.npy", "text", "val.input.npy is damaged"),
        ("train.large.query", "(is red)\n" * 2000, "line 1: '(is red)' is not a query"),
    ],
    ids=["answer", "count", "images", "query"],
)
def test_bad_shapes_files(command, shapes, name, content, message):
    (shapes / name).write_text(content)
    assert message in command.fails("shapes", shapes)
