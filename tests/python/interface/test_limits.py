"""Small files that ask for vast memory or time."""

import resource
import signal
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from onnx import helper

import samples
from models import make_model, normal
from samples import assert_one_error

X = {"x": normal(2, 3)}


def cap_resources():
    """The process is killed if it takes more than a refusal should. CPU time does not depend on the machine's load."""
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (1, 1))


def graph(nodes, **constants):
    return make_model(nodes, X, ["y"], constants=constants)


def doubling(step, count):
    return " ".join(step.format(old=f"v{i}", new=f"v{i + 1}") for i in range(count))


def functions_that_each_call_the_next_twice():
    model = graph("y = local.f40(x)")
    for i in range(41):
        body = f"t = local.f{i - 1}(a) b = local.f{i - 1}(t)" if i else "b = Sin(a)"
        nodes = make_model(body, {}).graph.node
        model.functions.append(helper.make_function("local", f"f{i}", ["a"], ["b"], nodes, model.opset_import))
    return model


def too_many_nodes():
    model = graph("y = Relu(x)")
    model.graph.MergeFromString(b"\x0a\x00" * 2_000_000)
    return model


def a_weight_of(*shape):
    model = graph("y = Add(x, w)")
    model.graph.initializer.add(name="w", data_type=onnx.TensorProto.FLOAT, dims=shape)
    return model


VAST, MEMORY = [2**20, 2**20], "larger than the memory there is"
SUMMED = "t = ReduceSum(c) y = Add(x, t)"
MODELS = {
    "cycle": (lambda: graph("a = Add(x, y) y = Relu(a)"), "cycle"),
    "input": (lambda: make_model("y = Relu(x)", X, axes={"x": VAST}), MEMORY),
    "output": (lambda: graph("y = ConstantOfShape(v)", v=VAST), MEMORY),
    "weight": (lambda: a_weight_of(*VAST), "needs 1099511627776"),
    "negative weight": (lambda: a_weight_of(-3), "negative size"),
    "negative size": (lambda: graph("y = ConstantOfShape(v)", v=[-3]), "negative size"),
    "range": (lambda: graph("c = Range(a, b, d) y = ReduceSum(c)", a=0, b=2**40, d=1), MEMORY),
    "expanded": (lambda: graph(f"e = Expand(w, v) c = Sin(e) {SUMMED}", w=normal(4), v=[*VAST, 4]), MEMORY),
    "tiled": (lambda: graph(f"c = Tile(w, v) {SUMMED}", w=normal(4), v=[2**40]), MEMORY),
    "splat": (lambda: graph(f"c = ConstantOfShape<value=float[1] {{1}}>(v) {SUMMED}", v=VAST), MEMORY),
    "broadcast": (
        lambda: graph(
            f"e = Add(a, b) c = Max(e, d) {SUMMED}", a=normal(2**14, 1, 1), b=normal(2**14, 1), d=normal(2**14)
        ),
        MEMORY,
    ),
    "doubled": (
        lambda: graph(doubling("{new} = Concat<axis=0>({old}, {old})", 40) + " y = Neg(v40)", v0=[1, 2]),
        MEMORY,
    ),
    "functions": (functions_that_each_call_the_next_twice, "limit of 2000000 nodes"),
    "nodes": (too_many_nodes, "limit of 2000000 nodes"),
}


@pytest.mark.parametrize(("make", "cause"), MODELS.values(), ids=MODELS)
def test_a_model_past_a_limit_is_refused_at_once(command, tmp_path, make, cause):
    samples.write(tmp_path / "m.onnx", make().SerializeToString())
    assert cause in command("run", "m.onnx", "--device", "cpu", status=1, preexec_fn=cap_resources).stderr


@pytest.mark.parametrize(
    ("name", "shape", "cause"),
    [
        ("other", (2**22, 3), "no input 'other'"),
        ("a", (3 * 2**22,), "but the model takes [rows, 3]"),
        ("a", (1, 3), "bytes after its array"),
        ("a", (2**40, 3), "cut off"),
    ],
)
def test_a_zip_bomb_is_not_unpacked(command, tmp_path, name, shape, cause):
    path = tmp_path / "bomb.npz"
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{name}.npy", "w") as file,
    ):
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        file.write(bytes(12 * 2**22))
    # Unpacking it would reach this damage, and give another message.
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2] + b"\xff" * 100 + whole[len(whole) // 2 + 100 :])
    model = samples.difference(tmp_path / "m.onnx")
    assert_one_error(command("run", model, "--inputs", path, status=1, preexec_fn=cap_resources), ["bomb.npz", cause])


@pytest.fixture
def endless_loop(tmp_path):
    """It runs while the sum of x is positive, which never changes."""
    nodes = """y = Loop(, go, x) <body = step (int64 i, bool went, float[2, 3] a) => (bool goes, float[2, 3] b) {
        b = Abs(a) sum = ReduceSum<keepdims=0>(b) goes = Greater(sum, zero) }>"""
    return samples.save(tmp_path / "loop.onnx", nodes, X, outputs=["y"], constants={"go": True, "zero": np.float32(0)})


# The timer's signal stands for Ctrl-C, and comes once the process has spent that much time in the call.
INTERRUPTED = """
import signal, sys, numpy as np, fusible
path, device = sys.argv[1:]
engine, ones = fusible.compile(path, device=device), {"x": np.ones((2, 3), np.float32)}
signal.signal(signal.SIGPROF, signal.default_int_handler)
for run in (engine.run, engine.context().run, lambda inputs: fusible.reference(path, inputs)):
    try:
        signal.setitimer(signal.ITIMER_PROF, 0.1)
        run(ones)
    except KeyboardInterrupt:
        print(run({"x": 0 * ones["x"]})["y"].sum())
"""


def test_ctrl_c_ends_an_endless_loop_in_python_and_the_engine_goes_on(endless_loop, device):
    line = [sys.executable, "-c", INTERRUPTED, endless_loop, device]
    assert subprocess.check_output(line, text=True, timeout=120).split() == ["0.0"] * 3


def test_ctrl_c_ends_an_endless_loop_in_the_command(endless_loop, device):
    line = [sys.executable, "-m", "fusible", "run", endless_loop, "--device", device]
    heed_ctrl_c = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731  A background job ignores it.
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process:
        assert "seeded random" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == -signal.SIGINT
