"""Writes `files.tar.xz` with the released code.

    mkdir RELEASE && git archive acf5802 | tar -x -C RELEASE
    cd tests && PYTHONPATH=RELEASE python -m released.write

Run it only to cover more of that release, never to make a failing test pass.
"""

import base64
import contextlib
import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
from keras import layers
from released import problems, uses
from released.packing import write_archive
from released.problems import command, train

import arith
import gqa
import keras_constraints as kc
import nmn
from keras_constraints import experiments

COMMIT = "acf5802"
HERE, RELEASE = Path(__file__).resolve().parent, Path(kc.__file__).parents[1]


def check_imports():
    for package in arith, gqa, kc, nmn:
        assert Path(package.__file__).parents[1] == RELEASE, package
    git = ["git", "archive", COMMIT]
    archive = subprocess.check_output(git, cwd=HERE.parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as commit:
        for member in filter(lambda member: member.name.endswith(".py"), commit):
            path = RELEASE / member.name
            same = (
                path.exists() and path.read_bytes() == commit.extractfile(member).read()
            )
            assert same, (
                f"{path} is not that of {COMMIT}. Set PYTHONPATH to that commit."
            )


def write_models():
    (x, y), relations = problems.rows(), problems.relations()
    model = problems.new_model(0)
    train(model, x, y, relations, epochs=3)
    model.save("model.keras")
    model.save_weights("model.weights.h5")
    model.pin(x, relations).save("pinned.keras")
    problems.distill_as_in_paper(model, targets_path="targets.h5")

    image = keras.Input((2,), name="image")
    own = keras.Input((problems.FEATURES,), name="x")
    code = layers.Dense(problems.WIDTH, "tanh", name="code")(own)
    output = layers.Dense(2, "sigmoid")(layers.Concatenate()([code, image]))
    model = kc.ConstrainedModel.from_model(
        keras.Model([image, own], output), "code", problems.constraints()
    )
    model.compile("adam", "binary_crossentropy", metrics=[kc.RoundedAccuracy()])
    train(model, *problems.with_image(), relations, epochs=2)
    model.save("side-input.keras")

    encoder = kc.text_encoder(problems.TEXTS, problems.WIDTH)
    model = kc.ConstrainedModel(
        encoder, problems.parts()[1], problems.constraints()[:2]
    )
    problems.compile_model(model)
    train(model, problems.TEXTS, problems.TEXT_LABELS, problems.text_relations())
    model.save("text.keras")


class Interrupt(keras.callbacks.Callback):
    """Presses Ctrl-C after the first step of an epoch."""

    def __init__(self, epoch):
        super().__init__()
        self.last = epoch

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch

    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch) == (self.last, 1):
            raise KeyboardInterrupt


def interrupt_run(last):
    def begin(self, epoch, logs=None):
        if epoch == last:
            raise KeyboardInterrupt

    return mock.patch.object(keras.callbacks.TensorBoard, "on_epoch_begin", begin)


def write_checkpoints():
    model = problems.new_model(0)
    with pytest.raises(KeyboardInterrupt):
        problems.train_with_early_stopping(model, "in-phase-1", Interrupt(3))
    with pytest.raises(KeyboardInterrupt):
        problems.train_on_schedule(problems.new_model(0), "in-phase-2", Interrupt(5))
    with pytest.raises(KeyboardInterrupt), interrupt_run(2):
        experiments.run(problems.task(), "interrupted", "distill")


def write_table_runs():
    # Few letters make few n-grams, each of which has 128 weights.
    lines = ["id,text,label,group,split"]
    for row in range(24):
        word, split = ["ab", "cd"][row % 2], ["train", "validation", "test"][row // 8]
        text = " ".join([word] * (1 + row // 2))
        lines.append(f"r{row},{text},is {word},g{row % 2}-{row // 4},{split}")
    Path("table.csv").write_text("\n".join(lines) + "\n")
    np.save("vectors.npy", problems.numbers(0, 24, 3) + np.arange(24)[:, None] % 2)
    command(problems.TABLE_RUN)
    command(f"{problems.COMPARISON} --seeds 1")


def write_gqa():
    sizes = "--images 15 --questions-per-image 4 --feature-size 8 --regions 7"
    command(f"gqa synth --out download {sizes}")
    command("gqa prepare download --out prepared.h5 --min-operation-count 3")
    shutil.copy("download/testdev_balanced_questions.json", "questions.json")

    images, lines = set(), []
    for path in sorted(Path("download").rglob("*all_questions*.json")):
        questions = uses.read_json(path)
        images |= {question["imageId"] for question in questions.values()}
        if "train" in path.name:
            lines += [(k, {**v, "isBalanced": True}) for k, v in questions.items()]
    Path("download/labelled.json").write_text(json.dumps(dict(lines)))
    command(
        "gqa prepare --train download/labelled.json --out labelled.h5 "
        "--min-operation-count 10"
    )
    with Path("download/features.tsv").open("w") as file:
        for seed, image in enumerate(sorted(images)):
            boxes = np.sort(abs(problems.numbers(seed, 7, 4)) * 100)
            arrays = boxes, problems.numbers(seed, 7, 8)
            cells = (base64.b64encode(array.tobytes()).decode() for array in arrays)
            print(image, 100, 100, 7, *cells, sep="\t", file=file)
    command("gqa convert download/features.tsv --out features.h5")
    shutil.rmtree("download")

    command(f"{problems.GQA_RUN} --out gqa-run")
    with pytest.raises(AssertionError, match="gqa: interrupted"), interrupt_run(3):
        command(f"{problems.GQA_RUN} --out gqa-interrupted")
    command(problems.ABLATION)


def write_nmn():
    for name in "ab":
        shutil.copytree(RELEASE / "nmn/asking/skerrow", f"worlds/{name}")
    command("nmn geoqa worlds --features full --steps 200 --out nmn-geoqa")
    command(
        "nmn gqa prepared.h5 --features features.h5 --width 6 --steps 50 --out nmn-gqa"
    )


def expected_results(files):
    results = {}
    for name, use in uses.USES.items():
        with tempfile.TemporaryDirectory() as copy:
            shutil.copytree(files, copy, dirs_exist_ok=True)
            with contextlib.chdir(copy):
                results[name] = use()
    return uses.as_json(results)


def pack(files):
    """Leaves out what names this machine: its paths, its user and its host."""
    for number, path in enumerate(sorted(files.rglob("events.out.tfevents.*"))):
        path.rename(path.with_name(f"events.out.tfevents.0.host.{number}.v2"))
    private = [f".{socket.gethostname()}.", files, RELEASE, HERE, Path(sys.prefix)]
    write_archive(files, HERE / "files.tar.xz", private)


def main():
    check_imports()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_models()
        write_checkpoints()
        write_table_runs()
        write_gqa()
        write_nmn()
        Path("expected.json").write_text(json.dumps(expected_results(scratch)))
        pack(Path(scratch))


if __name__ == "__main__":
    main()
