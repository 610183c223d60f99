"""`predict --reconcile`, with a stand-in whose score for "yes" is the question."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from gqa import predicting
from gqa.network import networks

ANSWERS = ["yes", "no"]


class Vocabulary:
    regions, corrects_blip = None, False

    def encode(self, texts):
        return np.array([[float(text)] for text in texts])


@pytest.fixture
def predict(gqa, write, tmp_path, monkeypatch):
    def model(tokens, regions, index):
        return [ANSWERS, np.column_stack([tokens, np.full(len(tokens), 0.4)])]

    monkeypatch.setattr(predicting, "open_model", lambda *_: (Vocabulary(), None))
    network = SimpleNamespace(answer=model)
    monkeypatch.setattr(networks, "load_network", lambda *arguments: network)

    def command(shards, *flags):
        paths = [write(f"{n}.json", shard) for n, shard in enumerate(shards)]
        out = tmp_path / "out.json"
        words = "--questions", *paths, "--out", out, "--overwrite", *flags
        err = gqa.succeeds("predict", tmp_path / "run", *words).err
        found = json.loads(out.read_text())
        assert len(found) == len({key for shard in shards for key in shard})
        yes = [item["questionId"] for item in found if item["prediction"] == "yes"]
        return "".join(sorted(yes)), err

    return command


def question(score, image, *equivalent, **more):
    return {"question": str(score), "imageId": image, "equivalent": equivalent, **more}


@pytest.mark.parametrize("batch_size", [1, 2048])
def test_a_class_on_one_image_gets_its_best_mean(predict, monkeypatch, batch_size):
    monkeypatch.setattr(predicting, "_BATCH_SIZE", batch_size)
    first = {
        "a": question(1.0, "1", "a", "e"),
        "b": question(0.1, "2", "a"),
        "c": question(0.5, "1", "absent"),
        "d": question(0.9, "2", entailed=["b"]),
        "e": question(0.2, "1", "g"),
    }
    second = {
        "f": question(0.1, "1", "absent"),
        "g": question(0.3, "1"),
        "a": first["a"],
    }
    assert predict([first, second]) == ("acd", "")
    yes, err = predict([first, second], "--reconcile")
    assert yes == "adeg"
    assert "3 of the 5 questions" in err


def test_questions_without_partners_get_a_warning(predict):
    questions = {"a": question(0.9, "1", "a"), "b": question(0.1, "1")}
    yes, err = predict([questions], "--reconcile")
    assert yes == "a"
    assert "changes nothing" in err
