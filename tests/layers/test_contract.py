"""What every constraint layer must do, against Table 1 of the paper in NumPy."""

import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import keras_constraints as kc

BACKEND = keras.config.backend()
ROWS, WIDTH, WEIGHT = 8, 4, 0.7
RANDOM = np.random.default_rng(0)
OWN, OTHER = RANDOM.normal(size=(2, ROWS, WIDTH)).astype("float32")
TAGS = RANDOM.integers(2, size=(ROWS, 3)).astype("float32")
PRESENT = np.arange(ROWS) % 4 != 3


def equivalence(layer, a, b):
    return ((a - b) ** 2).sum(), (a + b) / 2


def entailment(layer, a, b):
    premise, conclusion = (np.linalg.norm(v, layer.p) for v in (a, b))
    moves = layer.equalize or conclusion > premise
    scale = (premise + conclusion) / (2 * premise) if moves else 1
    return max(0, conclusion - premise), a * scale


def operations(layer, a, tags):
    kernel, bias = layer.get_weights()

    def inside(point):
        return 1 / (1 + np.exp(-(point @ kernel + bias)))

    loss = -(tags * np.log(inside(a)) + (1 - tags) * np.log(1 - inside(a))).sum()
    for _ in range(10):
        a = a - 0.01 * kernel @ (inside(a) - tags)
    return loss, a


CASES = {
    "equivalence": (kc.Equivalence, {}, OTHER, equivalence),
    "entailment": (kc.Entailment, {}, OTHER, entailment),
    "entailment-of-the-paper": (kc.Entailment, {"equalize": True}, OTHER, entailment),
    "entailment-p2": (kc.Entailment, {"p": 2}, OTHER, entailment),
    "entailment-p0.5": (kc.Entailment, {"p": 0.5}, OTHER, entailment),
    "entailment-max": (kc.Entailment, {"p": np.inf}, OTHER, entailment),
    "operations": (kc.Operations, {}, TAGS, operations),
}


class Case:
    def __init__(self, kind, arguments, partners, reference):
        self.kind, self.arguments = kind, arguments
        self.partners, self.reference = partners, reference

    def layer(self, **arguments):
        keras.utils.set_random_seed(0)
        layer = self.kind(weight=WEIGHT, **self.arguments, **arguments)
        layer(OWN, self.partners)
        return layer


@pytest.fixture(params=CASES.values(), ids=CASES)
def case(request):
    return Case(*request.param)


def step(layer, own, partners, present=PRESENT):
    """The output, the added loss, and the gradient of both."""
    own, partners = ops.convert_to_tensor(own), ops.convert_to_tensor(partners)

    def forward(own):
        output = layer(own, partners, present, training=True)
        loss = sum(layer.losses)
        return loss + ops.sum(ops.cast(output, "float32")), (output, loss)

    if BACKEND == "jax":
        import jax

        return *forward(own)[1], jax.grad(lambda own: stateless(forward, own))(own)
    if BACKEND == "torch":
        total, (output, loss) = forward(own := own.clone().requires_grad_())
        total.backward()
        return output.detach().numpy(), loss.detach().numpy(), own.grad.numpy()
    with tf.GradientTape() as tape:
        tape.watch(own)
        total, (output, loss) = forward(own)
    return output, loss, tape.gradient(total, own)


def stateless(forward, own):
    with keras.StatelessScope(collect_losses=True):
        return forward(own)[0]


def test_table_1(case):
    layer = case.layer()
    output, loss, _ = step(layer, OWN, case.partners)
    rows = [case.reference(layer, OWN[i], case.partners[i]) for i in range(ROWS)]
    penalties, projected = map(np.array, zip(*rows, strict=True))
    assert float(loss) == pytest.approx(WEIGHT * (penalties * PRESENT).mean(), 1e-5)
    assert loss > 0
    np.testing.assert_allclose(output, np.where(PRESENT[:, None], projected, OWN), 1e-4)


def test_identity_at_inference_and_when_only_soft(case):
    layer = case.layer()
    assert np.array_equal(layer(OWN, case.partners, training=False), OWN)
    assert not layer.losses
    output, loss, _ = step(case.layer(project=False), OWN, case.partners)
    assert np.array_equal(output, OWN)
    assert loss > 0


def test_no_partners(case):
    layer = case.layer()
    assert np.array_equal(layer(OWN, training=True), OWN)
    rubbish = np.full_like(case.partners, np.nan)
    output, loss, gradient = step(layer, OWN, rubbish, np.zeros(ROWS, bool))
    assert np.array_equal(output, OWN)
    assert loss == 0
    assert np.array_equal(gradient, np.ones_like(OWN))


@pytest.mark.parametrize(
    "scales", [(0, 0), (0, 1), (1, 0), (1, 1), (1e-20, 1), (1e3, 1)]
)
def test_zero_and_extreme_vectors_give_finite_values_and_gradients(case, scales):
    results = step(case.layer(), OWN * scales[0], case.partners * scales[1])
    assert all(np.isfinite(result).all() for result in results)


def test_float16(case):
    own = (OWN * 200).astype("float16")
    expected = step(case.layer(), own.astype("float32"), case.partners)
    output, loss, gradient = step(case.layer(dtype="mixed_float16"), own, case.partners)
    assert (output.dtype, loss.dtype) == ("float16", "float32")
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(output, expected[0], 2e-3)
    assert float(loss) == pytest.approx(float(expected[1]), 1e-5)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="`fit` compiles the layers on JAX")
def test_xla(case):
    layer = case.layer()
    compiled = tf.function(lambda *inputs: step(layer, *inputs), jit_compile=True)
    found = compiled(tf.constant(OWN), tf.constant(case.partners))
    for a, b in zip(found, step(layer, OWN, case.partners), strict=True):
        np.testing.assert_allclose(a, b, 1e-4, 1e-5)


def test_config_round_trip(case):
    layer = case.layer(tolerance=0.25)
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(layer)))
    copy = keras.saving.deserialize_keras_object(config)
    copy.set_weights(layer.get_weights())
    assert copy.get_config() == layer.get_config()
    assert np.array_equal(*(step(one, OWN, case.partners)[0] for one in (layer, copy)))


def test_in_a_users_own_model(case, tmp_path):
    own, partners = keras.Input((WIDTH,)), keras.Input(case.partners.shape[1:])
    layer, dense = case.layer(), keras.layers.Dense(WIDTH)
    model = keras.Model([own, partners], layer(dense(own), partners))
    model.compile(keras.optimizers.Adam(0.03), "mse", loss_weights=1e-6)
    inputs = [OWN, case.partners]
    history = model.fit(inputs, OWN, epochs=8, verbose=0).history
    name = f"{layer.metric_prefix}_loss"
    assert (name in history) == (BACKEND != "jax")
    losses = history.get(name, history["loss"])
    assert losses[-1] < losses[0]
    model.save(tmp_path / "own.keras")
    loaded = keras.saving.load_model(tmp_path / "own.keras")
    outputs = map(ops.convert_to_numpy, (loaded(inputs), dense(OWN)))
    np.testing.assert_allclose(*outputs, 1e-6)


def test_a_wrong_shape_is_named(case):
    with pytest.raises(ValueError, match=r"shape \(8, 2\)"):
        case.layer()(OWN, case.partners[:, :2], training=True)
