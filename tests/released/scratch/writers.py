"""Writes the files that uses.py opens. ../write.py runs these with a release."""

import base64
import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers
from released import problems
from released.problems import command, interrupt_at, read_json, train
from released.scratch import uses

import keras_constraints as kc
import nmn
from keras_constraints import experiments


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


def write_checkpoints():
    model = problems.new_model(0)
    with pytest.raises(KeyboardInterrupt):
        problems.train_with_early_stopping(model, "in-phase-1", Interrupt(3))
    with pytest.raises(KeyboardInterrupt):
        problems.train_on_schedule(problems.new_model(0), "in-phase-2", Interrupt(5))
    with pytest.raises(KeyboardInterrupt), interrupt_at(2):
        experiments.run(problems.task(), "interrupted", "distill")


def write_table_run():
    # Few letters make few n-grams, each of which has 128 weights.
    lines = ["id,text,label,group,split"]
    for row in range(24):
        word, split = ["ab", "cd"][row % 2], ["train", "validation", "test"][row // 8]
        text = " ".join([word] * (1 + row // 2))
        lines.append(f"r{row},{text},is {word},g{row % 2}-{row // 4},{split}")
    Path("table.csv").write_text("\n".join(lines) + "\n")
    np.save("vectors.npy", problems.numbers(0, 24, 3) + np.arange(24)[:, None] % 2)
    command(problems.TABLE_RUN)


def write_reading_options():
    table = Path("table.csv").read_text().replace(",text,", ",question,")
    Path("options.csv").write_text(
        table.replace("g0-0", "loose").replace("g1-0", "loose")
    )
    command(
        "keras-constraints fit options.csv --out options-run --epochs 2 --no-check "
        "--text-column question --na-value loose"
    )


def write_comparison():
    command(f"{problems.COMPARISON} --seeds 1")


def write_gqa():
    sizes = "--images 15 --questions-per-image 4 --feature-size 8 --regions 7"
    command(f"gqa synth --out download {sizes}")
    command("gqa prepare download --out prepared.h5 --min-operation-count 3")
    shutil.copy("download/testdev_balanced_questions.json", "questions.json")

    images, lines = set(), []
    for path in sorted(Path("download").rglob("*all_questions*.json")):
        questions = read_json(path)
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
    with pytest.raises(AssertionError, match="gqa: interrupted"), interrupt_at(3):
        command(f"{problems.GQA_RUN} --out gqa-interrupted --weight 1")


def write_ablation():
    command(problems.ABLATION)


def write_nmn():
    for name in "ab":
        shutil.copytree(Path(nmn.__file__).parent / "asking/skerrow", f"worlds/{name}")
    command("nmn geoqa worlds --features full --steps 200 --out nmn-geoqa")
    command(
        "nmn gqa prepared.h5 --features features.h5 --width 6 --steps 50 --out nmn-gqa"
    )


# Each writer, in order, and the uses that need its files.
WRITERS = {
    write_models: [
        uses.keras_file,
        uses.keras_file_with_side_input,
        uses.keras_file_with_text_encoder,
        uses.pinned_keras_file,
        uses.weights_file,
        uses.targets_file,
    ],
    write_checkpoints: [
        uses.checkpoint_in_phase_1,
        uses.checkpoint_in_phase_2,
        uses.interrupted_run,
    ],
    write_table_run: [uses.table_run, uses.reading_options, uses.comparison],
    write_reading_options: [uses.reading_options],
    write_comparison: [uses.comparison],
    write_gqa: [
        uses.gqa_run,
        uses.gqa_interrupted_run,
        uses.gqa_ablation,
        uses.nmn_run_on_regions,
        uses.nmn_run_on_knowledge_base,
    ],
    write_ablation: [uses.gqa_ablation],
    write_nmn: [uses.nmn_run_on_regions, uses.nmn_run_on_knowledge_base],
}
