"""The CPU with a GPU's target rounds operands as the GPU does, which puts the range proofs to the test."""

import numpy as np
import pytest

import fusible
from models import STRICT_TOLERANCE, Layer, assert_close, make_model, normal, save

BLOCK = """n = LayerNormalization<epsilon={epsilon}>(x, gain, bias)
    q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
    a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v) o = MatMul(a, wo) r = Add(o, n)
    m = RMSNormalization<epsilon={epsilon}>(r, gain) h = MatMul(m, wq) g = Gelu(h) y = MatMul(g, wo)"""


@pytest.fixture
def run(tmp_path):
    """Returns the output y with a GPU's rounding, and the reference's."""

    def both(nodes, inputs, constants=None, **options):
        path = save(make_model(nodes, inputs, ["y"], constants=constants, opset=23), tmp_path)
        engine = fusible.compile(path, device="cpu", target="h100", **options)
        return engine.run(inputs), fusible.reference(path, inputs)

    return both


def block_weights(gain=1.0):
    weights = {name: normal(32, 32, seed=i) / 8 for i, name in enumerate(["wq", "wk", "wv", "wo"])}
    return weights | {"gain": np.full(32, gain, np.float32), "bias": normal(32) * np.float32(gain / 8)}


@pytest.mark.parametrize("size", [2.0**-100, 1, 2.0**100])
@pytest.mark.parametrize("width", [12, 13], ids=["tf32", "scaled"])
def test_operands_keep_eleven_bits_at_any_size(run, size, width):
    x = normal(5, width)
    got, _ = run("y = MatMul(x, w)", {"x": x * np.float32(size)}, {"w": np.eye(width, dtype=np.float32)})
    rounded = (x * 1024).astype(np.float16).astype(np.float32) / 1024
    np.testing.assert_array_equal(got["y"], rounded * np.float32(size))


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("strict", 0, 1e-6), ("auto", 1e-4, 1e-3), ("fast", 1e-3, 1e-2)]
)
def test_attention_without_bounds_rounds_as_its_precision_says(run, precision, least, most):
    inputs = {name: normal(2, 3, 60, 12, seed=i) for i, name in enumerate("qkv")}
    got, right = run("y = Attention(q, k, v)", inputs, precision=precision)
    assert least <= np.linalg.norm(got["y"] - right["y"]) / np.linalg.norm(right["y"]) < most


@pytest.mark.parametrize("epsilon", [0.0, 1e-12, 1.0])
@pytest.mark.parametrize("gain", [1e-6, 1.0])
def test_a_block_stays_accurate(run, epsilon, gain):
    x = normal(2, 9, 32)
    x[0, 0, 0] = 1e6  # This row reaches the norm's bound.
    assert_close(*run(BLOCK.format(epsilon=epsilon), {"x": x}, block_weights(gain)))


def test_strict_rounds_nothing(run):
    inputs = {"x": normal(2, 9, 32)}
    assert_close(*run(BLOCK.format(epsilon=1e-5), inputs, block_weights(), precision="strict"), STRICT_TOLERANCE)


def test_a_product_that_reaches_its_bound_stays_finite(run):
    signs = np.sign(normal(1, 64))
    constants = {"gain": np.ones(64, np.float32), "w": np.repeat(signs.T, 8, 1), "u": normal(8, 8)}
    nodes = "n = RMSNormalization<epsilon=0.0>(x, gain) h = MatMul(n, w) y = MatMul(h, u)"
    assert_close(*run(nodes, {"x": signs}, constants))


@pytest.mark.parametrize(
    "layer",
    [
        Layer("LSTM", 24, "bidirectional", states=True, lengths=True),
        Layer("GRU", 70),
        Layer("RNN", 9, attributes={"activations": ["Relu"]}),
    ],
    ids=str,
)
def test_a_recurrent_layer_is_rounded_too(tmp_path, layer):
    inputs = layer.inputs(steps=7, batch=5)
    outputs = fusible.compile(save(layer.model(), tmp_path), device="cpu", target="h100").run(inputs)
    assert_close(outputs, layer.expected(inputs), 1e-3)


def test_a_recurrent_state_enters_its_product_with_eleven_bits(run):
    h0 = normal(1, 3, 4)
    constants = {"w": np.zeros((1, 4, 1), np.float32), "r": np.eye(4, dtype=np.float32)[None]}
    got, _ = run('y = RNN<hidden_size=4>(x, w, r, "", "", h0)', {"x": normal(1, 3, 1), "h0": h0}, constants)
    np.testing.assert_allclose(got["y"][0], np.tanh(h0.astype(np.float16).astype(np.float32)), rtol=2e-6)


def test_a_generous_clip_does_not_cost_tiny_values_their_bits(run):
    constants = {"w": normal(13, 7), "low": np.float32(-1000), "high": np.float32(1000)}
    assert_close(*run("c = Clip(x, low, high) y = MatMul(c, w)", {"x": normal(5, 13) * np.float32(1e-8)}, constants))


def test_values_far_smaller_than_the_queries_keep_their_bits(run):
    weights = block_weights()
    weights["wv"] = weights["wv"] * np.float32(1e-10)
    nodes = """n = LayerNormalization(x, gain, bias) q = MatMul(n, wq) k = MatMul(n, wk) v = MatMul(n, wv)
        a = Attention<q_num_heads=2, kv_num_heads=2>(q, k, v) y = MatMul(a, wo)"""
    assert_close(*run(nodes, {"x": normal(2, 9, 32)}, weights))
