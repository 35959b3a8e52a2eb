"""Convolutions, pools, pads, resampling and the norms of images, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import fusible
from models import assert_close, make_model, normal, run_onnxruntime, save


def kinds(steps):
    return [step["kind"] for step in steps]


def draw_window(random, axes):
    sizes, strides, dilations = (random.integers(1, most + 1, axes).tolist() for most in (4, 3, 2))
    pads = [int(random.integers(size)) for size in sizes * 2]
    return {"kernel_shape": sizes, "strides": strides, "dilations": dilations, "pads": pads}


def images(random, channels, axes):
    """Two calls, and the declared shape, in which all but the channels is dynamic."""
    calls = [{"x": normal(batch, channels, *random.integers(8, 14, axes))} for batch in (2, 1)]
    return calls, {"x": ["batch", channels, *"dhw"[:axes]]}


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(24))
def test_convolutions_of_any_geometry(judge, op, seed):
    random = np.random.default_rng(seed)
    axes = 1 + seed % 3
    groups, channels, filters = [(1, 3, 5), (1, 16, 8), (6, 1, 1), (4, 1, 2), (2, 3, 4), (2, 1, 9)][seed // 3 % 6]
    window = draw_window(random, axes)
    if op == "ConvTranspose":
        window["output_padding"] = [int(random.integers(stride)) for stride in window["strides"]]
    leading = (groups * filters, channels) if op == "Conv" else (groups * channels, filters)
    constants = {"w": normal(*leading, *window["kernel_shape"]), "b": normal(groups * filters)}
    calls, declared = images(random, groups * channels, axes)
    node = helper.make_node(op, ["x", "w", "b"], ["y"], group=groups, **window)
    judge([node], *calls, constants=constants, axes=declared)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER", "VALID"])
def test_automatic_pads(judge, op, padding):
    calls, declared = images(np.random.default_rng(0), 4, 2)
    nodes = f'y = {op} <auto_pad = "{padding}", strides = [2, 3]> (x, w)'
    judge(nodes, *calls, constants={"w": normal(4, 4, 3, 4)}, axes=declared)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("seed", range(12))
def test_pools_of_any_geometry(judge, op, seed):
    random = np.random.default_rng(seed)
    window = draw_window(random, 1 + seed % 3) | {"ceil_mode": seed % 2}
    if op == "AveragePool":
        window["count_include_pad"] = seed // 2 % 2
        if seed % 4 == 3:  # With dilations, ONNX's own tests differ from ONNX Runtime here.
            del window["dilations"]
    calls, declared = images(random, 3, 1 + seed % 3)
    outputs = ["y", "indices"] if op == "MaxPool" and seed >= 6 else ["y"]
    judge([helper.make_node(op, ["x"], outputs, **window)], *calls, axes=declared)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("axes", [None, {"x": [2, 8, "height", "width"]}], ids=["static", "dynamic"])
def test_large_pools_cost_their_sides_and_not_their_area(judge, op, axes):
    """Hugging Face's EfficientNet pools a small image with a window as wide as it has channels."""
    nodes = f"""a = {op} <kernel_shape = [1280, 1280], strides = [1280, 1280], ceil_mode = 1> (x)
                b = {op} <kernel_shape = [9, 13], strides = [2, 1], pads = [4, 6, 3, 5], ceil_mode = 1> (x)"""
    steps = judge(nodes, {"x": normal(2, 8, 7, 10)}, axes=axes)
    assert sum(step["bytes"] for step in steps) < 1e7


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_an_explicit_pad_and_a_resize_between_convolutions(judge, mode):
    nodes = f"""a = Conv(x, w)  p = Pad(a, pads)  b = Conv(p, w)
                r = Resize <mode = "{mode}"> (b, "", scales)  y = Conv(r, w)"""
    constants = {
        "w": normal(8, 8, 2, 2),
        "pads": np.int64([0, 0, 1, 0, 0, 0, 2, 3]),
        "scales": np.float32([1, 1, 2, 1.5]),
    }
    judge(
        nodes, {"x": normal(2, 8, 5, 6)}, {"x": normal(2, 8, 4, 3)}, constants=constants, axes={"x": [2, 8, "h", "w"]}
    )


def test_long_windows(judge):
    nodes = """a = Conv <group = 4, pads = [30, 30]> (x, w)
               b = MaxPool <kernel_shape = [64], strides = [3]> (x)"""
    judge(nodes, {"x": normal(2, 4, 100)}, constants={"w": normal(4, 1, 61)})


def residual_block():
    nodes = """a = Conv <pads = [1, 1, 1, 1]> (x, w0)
               b = Relu(a)
               p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (b)
               c = Conv <pads = [1, 1, 1, 1]> (p, w1)
               d = BatchNormalization(c, gain, bias, mean, variance)
               e = Add(d, p)
               f = Relu(e)
               g = Conv <group = 16> (f, w2, bias)
               h = HardSwish(g)
               y = Conv(h, w3, bias)"""
    constants = {name: normal(16, seed=seed) for seed, name in enumerate(["gain", "bias", "mean"])}
    weights = {"w0": (16, 3, 3, 3), "w1": (16, 16, 3, 3), "w2": (16, 1, 3, 3), "w3": (16, 16, 1, 1)}
    constants |= {name: normal(*shape) / 4 for name, shape in weights.items()}
    return nodes, constants | {"variance": normal(16) ** 2 + 0.5}


def test_norms_and_activations_are_epilogues_and_no_layout_is_copied(tmp_path, judge):
    nodes, constants = residual_block()
    judge(nodes, {"x": normal(2, 3, 16, 16)}, constants=constants)
    steps = fusible.explain(tmp_path / "model.onnx", target="cpu").to_dict()["steps"]
    assert kinds(steps) == ["copy", "conv", "pointwise", "copy", "conv", "pointwise", "gemm"]
    assert all(step["name"].startswith("pad") for step in steps if step["kind"] == "copy")


@pytest.mark.parametrize("target", ["h100", "a100"])
def test_a_gpu_reads_windows_and_pads_in_place(tmp_path, target):
    nodes, constants = residual_block()
    path = save(make_model(nodes, {"x": normal(2, 3, 16, 16)}, constants=constants), tmp_path)
    steps = fusible.explain(path, target=target).to_dict()["steps"]
    assert kinds(steps) == ["copy", "reduce", "conv", "pointwise", "conv", "pointwise", "gemm"]


@pytest.mark.parametrize("padding", ["SAME_UPPER", "SAME_LOWER"])
def test_pads_that_depend_on_a_size_are_written_but_their_windows_are_not(judge, padding):
    calls, declared = images(np.random.default_rng(0), 16, 2)
    nodes = f'y = Conv <auto_pad = "{padding}", strides = [2, 3]> (x, w)'
    assert kinds(judge(nodes, *calls, constants={"w": normal(4, 16, 3, 4)}, axes=declared)) == ["copy", "conv"]


@pytest.mark.parametrize("seed", range(18))
def test_convolutions_in_a_row(judge, seed):
    random = np.random.default_rng(seed)
    axes, channels = 1 + seed % 3, int(random.choice([8, 12, 40, 64]))
    op = "ConvTranspose" if seed >= 12 else "Conv"
    window = draw_window(random, axes)
    constants = {"w": normal(channels, 3, *[1] * axes), "u": normal(channels, channels, *window["kernel_shape"])}
    nodes = [helper.make_node("Conv", ["x", "w"], ["a"]), helper.make_node(op, ["a", "u"], ["y"], **window)]
    calls, declared = images(random, 3, axes)
    judge(nodes, *calls, constants=constants, axes=declared)


def test_half_precision(tmp_path, device):
    nodes, constants = residual_block()
    inputs = {"x": normal(2, 3, 16, 16)}
    right = run_onnxruntime(make_model(nodes, inputs, constants=constants), inputs)
    inputs, constants, right = ({k: v.astype(np.float16) for k, v in d.items()} for d in (inputs, constants, right))
    path = save(make_model(nodes, inputs, constants=constants), tmp_path)
    assert_close(fusible.compile(path, device=device).run(inputs), right)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("grid", ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
@pytest.mark.parametrize("scales", [(2, 3), (0.5, 1.25)])
def test_resize_at_dynamic_sizes(judge, mode, grid, scales):
    calls, declared = images(np.random.default_rng(1), 3, 2)
    nodes = f'y = Resize <mode = "{mode}", coordinate_transformation_mode = "{grid}"> (x, "", scales)'
    judge(nodes, *calls, constants={"scales": np.float32([1, 1, *scales])}, axes=declared)


def test_whole_number_upsampling_is_a_layout(judge):
    nodes = """a = Resize <nearest_mode = "floor", coordinate_transformation_mode = "asymmetric"> (x, "", scales)
               y = Relu(a)"""
    assert kinds(judge(nodes, {"x": normal(1, 4, 5, 6)}, constants={"scales": np.float32([1, 1, 2, 2])})) == [
        "pointwise"
    ]


def test_a_pad_is_one_step_with_what_follows(judge):
    nodes = "a = Pad(x, pads, fill)  y = Tanh(a)"
    calls = [{"x": normal(2, length, 8), "fill": np.array(length, np.float32)} for length in (5, 1)]
    steps = judge(nodes, *calls, constants={"pads": np.int64([1, 2, 0, 0, 3, 4])}, axes={"x": [2, "n", 8]})
    assert len(steps) == 1


@pytest.mark.parametrize(
    "node",
    [
        "y = InstanceNormalization(x, gain, bias)",
        "y = GroupNormalization <num_groups = 2> (x, gain, bias)",
        "y = LRN <size = 3, alpha = 0.5> (x)",
        "y = LpNormalization <axis = 1> (x)",
        "y = GlobalAveragePool(x)",
    ],
)
def test_norms(judge, node):
    calls, declared = images(np.random.default_rng(2), 6, 2)
    judge(node, *calls, constants={"gain": normal(6), "bias": normal(6, seed=1)}, axes=declared)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("y = Conv <group = 2> (x, w)", "axis 1 of the input is 4, but must be 8"),
        ("y = Conv <group = 3> (x, w)", "into 3 groups"),
        ("y = Conv <strides = [0]> (x, w)", "positive"),
        ("y = Conv <pads = [1]> (x, w)", "'pads' must have 2 values"),
        ("y = MaxPool <kernel_shape = [20]> (x)", "too short for a window"),
        ("y = Conv <dilations = [4611686018427387904]> (x, w)", "beyond the limit"),
    ],
)
def test_bad_geometry_is_refused(tmp_path, node, message):
    with pytest.raises(fusible.Error, match=message):
        fusible.compile(
            save(make_model(node, {"x": normal(1, 4, 9)}, constants={"w": normal(4, 4, 3)}), tmp_path), device="cpu"
        )


@pytest.mark.parametrize("channels", [8, 37, 112, 600])
def test_depthwise_taps_before_a_residual_and_a_norm(judge, channels):
    """Tiles end inside rows of channels, and the residual reads what the middle tap does."""
    nodes = f"""c = Conv<group = {channels}, pads = [1, 2, 1, 2]>(x, w, b)  s = Add(c, x)
                t = Transpose<perm = [0, 2, 3, 1]>(s)  y = LayerNormalization(t, b)
                d = Conv<group = {channels}, strides = [2, 2]>(x, v)  z = Relu(d)"""
    constants = {"w": normal(channels, 1, 3, 5), "b": normal(channels)}
    calls = [{"x": normal(2, channels, 7, width), "v": normal(channels, 1, 2, 2, seed=width)} for width in (9, 2)]
    judge(nodes, *calls, calls[0] | {"v": calls[1]["v"]}, constants=constants, axes={"x": [2, channels, 7, "width"]})
