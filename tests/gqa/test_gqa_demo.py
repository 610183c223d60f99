import json
import re

import pytest

from gqa.command import main

# A blind model reaches about 46% on the demo's validation questions.
NEEDS_THE_IMAGE = 55


@pytest.mark.slow
def test_the_demo_learns_from_the_image(gqa, tmp_path, awkward_name, like_windows):
    assert demo_accuracy(gqa, tmp_path / awkward_name) > NEEDS_THE_IMAGE


def test_a_short_demo_scores_every_metric(
    gqa, tmp_path, awkward_name, like_windows, no_export, monkeypatch
):
    # Of a repeated option, the last counts.
    short = {"synth": "--images 20", "train": "--epochs 2 --steps-per-epoch 10"}
    steps = [f"{step} {short.get(step.split()[0], '')}" for step in main._DEMO_STEPS]
    monkeypatch.setattr(main, "_DEMO_STEPS", steps)
    demo_accuracy(gqa, tmp_path / awkward_name)


def demo_accuracy(gqa, out):
    """Runs the demo, and checks that its steps agree with each other."""
    printed = gqa.succeeds("demo", "--out", out).out
    scores = dict(re.findall(r"^(\w+): ([\d.]+)", printed, re.MULTILINE))
    assert "not available" not in printed and "generated data" in printed
    assert 0 < float(scores["Grounding"]) < 200
    # Training and `predict` read questions and features by separate paths.
    trained = json.loads((out / "run/metrics.json").read_text())["validation"]
    assert abs(float(scores["Accuracy"]) - 100 * trained["accuracy"]) < 0.1

    answers = json.loads((out / "predictions.json").read_text())
    questions = json.loads((out / "data/val_all_questions.json").read_text())
    assert sorted(item["questionId"] for item in answers) == sorted(questions)
    assert {tuple(item) for item in answers} == {("questionId", "prediction")}
    return float(scores["Accuracy"])
