"""Each private Keras name that the library relies on still does what it did."""

import ast
import importlib
import inspect
import re
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import callbacks, layers

from keras_constraints import keras_internals as internals

ROOT = Path(__file__).parents[1]
X = np.ones((4, 2), "float32")


def model(**arguments):
    inputs = keras.Input((2,))
    made = keras.Model(inputs, layers.Dense(2, name="dense")(inputs))
    made.compile(**{"optimizer": "sgd", "loss": "mse", **arguments})
    return made


def check_all_layers():
    inner = model()
    outer = keras.Sequential([inner])
    found = [layer for layer in internals.all_layers(outer) if layer.name != "input"]
    assert found.index(outer) < found.index(inner) < found.index(inner.layers[1])


def check_compile_arguments():
    found = internals.compile_arguments(model(loss_weights=[2.0]))
    assert (found["loss"], found["loss_weights"]) == ("mse", [2.0])


def check_inner_optimizer():
    inner = keras.optimizers.SGD()
    for optimizer in inner, keras.optimizers.LossScaleOptimizer(inner):
        assert internals.inner_optimizer(optimizer) is inner


def check_loss_tracker():
    made = model()
    assert internals.loss_tracker(made) is made.metrics[0]


def check_compiled_metrics():
    made = model(metrics=["mae"])
    assert internals.compiled_metrics(made) is made.metrics[1]
    assert internals.compiled_metrics(model()) is None


def check_producer():
    made = model()
    layer, inputs = internals.producer(made.outputs[0])
    assert layer.name == "dense" and inputs[0] is made.inputs[0]


def check_keeping_producers():
    first, second = keras.Input((2,)), keras.Input((2,))
    hidden = layers.Dense(2)(first)
    output, origin = layers.Add()([hidden, second]), internals.producer(second)[0]
    with internals.keeping_producers([second]):
        keras.Model([hidden, second], output)
    assert internals.producer(second)[0] is origin


def check_replacing_value():
    variable = keras.Variable(1.0)
    with internals.replacing_value(variable, tf.Variable(2.0)):
        assert variable.numpy() == 2
    assert variable.numpy() == 1


def check_learning_rate():
    schedule = keras.optimizers.schedules.CosineDecay(0.5, 10)
    assert internals.learning_rate(keras.optimizers.SGD(schedule)) is schedule
    assert isinstance(internals.learning_rate(keras.optimizers.SGD()), keras.Variable)


def check_config_at_rate():
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(1.0, 10))
    assert internals.config_at_rate(optimizer, 0.5)["learning_rate"] == 0.5


def check_copy_decay_exclusions():
    made = model(optimizer=keras.optimizers.SGD(1.0, weight_decay=0.5))
    source, before = keras.optimizers.SGD(), made.get_weights()[0]
    source.exclude_from_weight_decay(var_names=["kernel"])
    internals.copy_decay_exclusions(source, made.optimizer)
    made.optimizer.apply([w * 0 for w in made.weights], made.weights)
    assert (made.get_weights()[0] == before).all()


def check_step_counter():
    optimizer = keras.optimizers.SGD()
    internals.step_counter(optimizer).assign_add(3)
    assert int(optimizer.iterations) == 3


def check_set_tensorboard_step():
    board = callbacks.TensorBoard()
    before = dict(vars(board))
    internals.set_tensorboard_step(board, 7)
    changed = [name for name, value in vars(board).items() if before[name] is not value]
    assert changed[0] in inspect.getsource(callbacks.TensorBoard.on_train_batch_begin)


def check_metric_direction():
    assert internals.metric_direction(keras.metrics.MeanAbsoluteError()) == "down"


def check_set_metric_direction():
    metric = keras.metrics.MeanAbsoluteError()
    internals.set_metric_direction(metric, "up")
    assert internals.metric_direction(metric) == "up"


def check_dataset_inputs():
    first = tf.data.Dataset.range(3)
    assert internals.dataset_inputs(first.batch(2)) == [first]


def check_CALLBACK_COUNTERS():
    for kind, names in internals.CALLBACK_COUNTERS.items():
        assert all(f"self.{name}" in inspect.getsource(kind) for name in names)


def check_portable_config():
    module = "keras.src.backend.torch.optimizers.torch_adam"
    assert Path(keras.__file__).parents[1].joinpath(*module.split(".")[:-1]).is_dir()
    config = keras.optimizers.serialize(keras.optimizers.Adam())
    portable = internals.portable_config({"optimizer": {**config, "module": module}})
    assert portable == {"optimizer": config}


def check_call_trace():
    one, two, weight = tf.constant(1.0), tf.constant(2.0), tf.Variable(10.0)
    function = tf.function(lambda d, t: {"y": weight * d["b"] + d["a"] - t[0]})
    trace = function.get_concrete_function({"b": one, "a": one}, (one,))
    assert internals.call_trace(trace, ({"b": two, "a": one}, (two,))) == {"y": 19.0}


def check_adam_moments():
    optimizer, variable = keras.optimizers.Adam(), keras.Variable(0.0)
    optimizer.apply([tf.constant(2.0)], [variable])
    moments = [one.numpy() for one in internals.adam_moments(optimizer, variable)]
    np.testing.assert_allclose(moments, [0.2, 0.004], 1e-5)


def check_ModelWithHooks():
    class Hooked(internals.ModelWithHooks):
        def call(self, inputs):
            return inputs

        def _is_prebuilt(self):
            return self.prebuilt

    for prebuilt in True, False:
        with tf.distribute.OneDeviceStrategy("CPU").scope():
            hooked = Hooked()
            hooked.compile("sgd", "mse")
        hooked.prebuilt = prebuilt
        hooked.evaluate(X, X, verbose=0)
        assert hooked.optimizer.built != prebuilt


def check_ModelWithStrategyHooks():
    built_on = []

    class Hooked(internals.ModelWithStrategyHooks):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(2)

        def call(self, inputs):
            return self.dense(inputs)

        def _batch_to_build_on(self, read_first):
            built_on.append(read_first())

        def _final_logs(self, logs):
            return {"loss": -1.0}

    hooked = Hooked()
    hooked.compile("sgd", "mse")
    history = hooked.fit(X, X, batch_size=4, verbose=0).history
    assert history == {"loss": [-1.0]}
    assert built_on[0][0].shape == X.shape


def check_is_exporting_onnx():
    seen, tf2onnx, made = [], mock.Mock(__version__="1.17.0"), model()
    tf2onnx.convert.from_function = lambda *_, **__: seen.append(
        internals.is_exporting_onnx()
    )
    made(X)
    with (
        mock.patch("keras.src.utils.module_utils.tf2onnx.module", tf2onnx),
        # Keras 3.15 first patches the converter, which needs the real one.
        mock.patch("keras.src.export.onnx.patch_tf2onnx", create=True),
    ):
        made.export("never-written.onnx", "onnx", verbose=False)
    assert seen == [True]
    assert not internals.is_exporting_onnx()


OWN = [
    name
    for name, value in vars(internals).items()
    if name.isupper() or getattr(value, "__module__", "") == internals.__name__
    if not name.startswith("_")
]


@pytest.mark.parametrize("name", OWN)
def test_keras_still_has_what_this_relies_on(name):
    check = globals()[f"check_{name}"]
    try:
        check()
    except Exception as error:
        pytest.fail(
            f"Keras {keras.__version__} or TensorFlow {tf.__version__} has changed the "
            f"private name behind `{name}`: {error!r}. Adapt it in keras_internals.py, "
            "or keep this version outside the bounds in setup.py."
        )


SOURCES = [
    path
    for package in ("keras_constraints", "arith", "gqa", "nmn")
    for path in (ROOT / package).rglob("*.py")
    if path.name != "keras_internals.py"
]


def test_no_other_module_uses_a_private_name_that_is_not_our_own():
    # Those of named tuples, and one each of os and openpyxl.
    defined, used = {"_replace", "_asdict", "_make", "_exit", "_get_source"}, {}
    for path in SOURCES:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                defined.add(node.name)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                defined.add(node.id)
            elif isinstance(node, ast.Attribute):
                is_own = getattr(node.value, "id", "") == "self"
                if is_own and isinstance(node.ctx, ast.Store):
                    defined.add(node.attr)
                used[node.attr] = path
            elif isinstance(node, ast.ImportFrom):
                assert not (node.module or "").startswith(
                    ("keras.src", "tensorflow.python")
                )
    private = {n for n in used if n.startswith("_") and not n.startswith("__")}
    assert len(private) > 50
    assert not {name: used[name] for name in private - defined}


def test_no_subclass_overrides_or_assigns_a_private_name_of_keras():
    plain = keras.Model()
    plain.compile("sgd", "mse")
    bases = [plain, layers.Layer(), keras.optimizers.SGD(), callbacks.Callback()]
    kinds = keras.Model, keras.Layer, keras.Optimizer, callbacks.Callback
    checked = 0
    for path in SOURCES:
        for node in ast.parse(path.read_text("utf-8")).body:
            if not (isinstance(node, ast.ClassDef) and node.bases):
                continue
            module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
            if module.endswith(("backend.jax", "backend.torch")):
                # Importing them takes seconds. They subclass `BaseTrainer`.
                module, node.name = "keras_constraints.backend.trainer", "BaseTrainer"
            made = getattr(importlib.import_module(module), node.name)
            own = {part.name for part in node.body if isinstance(part, ast.FunctionDef)}
            own |= {
                part.attr
                for part in ast.walk(node)
                if isinstance(part, ast.Attribute)
                and getattr(part.value, "id", "") == "self"
            }
            for kind, base in zip(kinds, bases, strict=True):
                if issubclass(made, kind):
                    checked += 1
                    shared = own.intersection(dir(base))
                    assert not [n for n in shared if re.match("_[^_]", n)], made
    assert checked > 20
