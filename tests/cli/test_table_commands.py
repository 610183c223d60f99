import csv
import io
import json
import subprocess
import sys
import unicodedata

import keras
import numpy as np
import pytest
import tensorflow as tf
import toys
from keras import layers
from table_forms import FORMS, write_clean

import keras_constraints as kc
from keras_constraints.classification.task import table_task
from keras_constraints.cli.main import main
from keras_constraints.tables import read_table

TOPICS = {
    "NA": "lost parcel delivery",
    "=refund()": "money back payment",
    "<b>Größe</b>": "größe für schuhe",
}
PHRASES = [
    "my {}",
    'the "{}", please',
    "about\nthe {}; now",
    "a {}?",
    "{} café",
    "=one {}",
]
ROWS = [["id", "text", "label", "group", "operations"]] + [
    [f"0{t}{g}{v}", phrase.format(word) + "!" * v, label * (v < 2), f"{t}{g}", word]
    for t, (label, word) in enumerate(TOPICS.items())
    for g, phrase in enumerate(PHRASES)
    for v in range(3)
]
EXPECTED = [label for label in TOPICS for _ in range(18)]
SHOWN = [label.replace("=", "'=") for label in EXPECTED]


def command(*arguments):
    return main([*map(str, arguments), "--na-value="])


def predictions(capsys, *arguments):
    capsys.readouterr()
    assert command("predict", *arguments) == 0
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def failure(capsys, *arguments):
    capsys.readouterr()
    assert command(*arguments) == 1
    return capsys.readouterr().err.splitlines()[-1]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    table, pairs = write_clean(folder, ROWS), folder / "pairs.csv"
    pairs.write_text(
        "first,second,relation\n"
        + "".join(f"00{g}0,00{g + 1}0,entails\n" for g in range(5))
    )
    arguments = ["fit", table, "--pairs", pairs, "--out", folder / "run", "--epochs=3"]
    done = subprocess.run(
        [sys.executable, "-m", "keras_constraints", *arguments, "--na-value="],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return folder / "run", table, done


def test_fit_shows_progress_and_nothing_of_tensorflow(fitted):
    run, _, done = fitted
    placeholder, unclear, *progress = done.stderr.splitlines()
    assert placeholder.startswith("warning: The label 'NA' often means no value")
    assert unclear.startswith("warning: It is unclear which label means yes")
    starts = [line.split()[0] for line in progress]
    assert starts == ["training", *["check,"] * 3, *["epoch"] * 3]
    assert "test accuracy: 100.0%" in done.stdout
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["test"]["accuracy"] == 1
    assert done.stdout.splitlines()[0] == metrics["verdict"]
    assert len(metrics["phases"][1]["audit"]["train"]["findings"]) == 3
    assert "<b>Größe" not in (run / "report.html").read_text("utf-8")


def test_the_savedmodel_gives_label_names_without_the_library(fitted):
    texts = [row[1] for row in ROWS[1:]]
    served = toys.in_fresh_process(
        toys.WITHOUT_LIBRARY
        + """
model = tf.saved_model.load(sys.argv[1])
found = model.signatures["serving_default"](text=tf.constant(json.loads(sys.argv[2])))
assert model.serve(tf.constant([""]))["scores"].shape == (1, 3)
names = [name.decode() for name in found["label"].numpy()]
result = names, found["scores"].numpy().tolist()
""",
        fitted[0] / "saved_model",
        json.dumps(texts),
    )
    assert served[0] == EXPECTED
    model = keras.saving.load_model(fitted[0] / "model.keras")
    np.testing.assert_allclose(served[1], model.predict(texts, verbose=0), atol=1e-5)
    split = tf.constant([unicodedata.normalize("NFD", f" {text}") for text in texts])
    np.testing.assert_allclose(served[1], model(split), atol=1e-5)


def test_every_saved_form_trains_on_the_same_data_and_predicts_the_same(
    fitted, tmp_path, capsys
):
    run, table, _ = fitted
    clean = predictions(capsys, run, table)
    assert [(row["id"], row["prediction"]) for row in clean] == [
        (row[0], label) for row, label in zip(ROWS[1:], SHOWN, strict=True)
    ]
    assert all(0.5 < float(row["score"]) <= 1 for row in clean)

    def training_data(path):
        task = table_task(read_table(path, na_values={""}))
        train = task.train
        arrays = train.x, train.y, train.relations.classes, task.validation.x
        return [a.tolist() for a in arrays], task.settings["inputs_sha256"]

    for name, write in FORMS.items():
        (tmp_path / name).mkdir()
        path = write(tmp_path / name, ROWS)
        assert predictions(capsys, run, path) == clean, name
        assert training_data(path) == training_data(table), name


def test_mistakes_get_one_line_and_write_nothing(fitted, tmp_path, capsys):
    run, table, _ = fitted
    out, short, broken = tmp_path / "out", tmp_path / "short.npy", tmp_path / "x.keras"
    np.save(short, np.ones((3, 2)))
    np.save(tmp_path / "nan.npy", np.full((len(EXPECTED), 2), np.nan))
    broken.write_text("no model")
    fit = "fit", table, "--out", out
    assert "--overwrite" in failure(capsys, "fit", table, "--out", run)
    assert "shape (3, 2)" in failure(capsys, *fit, "--vectors", short)
    assert "'0000', holds NaN" in failure(
        capsys, *fit, "--vectors", tmp_path / "nan.npy"
    )
    assert "numpy.save" in failure(capsys, *fit, "--vectors", table)
    assert "x.keras cannot be the encoder" in failure(capsys, *fit, "--encoder", broken)
    assert "not a finished run" in failure(capsys, "predict", tmp_path, table)
    assert "Leave out --vectors" in failure(
        capsys, "predict", run, table, "--vectors", short
    )
    assert not out.exists()


def test_held_out_rows_reach_neither_relations_nor_labels(tmp_path):
    table, pairs = tmp_path / "t.csv", tmp_path / "p.csv"
    table.write_text(
        "id,text,label,split\na,one,x,train\nb,two,y,train\nc,three,x,val\nd,four,new,test\n"
    )
    pairs.write_text(
        "first,second,relation\na,d,equivalent\nd,b,equivalent\na,c,entails\n"
    )
    task = table_task(read_table(table, pairs=pairs, na_values={""}))
    assert not any(task.train.relations.summary().coverage.values())
    assert (task.settings["labels"], task.test.y.tolist()) == (["x", "y"], [-1])


def test_compare_on_vectors_with_several_labels(tmp_path, capsys):
    flags = np.array([[1, 0], [0, 1], [1, 1]] * 12)
    labels = ["a", "b", "a|b"] * 12
    rows = [[f"text {n}", label, str(n % 18)] for n, label in enumerate(labels)]
    table = write_clean(tmp_path, [["text", "label", "group"], *rows])
    np.save(
        tmp_path / "v.npy",
        50 + flags + np.random.default_rng(0).normal(0, 0.05, flags.shape),
    )
    out, vectors = tmp_path / "out", ("--vectors", tmp_path / "v.npy")
    options = "--epochs=3", "--seeds=1", "--methods", "baseline", "full", "--weights=.1"
    assert command("compare", table, "--out", out, *vectors, *options) == 0
    assert "No method validates better than baseline" in capsys.readouterr().out
    assert [
        row["prediction"] for row in predictions(capsys, out, table, *vectors)
    ] == labels
    assert "vectors of width 2" in failure(capsys, "predict", out, table)


def test_the_users_own_encoder_and_headers(tmp_path, capsys):
    words = layers.TextVectorization(
        output_mode="multi_hot", vocabulary=["parcel", "money", "größe"]
    )
    keras.Sequential([keras.Input((1,), dtype="string"), words, layers.Dense(7)]).save(
        tmp_path / "own.keras"
    )
    renamed = [["Ticket", "Message", *ROWS[0][2:]], *ROWS[1:]]
    table, out = write_clean(tmp_path, renamed), tmp_path / "out"
    options = "--epochs", 2, "--learning-rate", 0.1, "--encoder", tmp_path / "own.keras"
    headers = "--id-column=Ticket", "--text-column=Message"
    assert command("fit", table, "--out", out, "--no-check", *options, *headers) == 0
    found = predictions(capsys, out, table)
    assert [row["prediction"] for row in found] == SHOWN
    assert [row["id"] for row in found] == [row[0] for row in ROWS[1:]]
    assert predictions(capsys, out, write_clean(tmp_path, ROWS)) == found
    assert predictions(capsys, out, FORMS["jsonl"](tmp_path, ROWS)) == found
    assert keras.saving.load_model(out / "model.keras").encoder.output.shape == (
        None,
        7,
    )


@pytest.mark.parametrize(
    "texts",
    [
        ["我的包裹在哪里", "包裹到了吗", "请退款"],
        ["ГДЕ ПОСЫЛКА", "посылку не привезли", "хочу вернуть деньги"],
        ["พัสดุอยู่ที่ไหน", "พัสดุมาถึงหรือยัง", "ขอคืนเงิน"],
        ["أين الطرد؟", "هل وصل الطرد", "أريد نقودي"],
    ],
)
def test_the_default_encoder_finds_shared_words_in_any_script(texts):
    keras.utils.set_random_seed(0)
    first, near, far = kc.text_encoder(texts, width=2048)(tf.constant(texts)).numpy()
    assert first @ near > first @ far + 0.05 * first @ first
