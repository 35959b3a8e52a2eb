"""Reductions, softmax, norms and the other ops that encoders need, judged by ONNX Runtime."""

import numpy as np
import pytest

import fusible
from models import make_model, normal, save

REDUCTIONS = "ReduceL1 ReduceL2 ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum ReduceSumSquare"
NORM = {"gain": normal(96), "bias": normal(96, seed=1), "last": [-1]}


@pytest.mark.parametrize("axes", [[-1], [0], [1], [0, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("keeps", [0, 1])
def test_reductions_over_any_axes(judge, axes, keeps):
    nodes = " ".join(f"{op}_ = {op}<keepdims={keeps}>(x, axes)" for op in REDUCTIONS.split())
    calls = [{"x": normal(*shape) + 1} for shape in [(2, 3, 5), (1, 1, 1), (3, 2, 1300), (700, 2, 3)]]
    steps = judge(nodes, *calls, constants={"axes": axes}, axes={"x": ["a", "b", "c"]})
    assert [step["kind"] for step in steps] == ["reduce"] * len(REDUCTIONS.split())


def test_an_empty_row_has_a_sum_and_a_maximum(judge):
    expected = {"sum": np.zeros((3, 1), np.float32), "top": np.full((3, 1), -np.inf, np.float32)}
    nodes = "sum = ReduceSum(x, last) top = ReduceMax(x, last)"
    judge(nodes, {"x": normal(3, 0)}, constants=NORM, axes={"x": [3, "n"]}, expected=expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float32])
def test_positions_and_running_sums(judge, dtype):
    nodes = """top = ArgMax<axis=1>(x) late = ArgMin<axis=0, select_last_index=1, keepdims=0>(x)
        low = ReduceMin(x, last) up = CumSum(x, one) down = CumSum<reverse=1, exclusive=1>(x, one)"""
    x = (normal(5, 40) * 3).astype(np.int32).astype(dtype)
    judge(nodes, {"x": x}, constants={"last": [-1], "one": np.int64(1)})


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax_over_any_axis_is_one_step(judge, axis):
    calls = [{"x": normal(*shape) * 30} for shape in [(2, 3, 5), (1, 2, 5000)]]
    for op in ["Softmax", "LogSoftmax"]:
        assert (
            len(judge(f"d = Add(x, x) p = {op}<axis={axis}>(d) y = Abs(p)", *calls, axes={"x": ["a", "b", "c"]})) == 1
        )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "tail",
    [
        "r = Sqrt(v) n = Div(d, r) g = Mul(n, gain) y = Add(g, bias)",
        "r = Sqrt(v) i = Reciprocal(r) f = Mul(gain, i) g = Mul(f, d) y = Add(bias, g)",
        "i = Pow(v, power) f = Mul(d, gain) g = Mul(i, f) y = Add(g, bias)",
    ],
)
def test_a_norm_after_a_residual_is_one_step_with_float32_statistics(judge, dtype, tail):
    constants = {name: np.asarray(value, dtype) for name, value in (NORM | {"epsilon": 1e-5, "power": -0.5}).items()}
    options = {"constants": constants | {"last": [-1]}, "axes": {"a": ["rows", 96], "b": ["rows", 96]}}
    inputs = {"a": normal(7, 96, dtype=dtype) * 400, "b": normal(7, 96, dtype=dtype, seed=1)}
    x = inputs["a"].astype(np.float64) + inputs["b"]
    y = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) * constants["gain"] + constants["bias"]
    options["expected"] = {"y": y.astype(dtype)}
    head = (
        "x = Add(b, a) m = ReduceMean(x, last) d = Sub(x, m) s = Mul(d, d) t = ReduceMean(s, last) v = Add(epsilon, t) "
    )
    (spelled,) = judge(head + tail, inputs, **options)
    (op,) = judge("x = Add(a, b) y = LayerNormalization(x, gain, bias)", inputs, **options)
    assert spelled["signature"] == op["signature"]


def test_a_norm_over_channels_is_one_step(judge):
    nodes = "m = ReduceMean(x, axis) d = Sub(x, m) s = Mul(d, d) v = ReduceMean(s, axis) r = Sqrt(v) y = Div(d, r)"
    assert len(judge(nodes, {"x": normal(2, 9, 4, 5)}, constants={"axis": [1]}, axes={"x": ["n", 9, "h", "w"]})) == 1


def test_masked_mean_pooling_is_one_step(judge):
    nodes = """column = Unsqueeze(mask, last) size = Shape(x) whole = Expand(column, size) keep = Cast<to=1>(whole)
        kept = Mul(x, keep) sum = ReduceSum<keepdims=0>(kept, tokens) count = ReduceSum<keepdims=0>(keep, tokens)
        some = Max(count, tiny) y = Div(sum, some)"""
    inputs = {"x": normal(4, 9, 20), "mask": np.tri(4, 9, -1, dtype=np.int64)}
    constants = {"last": [-1], "tokens": [1], "tiny": np.float32(1e-9)}
    assert len(judge(nodes, inputs, constants=constants, axes={"x": ["b", "t", 20], "mask": ["b", "t"]})) == 1


def test_a_row_of_one_element_needs_no_reduction(judge):
    nodes = "x = Gather(table, ids) p = Softmax(x) s = ReduceSum(x, last) y = Add(p, s)"
    steps = judge(nodes, {"ids": np.int64([3, 0])}, constants=NORM | {"table": normal(10, 1)})
    assert [step["kind"] for step in steps] == ["gather"]


def test_a_norm_joins_the_gather_before_it(judge):
    nodes = "x = Gather(table, ids) y = LayerNormalization(x, gain, bias)"
    assert (
        len(judge(nodes, {"ids": np.int64([[3, -1, 0], [9, 9, 2]])}, constants=NORM | {"table": normal(10, 96)})) == 1
    )


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->kbi", [(2, 3, 4), (2, 4, 5)]),
        ("...ij,...j", [(2, 1, 3, 4), (5, 4)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("iji,k->k", [(3, 2, 3), (4,)]),
        ("bthd,hde->bte", [(2, 3, 4, 5), (4, 5, 6)]),
    ],
)
def test_einsum(judge, equation, shapes):
    inputs = {f"x{i}": normal(*shape, seed=i) for i, shape in enumerate(shapes)}
    expected = {"y": np.einsum(equation, *inputs.values())}
    judge(f'y = Einsum<equation="{equation}">({", ".join(inputs)})', inputs, expected=expected)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pad(judge, mode):
    calls = [{"x": normal(rows, 6)} for rows in (3, 8)]
    judge(f'y = Pad<mode="{mode}">(x, pads)', *calls, constants={"pads": [2, 0, 1, 3]}, axes={"x": ["rows", 6]})


def test_a_patch_embedding_is_a_product(judge):
    constants = {"w": normal(8, 3, 4, 2), "b": normal(8)}
    calls = [{"x": normal(*shape)} for shape in [(2, 3, 8, 6), (1, 3, 13, 3)]]
    steps = judge("y = Conv<strides=[4, 2]>(x, w, b)", *calls, constants=constants, axes={"x": ["n", 3, "h", "w"]})
    assert [step["kind"] for step in steps].count("gemm") == 1


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ('y = Einsum<equation="ab->a">(x)', "does not fit an input with 3 axes"),
        ('y = Einsum<equation="abc->ad">(x)', "label 'd' must be in an input"),
        ('y = Einsum<equation="a.c">(x)', "other things than letters"),
        ("y = Softmax<axis=3>(x)", "axis 3 is out of range"),
        ("y = Attention(x, x, x)", "q_num_heads"),
    ],
)
def test_a_refusal_names_its_cause(tmp_path, nodes, message):
    with pytest.raises(fusible.Error, match=message):
        fusible.compile(save(make_model(nodes, {"x": normal(2, 3, 4)}, opset=23), tmp_path), device="cpu")


@pytest.mark.parametrize("shape", [(2, 7, 8), (1, 3001, 70), (3, 1, 130)])
def test_rows_that_lie_side_by_side(judge, shape):
    nodes = "a = Softmax <axis = 1> (x)  b = ReduceMax(x, axis)  c = ArgMin <axis = 1> (x)"
    judge(nodes, {"x": normal(*shape)}, constants={"axis": np.int64([1])})
