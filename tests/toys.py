"""Small generated problems and models that the tests share."""

import dataclasses
import json
import subprocess
import sys

import keras
import numpy as np
import processes
from keras import layers

import keras_constraints as kc
from keras_constraints import experiments
from keras_constraints.classification.optimizer import FusedAdam

ROWS, FEATURES, WIDTH, CLASSES = 48, 6, 5, 3
LOSS = "sparse_categorical_crossentropy"
MARKUP = '<script>alert("row")</script>'
UNCHECKED = dataclasses.replace(experiments.METHODS["full"], check=False)


def problem(seed=0):
    """Twelve groups of four noisy copies, with entailments and operations."""
    groups = np.arange(ROWS) // 4
    centres = np.random.default_rng(0).normal(size=(ROWS // 4, FEATURES))
    noise = np.random.default_rng(seed + 1).normal(size=(ROWS, FEATURES))
    relations = kc.Relations(
        ROWS,
        groups=groups,
        entails=[(0, 4), (4, 8), (8, 0), (12, 16), (16, 20)],
        operations=[[f"op{g % 2}"] if g < 9 else None for g in groups],
    )
    return (
        (centres[groups] + 0.4 * noise).astype("float32"),
        groups % CLASSES,
        relations,
    )


def parts(seed=0, **dense):
    keras.utils.set_random_seed(seed)
    encoder = keras.Sequential(
        [keras.Input((FEATURES,), name="x"), layers.Dense(WIDTH, "tanh", **dense)]
    )
    head = keras.Sequential([keras.Input((WIDTH,)), layers.Dense(CLASSES, "softmax")])
    return encoder, head


def every_constraint():
    return [kc.Equivalence(), kc.Entailment(), kc.Operations()]


def fixed_constraints():
    return [kc.Equivalence(1), kc.Entailment(0.1), kc.Operations(0.1)]


def compiled(model, **arguments):
    # It is traced in a fraction of the stock Adam's time.
    defaults = {"optimizer": FusedAdam(0.03), "loss": LOSS}
    model.compile(**{**defaults, "metrics": ["accuracy"], **arguments})
    return model


def model(constraints=None, seed=0, **arguments):
    constraints = [kc.Equivalence()] if constraints is None else constraints
    return compiled(kc.ConstrainedModel(*parts(seed), constraints), **arguments)


def text_problem():
    texts = [
        "red apple",
        "apple that is red",
        "grüne Birne",
        "a pear, green",
        "",
        "plum",
    ]
    keras.utils.set_random_seed(0)
    vectorize = layers.TextVectorization(output_sequence_length=4)
    vectorize.adapt(texts)
    text = keras.Input((), dtype="string", name="text")
    words = layers.Embedding(vectorize.vocabulary_size(), WIDTH)(vectorize(text))
    encoder = keras.Model(text, layers.GlobalAveragePooling1D()(words))
    wrapped = kc.ConstrainedModel(
        encoder, parts()[1], [kc.Equivalence(), kc.Entailment()]
    )
    relations = kc.Relations(
        6, groups=["a", "a", "b", "b", None, None], entails=[(4, 2)]
    )
    return compiled(wrapped), texts, np.array([0, 0, 1, 1, 2, 2]), relations


def with_side_input():
    """A functional model whose image bypasses the layer "code"."""
    keras.utils.set_random_seed(0)
    image, x = keras.Input((2,), name="image"), keras.Input((FEATURES,), name="x")
    code = layers.Dense(WIDTH, "tanh", name="code")(x)
    output = layers.Dense(CLASSES, "softmax")(layers.Concatenate()([code, image]))
    images = np.random.default_rng(5).normal(size=(ROWS, 2)).astype("float32")
    return keras.Model([image, x], output), images


def toy_task(**changes):
    splits = {
        name: experiments.Split(
            *problem(seed),
            texts=[MARKUP] * ROWS,
            subsets={"early": np.arange(ROWS) < 8},
        )
        for seed, name in enumerate(["train", "validation", "test"])
    }
    task = experiments.Task(
        name="toy",
        **splits,
        build=lambda: parts(seed=np.random.randint(1000)),
        compile=lambda model, steps: compiled(model),
        constraints=lambda weight, project: [kc.Equivalence(weight, project=project)],
        weight=0.1,
        epochs=4,
        distill_epochs=1,
        batch_size=16,
    )
    return dataclasses.replace(task, **changes)


def same_weights(first, second, tolerance=0.0):
    pairs = zip(first.get_weights(), second.get_weights(), strict=True)
    return all(np.allclose(a, b, rtol=0, atol=tolerance) for a, b in pairs)


def in_fresh_process(code, *arguments):
    """Runs code that sets `result`, and returns that through JSON."""
    program = f"import json, sys\n{code}\nprint(json.dumps(result))"
    if code.startswith(WITHOUT_LIBRARY):
        return json.loads(processes.python("-c", program, *arguments).splitlines()[-1])
    command = [sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])


# Makes any import of the library fail in a fresh process.
WITHOUT_LIBRARY = "sys.modules['keras_constraints'] = None\nimport tensorflow as tf\n"
