"""Runs the examples in the docs, the docstrings and scripts/."""

import csv
import doctest
import importlib
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import processes
import pytest
import toys

import keras_constraints as kc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
# The fences `py` and `sh` mark what needs other data, or takes minutes.
BLOCK = re.compile(r"^```(python|bash)\n(.*?)^```$", re.M | re.S)


# Our own command with plain arguments, and perhaps a file to print to.
COMMAND = re.compile(
    r"(?:keras-constraints|python -m (\w+)) ([\w ./=:-]+?)(?: > (\S+))?"
)


def run_in_shell(code):
    """A block of nothing but our commands is spared their imports of TensorFlow."""
    commands = [COMMAND.fullmatch(line) for line in code.splitlines()]
    if not all(commands):
        subprocess.run(["sh", "-ec", code], check=True)
        return
    for module, words, file in (command.groups() for command in commands):
        printed = processes.python("-m", module or "keras_constraints", *words.split())
        if file:
            Path(file).write_text(printed, "utf-8")


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if BLOCK.search(p.read_text("utf-8"))],
    ids=lambda p: p.name,
)
def test_a_pages_examples_run_in_order(page, tmp_path, monkeypatch):
    if page.name.startswith("nmn"):
        pytest.importorskip("en_core_web_sm", reason="needs spaCy's English model")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    keras.utils.set_random_seed(0)
    names = {"__name__": "example"}
    for language, code in BLOCK.findall(page.read_text("utf-8")):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            run_in_shell(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            slugs = [
                re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
            ]
            assert anchor in slugs


def test_docstring_examples():
    modules = pkgutil.walk_packages(kc.__path__, "keras_constraints.")
    results = [
        doctest.testmod(importlib.import_module(module.name))
        for module in modules
        if not module.name.endswith(("__main__", ".jax", ".torch"))
    ]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


@pytest.fixture
def generated_questions(tmp_path):
    """Three topics, each of which has a word of its own."""
    lines = ["text,label,group,split"]
    for row in range(60):
        topic = ["course", "exam", "teacher"][row // 2 % 3]
        split = ["train", "train", "train", "validation", "test"][row // 12]
        lines.append(f"question {row} about the {topic},{topic},{row // 2},{split}")
    (tmp_path / "questions.csv").write_text("\n".join(lines), "utf-8")
    return tmp_path


@pytest.mark.parametrize(
    ("data", "steps"),
    [("generated_questions", 3), pytest.param("advising", 25, marks=pytest.mark.slow)],
)
def test_the_advising_scripts_export_classifies_as_predict_does(
    data, steps, tmp_path, request
):
    table, out = request.getfixturevalue(data) / "questions.csv", tmp_path / "run"
    script = f"import runpy; runpy.run_path({str(ROOT / 'scripts/advising.py')!r})"
    processes.python("-c", script, table, "--out", out, "--steps", steps)
    with table.open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "test"]
    texts = [row["text"] for row in rows]
    served = toys.in_fresh_process(
        toys.WITHOUT_LIBRARY
        + """
model = tf.saved_model.load(sys.argv[1])
result = model.serve(tf.constant(json.loads(sys.argv[2]))).numpy().tolist()
""",
        out / "saved_model",
        json.dumps(texts),
    )
    model = keras.saving.load_model(out / "model.keras")
    np.testing.assert_allclose(served, model.predict(texts, verbose=0), atol=1e-5)
    names = np.array((out / "labels.txt").read_text("utf-8").splitlines())
    assert np.mean(names[np.argmax(served, 1)] == [r["label"] for r in rows]) > 0.7
