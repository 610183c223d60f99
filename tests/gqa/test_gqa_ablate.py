import json

import numpy as np
import pytest

from gqa.preparation.prepared import read_prepared
from gqa.training import ablation, relations
from gqa.training.task import Recipe, make_task


def test_the_rows_are_the_papers():
    def describe(number):
        method = ablation.ROWS[number].method
        layers = method.constraints(1.0, method.project) if method.constrain else []
        found = [(type(c).__name__, c.relation, c.weight, c.project) for c in layers]
        return found, method.phase_2

    def stages(*layer):
        soft, hard = [(*layer, False)], [(*layer, True)]
        return [(soft, None), (hard, None), (hard, "scratch"), (hard, "paper")]

    same = stages("Equivalence", "equivalent", 0.5)
    order = stages("Entailment", "entails", 0.1)
    steps = stages("Operations", "operations", 0.1)
    a, b, c = (rows[-1][0] for rows in (same, order, steps))
    assert [describe(number) for number in range(1, 20)] == [
        *[([], None)] * 2,
        *same,
        ([("Equivalence", "entails", 0.1, False)], None),
        *order,
        *steps,
        *((layers, "paper") for layers in (a + b, a + c, b + c, a + b + c)),
    ]
    assert [n for n, row in ablation.ROWS.items() if row.method.augment] == [2]
    assert ablation.ROWS[9].method.constraints(1.0, True)[0].equalize


def test_a_share_keeps_the_steps_and_only_its_own_partners(prepared):
    data = read_prepared(prepared)
    whole, half = (
        make_task(data, None, Recipe(batch_size=50), [relations.EQUIVALENCE], fraction)
        for fraction in (1.0, 0.5)
    )
    assert half.steps_per_epoch == whole.steps_per_epoch
    assert len(half.train.scored) == round(len(whole.train.scored) / 2)
    train = half.train
    partners = ~train.labelled
    assert partners.any()
    classes = train.relations.classes
    assert np.isin(classes[partners], classes[train.labelled]).all()
    assert np.array_equal(half.test.y, whole.test.y)


@pytest.fixture
def untraced(no_export):
    """Tracing takes most of a tiny run, and other tests cover it."""
    import tensorflow as tf

    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def test_a_short_ablation_fills_the_table_and_the_curve(
    gqa, prepared, tmp_path, untraced, monkeypatch
):
    """One real comparison stands for each that is asked for."""
    compare, asked, done = ablation.compare, [], []

    def compare_once(task, folder, methods, *arguments, **options):
        asked.append((len(task.train.scored), [method.name for method in methods]))
        if not done:
            done.append(compare(task, folder, methods[:1], *arguments, **options))
        [result] = done[0]["methods"].values()
        return {"methods": {method.name: result for method in methods}}

    monkeypatch.setattr(ablation, "compare", compare_once)
    out = tmp_path / "ablation"
    sizes = "--blind --width 4 --word-size 4 --epochs 2 --batch-size 4096 --seeds 1"
    words = "ablate", prepared, "--out", out, *sizes.split(), "--rows", 1
    printed = gqa.succeeds(*words, "--fractions", 0.5).out
    whole, names = asked[0][0], ["01-baseline", "06-equivalence-distill"]
    assert asked == [(whole, names), (round(whole / 2), names)]
    metrics = json.loads((out / "table2/01-baseline/seed-0/metrics.json").read_text())
    accuracy = f"{100 * metrics['test']['accuracy']:.1f}"
    row = next(line for line in printed.splitlines() if line.startswith("| 1 |"))
    assert row.split("|")[5].strip() == accuracy
    assert f"| 50% | {accuracy} | {accuracy} |" in printed
    assert (out / "table2.md").read_text() in printed
    assert "<svg" in (out / "figure4.svg").read_text()


@pytest.mark.slow
def test_ablate_resumes_and_draws_the_curve(gqa, tmp_path, untraced):
    prepared = tmp_path / "prepared.h5"
    gqa.succeeds("synth", "--out", tmp_path / "data", "--images", 3)
    gqa.succeeds("prepare", tmp_path / "data", "--out", prepared)
    out = tmp_path / "ablation"
    sizes = "--blind --width 4 --word-size 4 --epochs 2 --batch-size 4096 --seeds 1"
    words = ["ablate", prepared, "--out", out, *sizes.split(), "--rows", 1]
    gqa.succeeds(*words)
    finished = out / "table2/01-baseline/seed-0/metrics.json"
    written = finished.stat().st_mtime_ns

    printed = gqa.succeeds(*words, "--fractions", 0.5).out
    assert finished.stat().st_mtime_ns == written
    results = json.loads((out / "ablation.json").read_text())
    assert list(results["table2"]) == ["1", "6"]
    assert list(results["figure4"]) == ["0.5", "1.0"]
    accuracy = json.loads(finished.read_text())["test"]["accuracy"]
    row = next(line for line in printed.splitlines() if line.startswith("| 1 |"))
    assert float(row.split("|")[5]) == pytest.approx(100 * accuracy, abs=0.051)
    assert (out / "table2.md").read_text() in printed
    assert "<svg" in (out / "figure4.svg").read_text()

    assert "other data or settings" in gqa.fails(*words, "--width", 5)


def test_ablate_leaves_a_users_folder_alone(gqa, prepared, tmp_path):
    (tmp_path / "table2.md").write_text("mine")
    assert "not an empty" in gqa.fails("ablate", prepared, "--blind", "--out", tmp_path)
    assert (tmp_path / "table2.md").read_text() == "mine"


@pytest.mark.parametrize(
    ("optimizer", "compiled"), [("adam", True), ("adadelta", False)]
)
def test_a_long_run_is_compiled_unless_it_uses_adadelta(prepared, optimizer, compiled):
    import keras_constraints as kc

    recipe = Recipe(width=4, word_size=4, optimizer=optimizer, steps_per_epoch=100)
    task = make_task(read_prepared(prepared), None, recipe, [])
    model = kc.ConstrainedModel(*task.build(), [])
    task.compile(model, 1500)
    assert model.jit_compile == compiled
