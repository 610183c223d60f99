import json
import re

import pytest

# A blind model reaches about 46% on the demo's validation questions.
NEEDS_THE_IMAGE = 55


@pytest.mark.slow
def test_the_demo_learns_from_the_image_and_scores_every_metric(
    gqa, tmp_path, awkward_name, like_windows
):
    out = tmp_path / awkward_name
    printed = gqa.succeeds("demo", "--out", out).out
    scores = dict(re.findall(r"^(\w+): ([\d.]+)", printed, re.MULTILINE))
    assert "not available" not in printed and "generated data" in printed
    assert float(scores["Accuracy"]) > NEEDS_THE_IMAGE
    assert 0 < float(scores["Grounding"]) < 200
    # Training and `predict` read questions and features by separate paths.
    trained = json.loads((out / "run/metrics.json").read_text())["validation"]
    assert abs(float(scores["Accuracy"]) - 100 * trained["accuracy"]) < 0.1

    answers = json.loads((out / "predictions.json").read_text())
    questions = json.loads((out / "data/val_all_questions.json").read_text())
    assert sorted(item["questionId"] for item in answers) == sorted(questions)
    assert {tuple(item) for item in answers} == {("questionId", "prediction")}
