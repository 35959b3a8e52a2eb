"""What reports say of models with branches and loops."""

import numpy as np
import onnx
import pytest

import fusible
from stacks import reasons_for_all_nodes

HEAD = '<ir_version: 10, opset_import: ["" : 20]> '
BY_SHAPE = """g (float[n, 4] x) => (float[n, 4] y) {
    [size] n = Shape<end = 1>(x) [one] one = Constant<value = int64[1] {1}>() [is_one] c = Equal(n, one)
    [choice] y = If(c) <
        then_branch = a () => (float[n, 4] p) { [exp] e = Exp(x) [same] p = Identity(e) },
        else_branch = b () => (float[n, 4] q) { [tanh] q = Tanh(x) }>
}"""
BY_VALUE = """g (float[n, 4] x, bool c) => (float[n, 4] y) {
    [unused] u = Neg(x) [shared] two = Constant<value = float[4] {2, 3, 4, 5}>()
    [choice] y = If(c) <
        then_branch = a () => (float[n, 4] p) { [times] m = Mul(x, two) [exp] p = Exp(m) },
        else_branch = b () => (float[n, 4] q) { [plus] s = Add(x, two) [tanh] q = Tanh(s) }>
}"""
SOFTMAX_LOOP = """g (float[8, 8] x, float[8, 8] w) => (float[8, 8] y) {
    [count] count = Constant<value = int64 {1000}>()
    [loop] y = Loop(count, "", x) <body = b (int64 i, bool c, float[8, 8] h) => (bool d, float[8, 8] k) {
        [goes_on] d = Identity(c) [product] p = MatMul(h, w) [softmax] k = Softmax(p)
    }>
}"""
RECURRENT_SCAN = """g (float[2, 4] h0, float[9, 2, 4] x) => (float[2, 4] y, float[9, 2, 4] all)
    <float[4, 4] w = {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7}> {
    [scan] y, all = Scan(h0, x) <num_scan_inputs = 1, body = b (float[2, 4] h, float[2, 4] t) => (k, out) {
        [product] p = MatMul(h, w) [add] s = Add(p, t) [tanh] k = Tanh(s) [piece] out = Identity(k)
    }>
}"""


@pytest.fixture
def save(tmp_path):
    def path_of(text):
        onnx.save(onnx.parser.parse_model(HEAD + text), tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return path_of


@pytest.mark.parametrize(
    "text", [BY_SHAPE, BY_VALUE, SOFTMAX_LOOP, RECURRENT_SCAN], ids=["by shape", "by value", "loop", "scan"]
)
def test_every_node_is_in_a_step_or_removed(save, text, device, tmp_path):
    path = save(text)
    fusible.compile(path, device=device).save(tmp_path / "m.engine")
    engine = fusible.load(tmp_path / "m.engine", device=device)
    for report in [fusible.explain(path, target="h100"), engine.plan(), fusible.profile(engine, seconds=0)]:
        reasons_for_all_nodes(path, report)
        assert all(step["layer"] for step in report.to_dict()["steps"])


def test_a_branch_that_does_not_run_says_so(save):
    path = save(BY_SHAPE)
    assert "not taken" in reasons_for_all_nodes(path, fusible.explain(path, target="h100", shapes={"x": (5, 4)}))["exp"]
    path = save(BY_SHAPE.replace("[n, 4]", "[1, 4]"))
    assert "never taken" in reasons_for_all_nodes(path, fusible.explain(path, target="h100"))["tanh"]
    path = save(BY_VALUE)
    profile = fusible.profile(path, {"x": np.ones((1, 4), np.float32), "c": np.array(True)}, seconds=0)
    assert "not taken" in reasons_for_all_nodes(path, profile)["tanh"]


def test_a_loop_counts_as_often_as_it_runs(save):
    path = save(SOFTMAX_LOOP)
    for report in [fusible.explain(path, target="cpu"), fusible.profile(path, device="cpu", seconds=0)]:
        plan = report.to_dict()
        [product] = [step for step in plan["steps"] if step["kind"] == "gemm"]
        assert (product["flops"], product["dependent_steps"]) == (1000 * 2 * 8**3, 1000)
        assert plan["flops"] == sum(step["flops"] for step in plan["steps"])


def test_shapes_that_no_branch_takes_are_refused(save):
    path = save("""g (float[n, 4] x, bool c) => (y) <float[2, 1] table = {1, 2}> {
        y = If(c) <then_branch = a () => (p) { p = Concat<axis = 1>(x, table) },
                   else_branch = b () => (q) { q = Concat<axis = 1>(table, x) }>
    }""")
    with pytest.raises(fusible.Error, match="but must be"):
        fusible.explain(path, target="h100", shapes={"x": (3, 4)})


def test_a_call_of_a_function_is_listed(tmp_path):
    text = """<ir_version: 10, opset_import: ["" : 20, "own" : 1]> g (float[3] x) => (y) { [call] y = own.Twice(x) }
        <domain: "own", opset_import: ["" : 20]> Twice (a) => (b) { [add] b = Add(a, a) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    plan = fusible.explain(tmp_path / "m.onnx", target="h100").to_dict()
    assert [part["sources"] for part in plan["steps"] + plan["removed"]] == [["call/add"], ["call"]]
