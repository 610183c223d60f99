"""What users do with stored models that were trained from scratch.

Each use runs in a new copy of the files, through public names and commands only. What
it returned with the released code is in the archive's `expected.json`.
"""

import csv
import json
import re
from pathlib import Path

import h5py
import keras
import numpy as np
import tensorflow as tf
from released import problems
from released.problems import command, read_json, train, weights_of

import nmn
from keras_constraints import experiments


def figures(value):
    """Drops from JSON the machine's versions, and rankings that rounding can tip."""
    if isinstance(value, dict):
        kept = value.keys() - {"versions", "worst"}
        return {name: figures(part) for name, part in value.items() if name in kept}
    return [*map(figures, value)] if isinstance(value, list) else value


def outputs(run):
    with np.load(f"{run}/outputs.npz") as saved:
        return {split: saved[split][:12] for split in saved}


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files}


def predict_and_train(model, x, y, relations):
    before = model.predict(x, verbose=0)
    history = train(model, x, y, relations)
    return {
        "predictions": before,
        "history": history.history,
        "steps": model.optimizer.iterations.numpy(),
        "trained": weights_of(model),
    }


def keras_file():
    model = keras.saving.load_model("model.keras")
    return predict_and_train(model, *problems.rows(), problems.relations())


def keras_file_with_side_input():
    model = keras.saving.load_model("side-input.keras")
    return predict_and_train(model, *problems.with_image(), problems.relations())


def keras_file_with_text_encoder():
    model = keras.saving.load_model("text.keras")
    data = problems.TEXTS, problems.TEXT_LABELS, problems.text_relations()
    return predict_and_train(model, *data)


def pinned_keras_file():
    model = keras.saving.load_model("pinned.keras")
    known, unknown = problems.rows()[0], problems.rows(2)[0]
    return model.predict(np.concatenate([known, unknown]), verbose=0)


def weights_file():
    model, data = problems.new_model(9), (*problems.rows(), problems.relations())
    # This makes the optimizer's variables and those of Operations.
    train(model, *data)
    model.load_weights("model.weights.h5")
    return predict_and_train(model, *data)


def targets_file():
    def read():
        with h5py.File("targets.h5") as file:
            return {"targets": file["targets"][:], "attributes": {**file.attrs}}

    stored, model = read(), keras.saving.load_model("model.keras")
    history = problems.distill_as_in_paper(model, targets_path="targets.h5")
    np.testing.assert_allclose(read()["targets"], stored["targets"], atol=1e-4)
    return {**read(), "epochs": history.epoch, "trained": weights_of(model)}


def resume(script, directory):
    # With another seed, only the checkpoint can lead to the same end.
    model = problems.new_model(9)
    histories = script(model, directory)
    return {
        "epochs": [history.epoch for history in histories],
        "history": [history.history for history in histories],
        "kept": histories[1].kept,
        "trained": weights_of(model),
    }


def checkpoint_in_phase_1():
    return resume(problems.train_with_early_stopping, "in-phase-1")


def checkpoint_in_phase_2():
    return resume(problems.train_on_schedule, "in-phase-2")


def interrupted_run():
    def other_parts():
        keras.utils.set_random_seed(9)
        return problems.parts()

    task = problems.task(other_parts)
    experiments.run(task, "interrupted", "distill", resume=True, verbose=False)
    return {
        "outputs": outputs("interrupted"),
        "metrics": figures(read_json("interrupted/metrics.json")),
        "settings": figures(read_json("interrupted/settings.json")),
    }


def table_predictions(words):
    printed, _ = command(f"keras-constraints predict {words}")
    rows = csv.DictReader(printed.splitlines())
    return [{**row, "score": float(row["score"])} for row in rows]


def table_run():
    before = contents("table-run")
    command(f"{problems.TABLE_RUN} --resume")
    assert contents("table-run") == before, "Resuming changed a finished run."
    model = keras.saving.load_model("table-run/model.keras")
    return {
        "predict": table_predictions("table-run table.csv"),
        "model": model.predict(["ab", "cd ab"], verbose=0),
        "check": json.loads(command("keras-constraints check table.csv --json")[0]),
    }


def reading_options():
    """`predict` reads a table as `fit` was told to, so "loose" is no group."""
    return table_predictions("options-run options.csv --reconcile")


def comparison():
    predictions = table_predictions("comparison table.csv --vectors vectors.npy")
    before = contents("comparison/soft")
    command(f"{problems.COMPARISON} --seeds 2")
    assert before.items() < contents("comparison/soft").items(), "A run was redone."
    metrics = read_json("comparison/metrics.json")
    runs = [run for method in metrics["methods"].values() for run in method["runs"]]
    return {
        "predict": predictions,
        "outputs": {run: outputs(f"comparison/{run}") for run in runs},
        "metrics": figures(metrics),
    }


def gqa_run():
    questions = "--questions questions.json"
    command(
        f"gqa predict gqa-run {questions} --features features.h5 --out answers.json "
        "--attentions attentions.json"
    )
    scores, _ = command(f"gqa evaluate {questions} --predictions answers.json --json")
    return {
        "answers": read_json("answers.json"),
        "attentions": read_json("attentions.json"),
        "evaluate": json.loads(scores),
    }


def gqa_interrupted_run():
    line = f"{problems.GQA_RUN} --out gqa-interrupted --resume --weight 1"
    _, progress = command(line)
    vocabulary = read_json("gqa-interrupted/vocabulary.json")
    assert re.findall(r"epoch \d/4", progress)[0] == "epoch 4/4", progress
    metrics = read_json("gqa-interrupted/metrics.json")
    served = tf.saved_model.load("gqa-interrupted/saved_model")
    regions = problems.numbers(0, 1, 7, 8)
    return {
        "outputs": outputs("gqa-interrupted"),
        "loss": [phase["history"]["loss"] for phase in metrics["phases"]],
        "served": served.serve(["What color is the dog?"], regions)["scores"],
        "vocabulary": vocabulary,
        "test": figures(metrics["test"]),
    }


def gqa_ablation():
    def runs():
        return [contents(path.parent) for path in Path("ablation").rglob("model.keras")]

    before = runs()
    Path("ablation/table2.md").unlink()
    command(problems.ABLATION)
    assert runs() == before, "A run was redone."
    assert "baseline" in Path("ablation/table2.md").read_text("utf-8").lower()
    return {
        "runs": len(before),
        "results": figures(read_json("ablation/ablation.json")),
    }


def ask(words):
    return json.loads(command(f"nmn ask {words} --json")[0])


def nmn_run_on_knowledge_base():
    return ask("'Which towns are on Brenna?' --run nmn-geoqa --world worlds/a")


def nmn_run_on_regions():
    question = "What color is the dog?"
    image = next(iter(read_json("questions.json").values()))["imageId"]
    reply = ask(f"'{question}' --run nmn-gqa --world features.h5 --image-id {image}")
    answerer = nmn.Answerer.load("nmn-gqa")
    answerer.model.compile("sgd", **answerer.objective(exact=True))
    world = nmn.World(problems.numbers(0, 7, 8))
    x, y = answerer.encode([question], [world], ["yes"])
    history = answerer.model.fit(x, y, epochs=3, verbose=0)
    return {"reply": reply, "loss": history.history["loss"]}
