"""ONNX Runtime's own ops, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import fusible
from models import Layer, make_model, normal, run_onnxruntime, save

BATCH, TOKENS, HEADS, SIZE = 2, 5, 4, 16
WIDTH = HEADS * SIZE


@pytest.fixture
def check(judge):
    """Takes the node's inputs in order: an array, a constant in a list, or None. Returns the kinds of the steps."""

    def run(op, *arguments, outputs=("y",), expected=None, **attributes):
        named = {f"in{i}": value for i, value in enumerate(arguments)}
        node = helper.make_node(
            op,
            [name * (value is not None) for name, value in named.items()],
            outputs,
            domain="com.microsoft",
            **attributes,
        )
        inputs = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        constants = {name: value[0] for name, value in named.items() if isinstance(value, list)}
        return [step["kind"] for step in judge([node], inputs, constants=constants, expected=expected)]

    return run


def codes(*shape, dtype=np.uint8, most=256):
    return np.random.default_rng(shape).integers(most, size=shape).astype(dtype)


X = normal(BATCH, TOKENS, WIDTH)
GAIN, BIAS = [normal(WIDTH)], [normal(WIDTH, seed=1)]


@pytest.mark.parametrize(
    ("op", "more"), [("Gelu", []), ("BiasGelu", [BIAS]), ("FastGelu", [BIAS]), ("FastGelu", []), ("QuickGelu", [])]
)
def test_activations(check, op, more):
    assert check(op, X, *more) == ["pointwise"]


def test_norms_with_a_residual(check):
    skip = normal(1, TOKENS, WIDTH)
    assert check("SkipLayerNormalization", X, skip, GAIN, BIAS, BIAS) == ["reduce"]
    check("SkipLayerNormalization", X, skip, GAIN, outputs=["y", "", "", "sum"], epsilon=0.1)
    check("SkipSimplifiedLayerNormalization", X, skip, GAIN, BIAS, outputs=["y", "", "", "sum"], epsilon=0.1)


def test_embeddings(check):
    ids, segments = codes(BATCH, TOKENS, dtype=np.int32, most=9), codes(BATCH, TOKENS, dtype=np.int32, most=2)
    tables = [[normal(rows, WIDTH)] for rows in (9, 7, 2)]
    mask = np.int32([[1] * 5, [1, 1, 1, 0, 0]])
    check("EmbedLayerNormalization", ids, segments, *tables, GAIN, BIAS, mask, outputs=["y", "lengths"])


MASKS = {
    "none": None,
    "lengths": np.int32([5, 3]),
    "ends and starts": np.int32([5, 4, 0, 2]),
    "ones": np.int32([[1] * 5, [1, 0, 1, 1, 0]]),
}
PROJECTION = [normal(WIDTH, 3 * WIDTH) / 8], [normal(3 * WIDTH)]


@pytest.mark.parametrize("mask", MASKS)
def test_attention(check, mask):
    assert check("Attention", X, *PROJECTION, MASKS[mask], num_heads=HEADS).count("attention") == 1


def test_causal_attention_with_a_past(check):
    past, mask = normal(2, BATCH, HEADS, 3, SIZE), np.int32([[1] * 8, [0] + [1] * 7])
    check("Attention", X, *PROJECTION, mask, past, outputs=["y", "present"], num_heads=HEADS, unidirectional=1)


def test_multi_head_attention(check):
    keys, values = normal(BATCH, 7, WIDTH), normal(BATCH, 7, WIDTH, seed=1)
    bias, mask = normal(1, HEADS, TOKENS, 7), np.int32([7, 4])
    assert (
        check("MultiHeadAttention", X, keys, values, PROJECTION[1], mask, bias, num_heads=HEADS).count("attention") == 1
    )
    past = [normal(BATCH, HEADS, 3, SIZE, seed=seed) for seed in range(2)]
    check(
        "MultiHeadAttention",
        X,
        -X,
        X * X,
        None,
        None,
        None,
        *past,
        outputs=["y", "k", "v"],
        num_heads=HEADS,
        unidirectional=1,
    )
    check("MultiHeadAttention", X, *past, num_heads=HEADS, scale=0.1)


ANGLES = np.outer(np.arange(32), 0.7 ** np.arange(SIZE // 2)).astype(np.float32)
TABLES = [np.cos(ANGLES)], [np.sin(ANGLES)]


@pytest.mark.parametrize(
    "positions", [np.int64([3]), codes(BATCH, TOKENS, dtype=np.int64, most=32)], ids=["offset", "each"]
)
@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(check, positions, interleaved):
    check("RotaryEmbedding", X, positions, *TABLES, interleaved=interleaved)


@pytest.mark.parametrize(
    ("tokens", "held", "lasts"), [(5, 0, [4, 4]), (1, 6, [6, 3]), (1, 9, [4, 4]), (3, 4, [6])], ids=str
)
@pytest.mark.parametrize(
    "options", [{}, {"do_rotary": 1, "local_window_size": 2, "softcap": 3.0}], ids=["plain", "all"]
)
def test_group_query_attention(check, tokens, held, lasts, options):
    batch = len(lasts)
    qkv = [normal(batch, tokens, heads * SIZE, seed=seed) for seed, heads in enumerate([HEADS, 2, 2])]
    past = [normal(batch, 2, held, SIZE, seed=seed) for seed in range(2)]
    lengths = np.int32(lasts), [np.int32(max(lasts) + 1)]
    tables = TABLES if options else ()
    kinds = check(
        "GroupQueryAttention",
        *qkv,
        *past,
        *lengths,
        *tables,
        outputs=["y", "k", "v"],
        num_heads=HEADS,
        kv_num_heads=2,
        **options,
    )
    assert kinds.count("attention") == 1


def test_products_with_activations(check):
    check("FusedMatMul", X, normal(BATCH, 7, WIDTH), transB=1, alpha=0.5)
    check("FusedGemm", X[0], [normal(WIDTH, WIDTH)], BIAS, activation="LeakyRelu", activation_alpha=0.2)
    check(
        "FusedConv", normal(1, 3, 6, 6), [normal(WIDTH, 3, 3, 3)], BIAS, activation="Clip", activation_params=[0.0, 2.0]
    )


def test_pieces_of_diffusion_models(check):
    """ONNX Runtime has these for GPUs only."""
    x = normal(2, 3, 3, WIDTH)
    groups = x.reshape(2, 9, 4, -1)
    normed = (
        (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)
    ).reshape(x.shape)
    y = normed * GAIN[0] + BIAS[0]
    check("GroupNorm", x, GAIN, BIAS, groups=4, activation=1, expected={"y": y / (1 + np.exp(-y))})
    check(
        "SkipGroupNorm",
        x / 2,
        GAIN,
        BIAS,
        x / 2,
        groups=4,
        activation=0,
        outputs=["y", "sum"],
        expected={"y": y, "sum": x},
    )
    check("BiasAdd", X, BIAS, X, expected={"y": X + BIAS[0] + X})
    check("NhwcConv", x, [np.eye(WIDTH, dtype=np.float32)[:, None, None]], BIAS, expected={"y": x + BIAS[0]})
    gates = np.concatenate([X, np.full_like(X, 10)], axis=2)
    check("BiasSplitGelu", gates, [np.zeros(2 * WIDTH, np.float32)], expected={"y": 10 * X})


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_low_bit_weights(check, bits, has_zeros):
    columns, depth, blocks = 24, 88, 3
    zeros = [codes(columns, -(-blocks * bits // 8))] if has_zeros else None
    weights, scales = [codes(columns, blocks, 32 * bits // 8)], [np.abs(normal(columns, blocks)) / 50]
    check(
        "MatMulNBits",
        normal(BATCH, TOKENS, depth),
        weights,
        scales,
        zeros,
        None,
        [normal(columns)],
        K=depth,
        N=columns,
        bits=bits,
        block_size=32,
    )
    table, scales = [codes(9, 64 * bits // 8)], [np.abs(normal(9, 2))]
    zeros = [codes(9, 2 * bits // 8)] if has_zeros else None
    check("GatherBlockQuantized", table, codes(2, 3, dtype=np.int64, most=9), scales, zeros, bits=bits, block_size=32)


def test_dynamic_int8(check):
    # ONNX Runtime's kernels without VNNI saturate with weights of more than 7 bits.
    weights, scales = [codes(WIDTH, 3 * WIDTH, dtype=np.int8, most=64)], [np.abs(normal(3 * WIDTH)) / 500]
    zeros, activations = [np.full(3 * WIDTH, 30, np.int8)], codes(BATCH, TOKENS, WIDTH)
    scale, zero = [np.float32(0.01)], [np.uint8(120)]
    check("DynamicQuantizeMatMul", X, weights, scales, zeros, PROJECTION[1])
    check("MatMulIntegerToFloat", activations, weights, scale, scales, zero, zeros)
    check(
        "QAttention", activations, weights, PROJECTION[1], scale, scales, MASKS["lengths"], zero, zeros, num_heads=HEADS
    )


def test_a_dynamic_lstm_has_the_quantized_weights_and_exact_activations(check):
    layer = Layer("LSTM", 8, direction="bidirectional", bias=False)
    quantized = {name: np.round(value * 100).astype(np.int8) for name, value in layer.weights().items()}
    inputs = layer.inputs(steps=4, batch=3)
    right = layer.expected(inputs, **{name: value / np.float32(100) for name, value in quantized.items()})
    weights = [[value.transpose(0, 2, 1)] for value in quantized.values()]
    scaling = [[np.float32([0.01, 0.01])], [np.int8([0, 0])]] * 2
    check(
        "DynamicQuantizeLSTM",
        inputs["x"],
        *weights,
        *[None] * 5,
        *scaling,
        hidden_size=8,
        direction="bidirectional",
        expected={"y": right["y"]},
    )


def test_ops_that_onnx_has_adopted(check):
    check("Trilu", X, np.array(1), upper=0)
    check("GatherND", X, np.int64([[1, 2], [0, 1]]))
    check("GridSample", normal(2, 3, 5, 4), normal(2, 3, 3, 2), mode="bilinear", padding_mode="border")


def scaled(codes, scale=0.03, zero=120):
    return codes, np.array(scale, np.float32), np.array(zero, codes.dtype)


IMAGE = scaled(codes(2, 4, 5, 6))
OTHER = scaled(codes(2, 4, 5, 6)[::-1], 0.017, 90)
RESULT = IMAGE[1] * np.float32(1.37), np.array(100, np.uint8)
FRACTIONS = np.array(1 / 256, np.float32), np.array(0, np.uint8)
LAYER = *scaled(codes(3, 8)), codes(5, 8), normal(5) / 500 + 0.01, codes(5), np.arange(5, dtype=np.int32) * 900


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("QLinearAdd", [*IMAGE, *OTHER, *RESULT], {}),
        ("QLinearMul", [*IMAGE, *OTHER, *RESULT], {}),
        ("QLinearSigmoid", [*IMAGE, *FRACTIONS], {}),
        ("QLinearLeakyRelu", [*IMAGE, *RESULT], {"alpha": 0.2}),
        ("QLinearSoftmax", [*IMAGE, *FRACTIONS], {"axis": 1, "opset": 13}),
        ("QLinearSoftmax", [*IMAGE, *FRACTIONS], {"axis": 2, "opset": 11}),
        ("QLinearAveragePool", [*IMAGE, *RESULT], {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("QLinearGlobalAveragePool", [*IMAGE, *RESULT], {"channels_last": 1}),
        ("QLinearConcat", [*RESULT, *IMAGE, *OTHER], {"axis": 1}),
        ("QLinearWhere", [normal(5, 6) > 0, *IMAGE, *OTHER, *RESULT], {}),
        ("QGemm", [*LAYER, *RESULT], {"transB": 1, "alpha": 0.3}),
        ("QGemm", LAYER, {"transB": 1}),
    ],
)
def test_statically_quantized_ops(tmp_path, device, op, inputs, attributes):
    values = {f"x{i}": np.asarray(value) for i, value in enumerate(inputs)}
    given = {name: value for name, value in values.items() if value.ndim > 1}
    node = helper.make_node(op, list(values), ["y"], domain="com.microsoft", **attributes)
    model = make_model([node], given, constants={name: values[name] for name in values.keys() - given})
    got = fusible.compile(save(model, tmp_path), device=device, precision="strict").run(given)["y"]
    right = run_onnxruntime(model, given)["y"]
    assert (got.dtype, got.shape) == (right.dtype, right.shape)
    np.testing.assert_allclose(got.astype(np.float32), right, atol=1 if right.dtype == np.uint8 else 1e-4)
