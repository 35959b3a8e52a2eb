"""Quantized models: their values, their plans and their faults."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

import fusible
from models import BFLOAT16, assert_close, make_model, normal, run_onnxruntime, save
from quantized import E2M1, E4M3, FORMATS, Writer, nvfp4, spread

pytestmark = pytest.mark.filterwarnings("ignore:the quantized model is not valid ONNX")


@pytest.fixture
def check(tmp_path, device):
    """Checks the values of a Writer's results, and returns the model's file."""

    def run(writer, *results, tolerance, **options):
        path = save(writer.model(*(name for name, _ in results)), tmp_path)
        expected = {name: array.astype(writer.dtype) for name, array in results}
        assert_close(fusible.compile(path, device=device, **options).run(writer.inputs), expected, tolerance)
        return path

    return run


def steps_of(path, target="h100", **options):
    return fusible.explain(path, target=target, **options).to_dict()["steps"]


def mlp(writer, form, bias="layer", width=64):
    hidden = writer.relu(writer.linear(writer.x, 4 * width, form, bias))
    return writer.linear(hidden, width, form, bias, seed=2)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize(("shape", "dtype"), [((3, 96), np.float16), ((2, 75, 192), BFLOAT16), ((37, 64), np.float32)])
def test_a_layer_of_each_format(check, form, shape, dtype):
    writer = Writer(normal(*shape, dtype=dtype))
    y = writer.linear(writer.x, 70, form)
    tolerance = 8e-3 if dtype == BFLOAT16 else 1.5e-3
    path = check(writer, y, tolerance=tolerance)
    assert_close(fusible.reference(path, writer.inputs), {y[0]: y[1].astype(dtype)}, tolerance)


@pytest.mark.parametrize("form", ["nvfp4", "fp8", "int8"])
def test_strict_multiplies_what_the_model_does(check, form):
    writer = Writer(normal(20, 64))
    path = check(writer, writer.linear(writer.x, 32, form), tolerance=1e-6, precision="strict")
    assert steps_of(path, precision="strict")[-1]["precision"] == "fp32"


@pytest.mark.parametrize("form", ["nvfp4", "fp8", "mxfp8", "int8"])
@pytest.mark.parametrize("rows", [5, 300])
def test_a_bias_adds_no_step(check, form, rows):
    signatures = {}
    for bias in (None, "layer", "separate"):
        writer = Writer(normal(rows, 64, dtype=np.float16))
        # A last bit before the second quantizer can change a code.
        steps = steps_of(check(writer, mlp(writer, form, bias), tolerance=0.03))
        assert len(steps) == len(signatures.setdefault("first", steps))
        signatures[bias] = [step["signature"] for step in steps]
    assert signatures["layer"] == signatures["separate"]


@pytest.mark.parametrize(
    ("form", "target", "precision"),
    [("fp8", "h100", "fp8"), ("fp8", "a100", "fp16"), ("int8", "a100", "int8"), ("nvfp4", "h100", "fp16")],
)
def test_the_plan_says_what_a_product_runs_in(tmp_path, form, target, precision):
    writer = Writer(normal(300, 64, dtype=np.float16))
    steps = steps_of(save(writer.model(mlp(writer, form)[0]), tmp_path), target)
    assert [step["precision"] for step in steps if step["kind"] == "gemm"] == [precision] * 2


def hard_blocks():
    """Ties under several scales, a zero block, one whose scale vanishes, and one that saturates."""
    ties = np.float32([6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5, 0, -0.25, -0.75, -1.25, -1.75, -2.5, -3.5, -5])
    scaled = [ties * step for step in (1, 1.125, 1.25, 1.375, 1.5, 1.625, 1.75, 1.875, 3 / 512, 7)]
    return np.stack([*scaled, 0 * ties, 1e-4 * ties, 4096 * ties]).astype(np.float16)


def test_nvfp4_codes_at_ties_zero_blocks_and_saturation(tmp_path, device):
    writer = Writer(hard_blocks())
    pair = writer.node("trt::TRT_FP4DynamicQuantize", "x", np.float32(1), outputs=2, axis=-1, block_size=16)
    path = save(writer.model(*pair), tmp_path)
    for outputs in (fusible.compile(path, device=device).run(writer.inputs), fusible.reference(path, writer.inputs)):
        for name, right, dtype in zip(pair, nvfp4(writer.x[1], 1), (E2M1, E4M3)):
            np.testing.assert_array_equal(outputs[name].view(np.uint8), right.astype(dtype).view(np.uint8))


@pytest.mark.parametrize("rows", [13, 13 * 23])
def test_an_epilogue_gives_the_same_codes(tmp_path, device, rows):
    """The product copies its input, and ends in a ragged tile."""
    x = np.tile(hard_blocks(), (rows // 13, 19))
    writer = Writer(x)
    copy = writer.node("MatMul", "x", np.eye(x.shape[1], dtype=np.float16)), writer.x[1]
    name, _ = writer.activation(copy, "nvfp4", scale=1)
    codes, steps = nvfp4(x, 1)
    got = fusible.compile(save(writer.model(name), tmp_path), device=device).run(writer.inputs)[name]
    np.testing.assert_array_equal(got, codes * spread(steps, 16))


def test_weights_are_rounded_as_model_optimizer_does(tmp_path, device):
    """It divides by the scale before rounding that, which activations do not."""
    w = np.zeros((2, 16), np.float32)
    w[0, :6], w[1, 0] = [6.3, 5.2, -2.6, 1.3, 0.26, -0.77], 6 * 448
    writer = Writer(np.zeros_like(w))
    name = writer.node("Add", "x", writer.node("trt::TRT_FP4QDQ", w, block_size=16))
    got = fusible.compile(save(writer.model(name), tmp_path), device=device).run(writer.inputs)[name]
    assert got[0, :6].tolist() == [6, 4, -2, 1, 0, -0.5]


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(
    ("scales", "attributes"),
    [((), {}), ((7,), {"axis": 1}), ((3, 7, 4), {"axis": -1, "block_size": 3}), ((3, 2, 12), {"block_size": 4})],
)
def test_standard_ops_with_zero_points(tmp_path, device, dtype, scales, attributes):
    inputs = {"x": 9 * normal(3, 7, 12)}
    constants = {
        "s": np.float32(np.abs(normal(*scales)) + 0.25),
        "z": np.abs(2 * normal(*scales, seed=1)).astype(dtype),
    }
    nodes = [
        helper.make_node("QuantizeLinear", ["x", "s", "z"], ["q"], **attributes),
        helper.make_node("DequantizeLinear", ["q", "s", "z"], ["y"], **attributes),
    ]
    model = make_model(nodes, inputs, constants=constants, opset=23)
    path, expected = save(model, tmp_path), {"y": ReferenceEvaluator(model).run(None, inputs)[0]}
    assert_close(fusible.compile(path, device=device).run(inputs), expected, 1e-6)
    assert_close(fusible.reference(path, inputs), expected, 1e-6)


def test_unsigned_codes_with_zero_points_meet_in_a_product(tmp_path, device):
    nodes = """q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z)
               b = DequantizeLinear(w, ws, wz) y = MatMul(a, b)"""
    random = np.random.default_rng(0)
    constants = {"s": np.float32(0.03), "z": np.uint8(100), "ws": np.abs(normal(24))}
    constants |= {"w": random.integers(256, size=(40, 24), dtype=np.uint8), "wz": np.arange(110, 134, dtype=np.uint8)}
    inputs = {"x": normal(9, 40)}
    model = make_model(nodes, inputs, constants=constants, opset=21)
    expected = {"y": ReferenceEvaluator(model).run(None, inputs)[0]}
    assert_close(fusible.compile(save(model, tmp_path), device=device).run(inputs), expected, 1e-5)


@pytest.mark.filterwarnings("error")
def test_the_standard_pair_in_the_domain_of_onnx_runtime(tmp_path, device):
    nodes = "q = com.microsoft.QuantizeLinear(x, s, z) y = com.microsoft.DequantizeLinear(q, s, z)"
    inputs = {"x": normal(5, 3)}
    model = make_model(nodes, inputs, constants={"s": np.float32([1e-4, 0.01, 1]), "z": np.uint16([9, 300, 0])})
    assert_close(
        fusible.compile(save(model, tmp_path), device=device).run(inputs), run_onnxruntime(model, inputs), 1e-6
    )


def test_an_invalid_file_loads_with_one_warning(tmp_path, device):
    writer = Writer(normal(8, 64, dtype=np.float16))
    name, array = writer.linear(writer.x, 32, "nvfp4", bias=None)
    y = writer.node("Add", np.ones(32, np.float32), name)
    model = writer.model(y)
    model.graph.node.reverse()
    for node in model.graph.node:
        node.domain = "trt" if "Quantize" in node.op_type or "Dequantize" in node.op_type else ""
    model.graph.input.extend(
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in model.graph.initializer
    )
    model.graph.value_info.append(helper.make_tensor_value_info("n0_0", TensorProto.UINT8, [1]))
    with pytest.warns(UserWarning) as warnings:
        engine = fusible.compile(save(model, tmp_path), device=device)
    (warning,) = warnings
    for fault in ("wrong domain", "opset 20", "out of order", "different float types"):
        assert fault in str(warning.message)
    assert_close(engine.run(writer.inputs), {y: array + 1}, 1e-3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "message"),
    [
        ("DequantizeLinear", [np.zeros((8, 32), E2M1), normal(8, 3)], {"axis": -1, "block_size": 16}, r"\[8, 2\]"),
        ("DequantizeLinear", [np.zeros((32, 32), E2M1), normal(32, 2)], {"axis": 0, "block_size": 16}, r"\[2, 32\]"),
        ("DequantizeLinear", [np.zeros((8, 32), np.int8), normal(8, 2)], {}, "need a block_size"),
        ("DequantizeLinear", ["x", np.float32(1)], {}, "not a quantized type"),
        ("QuantizeLinear", ["x", normal(5)], {"axis": 0}, "number of scales"),
        ("QuantizeLinear", ["x", normal(8), np.zeros(3, np.int8)], {"axis": 0}, "zero point"),
        ("QuantizeLinear", ["x", normal(8, 2)], {"block_size": -20}, "block size"),
        ("trt::TRT_FP4DynamicQuantize", ["x", np.float32(1)], {"axis": -1, "block_size": 16}, "blocks of 16"),
        ("trt::TRT_FP4DynamicQuantize", ["x", normal(2)], {"axis": -1, "block_size": 8}, "global scale"),
    ],
)
def test_scales_that_contradict_the_shapes_are_refused_by_node(tmp_path, op, inputs, attributes, message):
    writer = Writer(normal(8, 40))
    path = save(writer.model(writer.node(op, *inputs, **attributes)), tmp_path)
    with pytest.raises(fusible.Error, match=f"node 'n0'.*{message}"):
        fusible.explain(path, target="h100")


def test_an_engine_file_keeps_weights_packed(tmp_path, device):
    writer = Writer(normal(4, 1024, dtype=np.float16))
    name, _ = writer.linear(writer.x, 1024, "nvfp4")
    engine = fusible.compile(save(writer.model(name), tmp_path), device="cpu")
    engine.save(tmp_path / "model.engine")
    assert (tmp_path / "model.engine").stat().st_size < 1024 * 1024 * 4.8 / 8
    loaded = fusible.load(tmp_path / "model.engine", device=device)
    assert_close(loaded.run(writer.inputs), engine.run(writer.inputs), 1e-3)


def test_packed_elements_in_a_list_and_in_an_odd_number(tmp_path, device):
    values = [-8, 7, 0, -1, 3]
    codes = helper.make_node("Constant", [], ["q"], value=helper.make_tensor("q", TensorProto.INT4, [5], values))
    nodes = [codes, *onnx.parser.parse_graph("g () => () { y = DequantizeLinear(q, x) }").node]
    path = save(make_model(nodes, {"x": np.float32(2)}, opset=21), tmp_path)
    assert fusible.compile(path, device=device).run({"x": np.float32(2)})["y"].tolist() == [2 * v for v in values]


@pytest.mark.parametrize(("form", "rows"), [("fp8", 300), ("nvfp4", 300), ("nvfp4", 3)])
def test_layers_that_share_an_input_are_one_product(check, form, rows):
    writer = Writer(normal(rows, 64, dtype=np.float16))
    layers = [writer.linear(writer.x, 32, form, seed=seed) for seed in (3, 5, 7)]
    parts = writer.node("Concat", *(writer.node("Softmax", name) for name, _ in layers), axis=1)
    powers = [np.exp(array) for _, array in layers]
    y = np.concatenate([power / power.sum(1, keepdims=True) for power in powers], 1)
    (product,) = (step for step in steps_of(check(writer, (parts, y), tolerance=3e-3)) if step["kind"] == "gemm")
    assert product["kernel"].startswith("packed_mma") == (rows == 3)


def test_quantized_probabilities_stay_unless_precision_is_fast(check):
    writer = Writer(normal(2, 40, 32, dtype=np.float16))
    q = writer.activation(writer.x, "fp8-raw")
    scores = writer.node("MatMul", q[0], writer.node("Transpose", q[0], perm=[0, 2, 1]))
    power = np.exp(q[1] @ q[1].swapaxes(1, 2) / 32)
    exact = writer.node("Softmax", writer.node("Div", scores, np.float16(32))), power / power.sum(-1, keepdims=True)
    p = writer.activation(exact, "fp8-raw", scale=1 / 448)
    name = writer.node("MatMul", p[0], q[0])
    notes = steps_of(check(writer, (name, p[1] @ q[1]), tolerance=8e-3))[-1]["notes"]
    assert any("quantizes the probabilities" in note for note in notes)
    path = check(writer, (name, exact[1] @ q[1]), tolerance=3e-3, precision="fast")
    assert "attention" in [step["kind"] for step in steps_of(path, precision="fast")]


def kinds_of(steps):
    return [step["kind"] for step in steps]


@pytest.mark.parametrize("form", ["nvfp4", "fp8", "mxfp8", "int8"])
@pytest.mark.parametrize("rows", [5, 300])
def test_only_the_raw_input_has_a_quantizing_step(tmp_path, form, rows):
    writer = Writer(normal(rows, 64, dtype=np.float16))
    assert kinds_of(steps_of(save(writer.model(mlp(writer, form)[0]), tmp_path)))[1:] == ["gemm", "gemm"]


@pytest.mark.parametrize("form", ["nvfp4", "fp8", "mxfp8", "int8"])
@pytest.mark.parametrize(("width", "is_residual"), [(96, True), (1120, False), (40000, False)])
def test_a_norm_quantizes_its_result(check, form, width, is_residual):
    writer = Writer(normal(21, width, dtype=np.float16))
    normed = writer.norm(writer.x)
    y = writer.linear(normed, width if is_residual else 16, form)
    path = check(writer, writer.add(y, normed) if is_residual else y, tolerance=0.02)
    assert kinds_of(steps_of(path)) == ["reduce", "gemm"]


@pytest.mark.parametrize("form", ["nvfp4", "fp8", "mxfp8"])
def test_a_gate_quantizes_in_its_product(check, form):
    writer = Writer(normal(300, 64, dtype=np.float16))
    gate, values = writer.relu(writer.linear(writer.x, 128, form)), writer.linear(writer.x, 128, form, seed=4)
    hidden = writer.rounded(writer.node("Mul", gate[0], values[0]), gate[1] * values[1])
    assert set(kinds_of(steps_of(check(writer, writer.linear(hidden, 64, form), tolerance=0.03)))[1:]) == {"gemm"}


@pytest.mark.parametrize("form", ["nvfp4", "nvfp4-raw", "int4"])
def test_few_rows_read_packed_weights(tmp_path, form):
    def plan(rows, axes=None):
        writer = Writer(normal(rows, 1024, dtype=np.float16), axes)
        path = save(writer.model(writer.linear(writer.x, 2048, form)[0]), tmp_path)
        return fusible.explain(path, target="h100", shapes={"x": (rows, 1024)}).to_dict()

    few = plan(16)
    assert few["steps"][-1]["kernel"].startswith("packed_mma")
    assert 1 <= few["parameters"] / (2048 * 1024) < 1.07
    assert few["weight_bytes"] < 2048 * 1024 * 4.6 / 8
    assert plan(1, ["rows", 1024])["steps"][-1]["kernel"].startswith("packed_mma")
    assert plan(4096, ["rows", 1024])["steps"][-1]["kernel"].startswith("wgmma")


def test_blocks_across_the_depth_are_not_packed(tmp_path, device):
    codes = np.random.default_rng(0).integers(-8, 8, (64, 96)).astype(ml_dtypes.int4)
    scales, inputs = np.abs(normal(64, 3, dtype=np.float16)), {"x": normal(2, 64, dtype=np.float16)}
    nodes = "w = DequantizeLinear<axis=1, block_size=32>(q, s) y = MatMul(x, w)"
    path = save(make_model(nodes, inputs, constants={"q": codes, "s": scales}, opset=21), tmp_path)
    assert not steps_of(path)[-1]["kernel"].startswith("packed")
    assert_close(fusible.compile(path, device=device).run(inputs), fusible.reference(path, inputs))


@pytest.mark.parametrize("target", ["b200", "thor", "rtx5090"])
@pytest.mark.parametrize("bias", [None, "layer", "separate"])
def test_blackwell_plans_native_fp4_with_the_bias_and_the_quantizer_fused(tmp_path, target, bias):
    writer = Writer(normal(300, 64, dtype=np.float16))
    steps = steps_of(save(writer.model(mlp(writer, "nvfp4", bias)[0]), tmp_path), target)
    assert [step["precision"] for step in steps] == ["fp32", "fp4", "fp4"]


@pytest.mark.parametrize(("target", "precision"), [("h100", "fp16"), ("b200", "fp4")])
@pytest.mark.parametrize("spelling", ["Sub", "Sum", "scaled", "number", "float32"])
def test_a_bias_in_any_spelling_adds_no_step(tmp_path, target, precision, spelling):
    writer, bias = Writer(normal(300, 64, dtype=np.float16)), normal(64, dtype=np.float16)
    y, _ = writer.linear(writer.x, 64, "nvfp4", bias=None)
    y = {
        "Sub": lambda: writer.node("Sub", y, bias),
        "Sum": lambda: writer.node("Sum", bias, y, bias * 2),
        "scaled": lambda: writer.node("Add", y, writer.node("Mul", bias, np.float16(3))),
        "number": lambda: writer.node("Add", y, bias[0]),
        "float32": lambda: writer.cast(writer.node("Add", writer.node("Cast", y, to=1), normal(64))),
    }[spelling]()
    assert [step["precision"] for step in steps_of(save(writer.model(y), tmp_path), target)] == ["fp32", precision]


def test_one_pass_does_what_the_fp4_library_cannot(tmp_path):
    writer = Writer(normal(300, 64, dtype=np.float16))
    hidden = writer.linear(writer.norm(writer.x), 256, "nvfp4")
    y = writer.linear((writer.node("Gelu", hidden[0]), hidden[1]), 64, "nvfp4")
    steps = steps_of(save(writer.model(y[0]), tmp_path), "b200")
    assert [step["precision"] for step in steps] == ["fp32", "fp4", "fp32", "fp4"]


@pytest.mark.gpu
def test_native_fp4_runs_or_says_why_not(tmp_path):
    writer = Writer(normal(300, 64, dtype=np.float16))
    name, y = mlp(writer, "nvfp4")
    engine = fusible.compile(save(writer.model(name), tmp_path), device="cuda", target="rtx5090")
    assert_close(engine.run(writer.inputs), {name: y.astype(np.float16)}, 0.03)
    last = engine.plan().to_dict()["steps"][-1]
    assert last["precision"] == "fp4" or any(note.startswith("not native FP4") for note in last["notes"])


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_precision_fp8_quantizes_large_products_on_request(tmp_path, device, dtype):
    nodes = """n = LayerNormalization(x, gain) h = MatMul(n, up) r = Relu(h) d = MatMul(r, down)
               y = MatMul(d, small)"""
    sizes = {"gain": (512,), "up": (512, 640), "down": (640, 512), "small": (512, 8)}
    constants = {name: (normal(*shape) / np.sqrt(shape[0])).astype(dtype) for name, shape in sizes.items()}
    x = normal(130, 512, dtype=dtype)
    x[7] = 0
    path = save(make_model(nodes, {"x": x}, constants=constants), tmp_path)
    steps = steps_of(path, precision="fp8")
    assert [step["precision"] == "fp8" for step in steps if step["kind"] == "gemm"] == [True, True, False]
    assert kinds_of(steps)[:2] == ["reduce", "gemm"]
    assert "fp8" not in [step["precision"] for step in steps_of(path) + steps_of(path, "a100", precision="fp8")]
    got = fusible.compile(path, device=device, target="h100", precision="fp8").run({"x": x})["y"].astype(np.float64)
    exact = fusible.reference(path, {"x": x})["y"].astype(np.float64)
    assert 0.01 < np.linalg.norm(got - exact) / np.linalg.norm(exact) < 0.07
    assert not got[7].any()
