"""Branches, loops, sizes that depend on data, and a model's own functions, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import fusible
from models import assert_close, make_model, normal, save

ZERO, ONE = np.array(0, np.int64), np.array(1, np.int64)
INTEGERS = {"zero": ZERO, "one": ONE, "first": np.int64([0]), "second": np.int64([1])}


def controls(steps):
    return [step["name"] for step in steps if step["kind"] == "control"]


def branch(result, condition, first, second):
    """Each branch is nodes that give `r`."""
    bodies = [
        f"body () => ({result}_{i}) {{ {nodes.replace('r =', f'{result}_{i} =')} }}"
        for i, nodes in enumerate([first, second])
    ]
    return f"{result} = If({condition}) <then_branch = {bodies[0]}, else_branch = {bodies[1]}>"


def build(tmp_path, device, nodes, inputs, **options):
    return fusible.compile(save(make_model(nodes, inputs, **options), tmp_path), device=device)


def test_a_branch_on_computed_data_reads_outer_values_and_weights(judge):
    nodes = "a = Relu(x)  s = ReduceSum <keepdims = 0> (x)  c = Greater(s, limit)"
    nodes += f" {branch('b', 'c', 'r = MatMul(a, w)', 'r = Concat <axis = 0> (a, x)')}  y = Tanh(b)"
    calls = [{"x": normal(rows, 8) + shift} for rows, shift in [(3, 1), (3, -1), (5, 1)]]
    constants = {"w": normal(8, 8) / 3, "limit": np.array(0, np.float32)}
    steps = judge(nodes, *calls, outputs=["y"], constants=constants, axes={"x": ["n", 8]})
    assert controls(steps) == ["read sizes", "branch"]


def test_the_branch_that_is_not_taken_does_not_run(judge):
    calls = [{"x": normal(4), "i": np.int64([index]), "c": np.array(index < 4)} for index in (2, 9)]
    judge(branch("y", "c", "r = Gather(x, i)", "r = Neg(x)"), *calls, outputs=["y"])


SQUEEZE_IF_ONE = f"""s = Shape(x)  n = Gather(s, one)  c = Equal(n, one)
                     {branch("a", "c", "r = Squeeze(x, second)", "r = Identity(x)")}"""


def test_branches_of_different_rank_are_chosen_by_the_shape_alone(judge):
    calls = [{"x": normal(3, columns)} for columns in (1, 4, 1)]
    steps = judge(f"{SQUEEZE_IF_ONE}  y = Softmax(a)", *calls, outputs=["y"], constants=INTEGERS, axes={"x": [3, "n"]})
    assert [step["kind"] for step in steps] == ["reduce"]


def test_ranks_that_differ_inside_a_branch_on_data(judge):
    chosen = branch("b", "big", SQUEEZE_IF_ONE + " r = Abs(a)", "r = Neg(x)")
    nodes = f"m = ReduceMax <keepdims = 0> (x)  big = Cast <to = 9> (m) {chosen}"
    calls = [{"x": normal(3, columns) * scale} for columns, scale in [(1, 1), (4, 1), (1, 0)]]
    judge(f"{nodes}  y = Softmax(b)", *calls, outputs=["y"], constants=INTEGERS, axes={"x": [3, "n"]})


def test_a_branch_that_makes_the_model_invalid_is_refused_only_if_taken(tmp_path, device):
    nodes = f"{SQUEEZE_IF_ONE}  y = Gemm(a, a) <transA = 1>"
    engine = build(
        tmp_path, device, nodes, {"x": normal(3, 2)}, outputs=["y"], constants=INTEGERS, axes={"x": [3, "n"]}
    )
    assert engine(normal(3, 2)).shape == (2, 2)
    with pytest.raises(fusible.Error, match=r"the other branch is invalid .*must have 2 axes"):
        engine(normal(3, 1))


def loop(results, arguments, carried, body, outputs):
    return f"{results} = Loop({arguments}) <body = body (int64 i, bool going, {carried}) => ({outputs}) {{ {body} }}>"


HALVE = loop(
    "y, trail",
    '"", start, x',
    "v",
    "h = Mul(v, half)  m = ReduceMax <keepdims = 0> (h)  more = Greater(m, half)  copy = Identity(h)",
    "more, h, copy",
)
HALF = {"half": np.array(0.5, np.float32)}


def test_a_loop_ends_when_its_condition_does(judge):
    calls = [{"x": np.float32([peak, 1]), "start": np.array(True)} for peak in (100, 0, 7)]
    assert controls(judge(HALVE, *calls, outputs=["y", "trail"], constants=HALF)) == ["loop"]


def test_a_loop_of_no_steps_gives_its_initial_values(judge):
    inputs = {"x": normal(2), "start": np.array(False)}
    expected = {"y": inputs["x"], "trail": np.zeros((0, 2), np.float32)}
    judge(HALVE, inputs, outputs=["y", "trail"], constants=HALF, expected=expected)


def test_a_carried_value_grows_and_the_step_decides_a_slice(judge):
    body = """e = Add(i, one)  end = Unsqueeze(e, first)  part = Slice(x, first, end)
              longer = Concat <axis = 0> (v, part)  more = Identity(going)"""
    calls = [{"x": normal(6), "count": np.array(count)} for count in (4, 1, 0)]
    judge(loop("y", 'count, "", x', "v", body, "more, longer"), *calls, outputs=["y"], constants=INTEGERS)


def test_a_short_loop_is_written_out(judge):
    nodes = loop("y", 'three, "", x', "v", "s = Sin(v)  more = Identity(going)", "more, s")
    assert len(judge(nodes, {"x": normal(5)}, outputs=["y"], constants={"three": np.array(3)})) == 1


def test_a_branch_in_a_loop(judge):
    chosen = branch("next", "odd", "r = Add(v, x)", "r = Mul(v, x)")
    body = f"m = Mod(i, two)  odd = Cast <to = 9> (m)  {chosen}  more = Identity(going)"
    constants = {"five": np.array(5), "two": np.array(2)}
    judge(loop("y", 'five, "", x', "v", body, "more, next"), {"x": normal(3)}, outputs=["y"], constants=constants)


def test_a_sequence_that_a_loop_collects(judge):
    """As PyTorch exports repeat_interleave."""
    body = """at = Unsqueeze(i, first)  times = Gather(counts, at)  column = Gather <axis = 1> (x, at)
              shape = Concat <axis = 0> (second, times)  copies = Expand(column, shape)
              longer = SequenceInsert(list, copies)  more = Identity(going)"""
    nodes = f"""n = Size(counts)  empty = SequenceEmpty()
                {loop("all", 'n, "", empty', "list", body, "more, longer")}  y = ConcatFromSequence <axis = 1> (all)"""
    calls = [{"x": normal(2, len(counts)), "counts": np.int64(counts)} for counts in ([2, 1, 3], [5, 0])]
    judge(nodes, *calls, outputs=["y"], constants=INTEGERS, axes={"x": [2, "n"], "counts": ["n"]})


def test_scan_along_any_axis_in_either_direction(judge):
    nodes = """last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                   scan_output_axes = [-1], body = body (s, e) => (t, u) { t = Max(s, e)  u = Mul(t, e) }>"""
    calls = [{"start": normal(3), "x": normal(3, steps)} for steps in (4, 50)]
    judge(nodes, *calls, outputs=["last", "y"], axes={"x": [3, "n"]})


@pytest.mark.parametrize(
    "nodes",
    [
        "found = NonZero(k)  y = Cast <to = 1> (found)",
        "mask = Cast <to = 9> (k)  flat = Reshape(mask, all)  kept = Compress(x, flat)  y = Exp(kept)",
        "total = ReduceSum <keepdims = 0> (k)  y = Range(zero, total, one)",
        "y, firsts, inverse, counts = Unique <sorted = 0> (k)",
        "top = ReduceMax <keepdims = 0> (k)  n = Unsqueeze(top, first)  start = Neg(n)  y = Slice(x, start, n)",
    ],
)
def test_sizes_that_depend_on_data(judge, nodes):
    counts = [[[3, 0, 2], [0, 0, 3]], [[0, 0, 0], [0, 0, 0]], [[1, 4, 1], [5, 1, 1]]]
    calls = [{"x": normal(6), "k": np.int64(k)} for k in counts]
    assert "read sizes" in controls(judge(nodes, *calls, constants=INTEGERS | {"all": np.int64([-1])}))


def test_a_size_whose_formula_doubles_at_each_layer_is_read(judge):
    layer = "s{0} = Shape(x{0})  q{0} = Div(s{0}, nine)  e{0} = Sub(s{0}, q{0})  x{1} = Slice(x{0}, zero, e{0})"
    nodes = " ".join(layer.format(i, i + 1) for i in range(20))
    calls = [{"x0": normal(size)} for size in (500, 77)]
    assert controls(judge(nodes, *calls, outputs=["x20"], constants={"nine": [9], "zero": [0]}, axes={"x0": ["n"]}))


def test_a_negative_size_from_data_is_an_error(tmp_path, device):
    engine = build(tmp_path, device, "y = ConstantOfShape(n)", {"n": np.int64([2])})
    with pytest.raises(fusible.Error, match="a size that depends on data is -2"):
        engine(np.int64([-2]))
    assert engine(np.int64([3])).shape == (3,)


def test_a_bad_index_in_a_loop_is_reported(tmp_path, device):
    nodes = loop("y", 'count, "", x', "v", "e = Gather(x, i)  s = Add(v, e)  more = Identity(going)", "more, s")
    engine = build(tmp_path, device, nodes, {"x": normal(3), "count": ONE}, outputs=["y"])
    with pytest.raises(fusible.Error, match="index is out of range"):
        engine(normal(3), np.array(4))


def test_every_tool_takes_a_model_with_control_flow(tmp_path, device):
    inputs = {"x": np.float32([9, 1]), "start": np.array(True)}
    engine = build(tmp_path, device, HALVE, inputs, outputs=["y", "trail"], constants=HALF)
    engine.save(tmp_path / "m.engine")
    assert_close(fusible.load(tmp_path / "m.engine", device=device).run(inputs), engine.run(inputs))
    assert fusible.verify(engine, inputs).to_dict()["passed"]
    steps = fusible.profile(engine, inputs, seconds=0).to_dict()["steps"]
    assert any("5 runs in a loop" in note for step in steps for note in step["notes"])
    assert steps[-1]["kind"] == "control"


FUNCTIONS = """
<ir_version: 10, opset_import: ["": 20, "local": 1]>
model (float[n, 4] x) => (y) {
    a = local.Block <slope = 0.5> (x, x)
    y = local.Block(a)
}
<domain: "local", opset_import: ["": 20, "local": 1]>
Block <slope: float = 0.1> (value, low) => (result) {
    clipped = Clip(value, "", "")
    leaked = local.Leak <by: float = @slope> (clipped)
    result = Add(leaked, value)
}
<domain: "local", opset_import: ["": 20]>
Leak <by> (value) => (result) { result = LeakyRelu <alpha: float = @by> (value) }
"""


def test_functions_are_inlined_with_their_attributes(tmp_path, device):
    model, inputs = onnx.parser.parse_model(FUNCTIONS), {"x": normal(3, 4)}
    engine = fusible.compile(save(model, tmp_path), device=device)
    assert_close(engine.run(inputs), {"y": inputs["x"] * np.where(inputs["x"] < 0, 1.5 * 1.1, 4).astype(np.float32)})
    (step,) = engine.plan().to_dict()["steps"]
    assert "Block_1/Leak_1/LeakyRelu_0" in step["sources"]


def test_a_function_that_calls_itself_is_refused(tmp_path):
    model = onnx.parser.parse_model(FUNCTIONS.replace("local.Leak <by", "local.Block <slope"))
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(fusible.Error, match="nested more than the limit of 64"):
        fusible.compile(tmp_path / "model.onnx", device="cpu")


def test_a_condition_whose_one_element_has_a_dynamic_shape(judge):
    nodes = branch("y", "c", "r = Neg(x)", "r = Relu(x)")
    calls = [{"x": normal(3), "c": np.array([holds])} for holds in (True, False)]
    judge(nodes, *calls, outputs=["y"], axes={"c": ["n"]})


def test_a_slice_between_offsets_that_another_slice_picks(judge):
    nodes = """next = Add(at, second)  last = Add(next, second)
               start = Slice(offsets, at, next)  end = Slice(offsets, next, last)  y = Slice(x, start, end, first)"""
    calls = [{"x": normal(9), "offsets": np.int64([0, 2, 7]), "at": np.int64([at])} for at in (0, 1)]
    judge(nodes, *calls, constants=INTEGERS)


def test_an_optional_with_an_element(judge):
    judge("maybe = Optional(x)  is_there = OptionalHasElement(maybe)  y = OptionalGetElement(maybe)", {"x": normal(3)})


@pytest.mark.parametrize(
    "update",
    [
        "all2 = Concat <axis = 1> (all, row, row)",
        "size = Size(all)  n = Cast <to = 1> (size)  r = Mul(row, n)  all2 = Concat <axis = 0> (all, r)",
        "half = Div(i, two)  at = Reshape(half, ones)  part = Gather(row, first)  all2 = ScatterND(all, at, part)",
    ],
    ids=["appends", "reads its size", "assigns twice"],
)
def test_a_loop_that_writes_to_a_carried_value(judge, update):
    body = f"row = Gather(x, i)  {update}  more = Identity(going)"
    nodes = "start = Gather(x, zero)  " + loop("y", 'count, "", start', "all", body, "more, all2")
    calls = [{"x": normal(4, 2, 3), "count": np.array(count)} for count in (4, 0, 1)]
    judge(nodes, *calls, outputs=["y"], constants=INTEGERS | {"two": np.array(2), "ones": np.int64([1, 1])})
